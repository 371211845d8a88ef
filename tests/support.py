"""Builds what a test needs: keys, a plan, both parties and a simulated enclave."""

import contextlib
import functools
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from unittest import mock

import pytest
import tomli_w

from evaluator_client import Evaluator
from orchestrator import BlindevalError, StandingPolicy, allow_plan, generate_keys, launch, stop
from orchestrator.launchers.simulator import simulated_policy
from orchestrator.plan.file import parse_plan, read_plan
from orchestrator.plan.policy import objections
from orchestrator.protocol.encoding import Format
from orchestrator.receipt.verification import verify_receipt
from orchestrator.storage.keys import arbiter_of, read_private_key, read_public_key
from owner_client import Owner

ROOT = Path(__file__).resolve().parent.parent
TINY = ROOT / "examples" / "tiny"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOLLM2_REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
OWN_IDS = {"owner": "acme", "evaluator": "aisi", "model": "llama", "evaluation": "quiz"}
MODULES = {
    "blindeval": "orchestrator",
    "blindeval-owner": "owner_client",
    "blindeval-evaluator": "evaluator_client",
    "blindeval-enclave": "enclave",
}


@contextlib.contextmanager
def refusal(reason, match=None):
    with pytest.raises(BlindevalError, match=match) as caught:
        yield caught
    assert caught.value.reason == reason, caught.value


def command_line(command, *words):
    return [sys.executable, "-P", "-m", MODULES[command], *map(str, words)]


def cli(command, *words, code=0, **options):
    """Run one of our commands. It must exit with `code` and never print a traceback."""
    options.setdefault("input", "")
    done = subprocess.run(
        command_line(command, *words), capture_output=True, text=True, timeout=600, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert "[internal_error]" not in done.stderr, done.stderr
    assert done.returncode == code, done.stdout + done.stderr
    return done


def run_script(*words, **options):
    """Run a script or another tool, which must succeed. Returns what it printed."""
    done = subprocess.run(
        list(map(str, words)), capture_output=True, text=True, timeout=900, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def shared_data(name):
    """A file of public benchmark rows. The test is skipped where there is none."""
    if not os.environ.get("BLINDEVAL_DATA"):
        pytest.skip(f"set BLINDEVAL_DATA to a folder with {name}")
    return Path(os.environ["BLINDEVAL_DATA"], name)


def verify_demo(out):
    """Verify a folder that must hold what `demo` leaves, and nothing else."""
    views = [out / "evaluator.json", out / "owner.json"]
    plan, receipt = out / "plan.toml", out / "receipt.json"
    assert sorted(out.iterdir()) == [*views, plan, receipt]
    return verify_receipt(receipt, plan=plan, views=views, allow_simulated=True)


@contextlib.contextmanager
def enclave_changed_by(code):
    """Simulators launched inside run `code` first, to shorten a limit or to slow a step down."""

    def command(module):
        start = (
            f"{textwrap.dedent(code)}\nimport runpy\nrunpy.run_module({module!r}, None, '__main__')"
        )
        return [sys.executable, "-P", "-c", start]

    with mock.patch("orchestrator.launchers.simulator.python_module", command):
        yield


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def merged(base, changes):
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_tables else value
    return result


@functools.cache
def _policy(kind):
    return simulated_policy(kind).model_dump(mode="json")


def plan_table(owner_key, evaluator_key, kind="tdx", **changes):
    """A plan for the tiny example, with short ticks. `changes` are merged in, table by table."""
    accuracy = {"name": "accuracy", "range": {"min": "0", "max": "1", "step": "0.01"}}
    table = {
        "version": Format.PLAN.version,
        "run_id": os.urandom(16).hex(),
        "host": "neither",
        "parties": [
            {"role": "owner", "name": "Test owner", "public_key": owner_key},
            {"role": "evaluator", "name": "Test evaluator", "public_key": evaluator_key},
        ],
        "attestation": _policy(kind),
        "programs": {
            "model": {"code": "own", "shown": "sealed"},
            "evaluation": {"code": "own", "shown": "sealed"},
        },
        "budgets": {"setup_seconds": 300, "run_seconds": 120, "collect_seconds": 120},
        "release": {"first_tick_ms": 50, "metrics": [accuracy]},
    }
    return merged(table, changes)


def with_own_ids(table):
    """The same plan, with `OWN_IDS` for its parties and slots."""
    parties = [{"id": OWN_IDS[party["role"]], **party} for party in table["parties"]]
    programs = {OWN_IDS[kind]: {"kind": kind, **each} for kind, each in table["programs"].items()}
    return table | {"parties": parties, "programs": programs}


def plan_from(table):
    return parse_plan(tomli_w.dumps(table), "the test's plan")


class World:
    """One evaluation in one folder. Programs default to the tiny example's.

    With `consent`, a party whose default policy would refuse the plan allows it. With `ids`, the
    plan has `OWN_IDS`, though a test still names each party by its role and each slot by its kind.
    """

    def __init__(
        self, folder, kind="tdx", with_arbiter=False, consent=True, ids=False, **plan_changes
    ):
        self.folder = folder
        self.state = folder / "enclave"
        self.plan_file = folder / "plan.toml"
        self.launched = None
        self.keys = {role: generate_keys(folder / role)[0] for role in ("owner", "evaluator")}
        public = [read_public_key(key.with_suffix(".pub"))[0] for key in self.keys.values()]
        if with_arbiter:
            self.keys["arbiter"] = generate_keys(folder / "arbiter")[0]
            arbiter = arbiter_of("Test arbiter", read_private_key(self.keys["arbiter"], None))
            plan_changes["arbiter"] = arbiter.model_dump()
        self.table = plan_table(*public, kind, **plan_changes)
        if ids:
            self.table = with_own_ids(self.table)
        self.plan_file.write_text(tomli_w.dumps(self.table))
        self.plan = read_plan(self.plan_file)
        for party in self.plan.parties:
            if consent and objections(StandingPolicy(), self.plan, party):
                allow_plan(self.keys[party.role], self.plan_file)
        self.weights, self.prompts = TINY / "weights", TINY / "prompts.jsonl"
        self.model_code = None if self.plan.model.program.is_stock else TINY / "model.py"
        self.eval_code = None if self.plan.evaluation.program.is_stock else TINY / "evaluate.py"

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def use_programs(self, model=None, evaluation=None):
        """Replace either program with the given source text."""
        if model:
            self.model_code = self.write("model-code/model.py", model)
        if evaluation:
            self.eval_code = self.write("eval-code/evaluate.py", evaluation)
        return self

    def launch(self, without=(), **options):
        self.launched = launch(self.plan_file, self.state, _without_layers=without, **options)
        return self

    def options(self, role):
        asset = {"weights": self.weights} if role == "owner" else {"prompts": self.prompts}
        return {
            "workspace": self.folder / f"{role}.workspace",
            "plan": self.plan_file,
            "key": self.keys[role],
            "code": self.model_code if role == "owner" else self.eval_code,
            "enclave": self.launched.address if self.launched else None,
            **asset,
        }

    def flags(self, role):
        given = [f"--{name}={value}" for name, value in self.options(role).items() if value]
        return [*given, "--allow-simulated"]

    def party(self, role, **changes):
        kind = Owner if role == "owner" else Evaluator
        return kind(**{**self.options(role), "allow_simulated": True, **changes})

    @functools.cached_property
    def owner(self):
        return self.party("owner")

    @functools.cached_property
    def evaluator(self):
        return self.party("evaluator")

    def through(self, last_step):
        """Take both parties from `attest` up to and including `last_step`."""
        if self.launched is None:
            self.launch()
        steps = ["attest", "upload", "review", "approve"]
        for step in steps[: steps.index(last_step) + 1]:
            for party in (self.owner, self.evaluator):
                getattr(party, step)()
        return self

    def collect(self):
        """Both results, as (the owner's, the evaluator's)."""
        order = [party.role for party in self.plan.collection_order]
        results = {role: getattr(self, role).collect() for role in order}
        return results["owner"], results["evaluator"]

    def evaluate(self):
        """The whole protocol. Returns the evaluator's result."""
        return self.through("approve").collect()[1]

    def verify(self, *results, **options):
        """Verify the receipt of one or both parties' results, with their views."""
        anchors = {"plan": self.plan_file, "views": [each.view for each in results]}
        return verify_receipt(results[0].receipt, **anchors, allow_simulated=True, **options)

    def vault_files(self):
        """Safe to call during a wipe, which `Path.glob` is not."""
        walked = (each for vault in self.state.glob("blindeval-vault-*") for each in os.walk(vault))
        return [Path(folder, name) for folder, _, names in walked for name in names]

    def signal(self, number=signal.SIGTERM):
        os.kill(self.launched.pid, number)

    def exit_code(self):
        """Wait for the enclave to exit by itself."""
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return eventually(lambda: os.waitid(os.P_PID, self.launched.pid, flags)).si_status

    def close(self):
        if self.launched:
            stop(self.state, force=True)
