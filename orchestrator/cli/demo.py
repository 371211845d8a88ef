"""`blindeval demo`. It goes through the seven steps with the Python API.

This process is the host, and holds no party's key. Each party takes its steps in processes that are
forked from it, since a new interpreter for each would spend most of the demo on imports.
"""

import contextlib
import gc
import json
import multiprocessing
import os
import pkgutil
import re
import signal
import sys
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, TypeVar, cast

import click

from attestation.simulator.machine import FAULTS
from orchestrator.cli.launch import fault_option
from orchestrator.cli.narrator import Narrator
from orchestrator.cli.options import path_option
from orchestrator.cli.plan import program_options
from orchestrator.cli.verbs import Output, Verb, as_failure, command
from orchestrator.confined.extras import require_extra
from orchestrator.launchers import simulator
from orchestrator.launchers.host import STOP_SIGNALS, handling_stop_signals
from orchestrator.party.client import Client, Observer
from orchestrator.party.keygen import generate_keys
from orchestrator.party.processes import require_linux
from orchestrator.plan.capacity import capacities
from orchestrator.plan.policy import allow_plan
from orchestrator.plan.template import PlanChoices, draft_plan
from orchestrator.protocol.errors import BadInput, BlindevalError, Refused
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import Role
from orchestrator.protocol.receipt import Statement
from orchestrator.protocol.slots import OWN_CODE, Kind
from orchestrator.receipt.verification import verify_receipt
from orchestrator.storage.files import packaged, write_file
from orchestrator.storage.keys import read_public_key
from orchestrator.storage.temporary import temporary_folder

_TINY = packaged("blindeval_examples/tiny", "examples/tiny")
_CONTEXT_TOKENS = 2048
_HUB_FILES = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]
_LOG_LINES_SHOWN = 40
_NAMES = {Role.OWNER: "Demo model owner", Role.EVALUATOR: "Demo evaluator"}
# By name, as the orchestrator imports neither client.
_CLIENTS = {Kind.MODEL: "owner_client:Owner", Kind.EVALUATION: "evaluator_client:Evaluator"}
# What the demo leaves in --out, each with the subfolder that it is made in.
_RESULTS = {
    "plan.toml": "",
    "receipt.json": "evaluator.workspace",
    "evaluator.json": "evaluator.workspace",
    "owner.json": "owner.workspace",
}

_Answer = TypeVar("_Answer")


@click.command(cls=Verb)
@click.option(
    "--model", default="tiny", metavar="tiny|HUB_NAME[@REVISION]|DIR", help="The owner's weights."
)
@path_option("--model-code", "PATH", "The owner's own model program.")
@path_option("--prompts", "FILE", "The evaluator's prompts.")
@path_option("--eval-code", "PATH|stock:NAME", "The evaluator's program.")
@click.option("--max-new-tokens", type=click.IntRange(1), default=128, help="Longest reply.")
@click.option(
    "--context-tokens",
    type=click.IntRange(1),
    help="Longest prompt and reply. Default: 2048, or the model's own if that is less.",
)
@program_options
@fault_option
@click.option("--show-log", is_flag=True, help="Print each program's output from its rehearsal.")
@path_option("--out", "DIR", "Where the results go.", default="demo-out")
def demo(
    output: Output,
    model: str,
    model_code: Path | None,
    prompts: Path | None,
    eval_code: Path | None,
    fault: str | None,
    show_log: bool,
    out: Path,
    **choices: Any,
) -> None:
    """Play both parties and a simulated enclave, as separate processes, on this machine."""
    require_linux("the demo")  # Before any model is downloaded.
    if fault is not None and fault not in FAULTS:
        problem = f"the simulator has no fault named {fault}"
        raise BadInput("unknown_fault", problem, f"Choose from {', '.join(FAULTS)}.")
    prompts, eval_code, evaluation = _evaluators_inputs(prompts, eval_code)
    weights, model_code = _owners_inputs(model, model_code)
    choices |= evaluation | ({"model_code": OWN_CODE} if model_code else {})
    choices["model_name"] = Path(model).name[:100]
    choices["context_tokens"] = choices["context_tokens"] or _context_of(weights)
    # The simplest platform that can show the fault.
    choices["policy"] = simulator.simulated_policy(FAULTS[fault].kinds[0] if fault else "tdx")
    _require_free(out)
    out.mkdir(parents=True, exist_ok=True)
    output.label_simulated(True)
    with handling_stop_signals(_leave), temporary_folder() as folder:
        # The mirrors of the demo's ledgers go with its keys.
        os.environ["XDG_STATE_HOME"] = str(folder)
        owner = _Party(output, folder, Kind.MODEL, weights, model_code)
        evaluator = _Party(output, folder, Kind.EVALUATION, prompts, eval_code)
        parties = [owner, evaluator]
        keys = _each_apart(parties, _Party.make_keys)
        text, plan = draft_plan(PlanChoices(keys, **choices))
        write_file(folder / "plan.toml", text.encode())
        if choices["eval_settings"]:  # The demo's user chose them, and no other party.
            allow_plan(evaluator.key, folder / "plan.toml")
        _say(output, "both", f"Made their keys and agreed on plan {plan.digest[:16]}.")
        mocks = _each_apart(parties, lambda party: party.open_client().mock())
        _each_apart(parties, lambda party: party.rehearse(mocks, show_log))
        refusals = _evaluate(output, parties, folder, fault)
        _keep_results(folder, out)
    if not all((out / name).exists() for name in _RESULTS):
        reason = next((each for each in refusals.values() if each), "command_failed")
        output.fail(Refused(reason, "the evaluation did not take place"), refusals=refusals)
    _report(output, out)


def _require_present(*paths: Path | None) -> None:
    for path in paths:
        if path and not path.exists():
            raise BadInput("not_found", f"there is no {path}", "Check the path.")


def _evaluators_inputs(
    prompts: Path | None, code: Path | None
) -> tuple[Path, Path | None, dict[str, Any]]:
    """Its prompts, its own program if it has one, and the choices that go into the plan."""
    if str(code) in Kind.EVALUATION.stock:
        if not prompts:
            raise BadInput("missing_input", f"{code} has nothing to read", "Pass --prompts.")
        _require_present(prompts)
        return prompts, None, {"eval_code": str(code)}
    _require_present(prompts, code)
    if prompts and not code:
        return prompts, None, {}
    prompts, code = prompts or _TINY / "prompts.jsonl", code or _TINY / "evaluate.py"
    # The plan offers log-likelihoods only if they are wanted, as a model may lack them.
    sources = [path for path in (code, *code.glob("**/*.py")) if path.is_file()]
    wanted = any(b"loglikelihood" in path.read_bytes() for path in sources)
    calls = ["generate", "loglikelihood"] if wanted else ["generate"]
    return prompts, code, {"eval_code": OWN_CODE, "calls": calls}


def _owners_inputs(model: str, code: Path | None) -> tuple[Path, Path | None]:
    """Its weights, and its own program if it has one."""
    _require_present(code)
    if model == "tiny":
        return _TINY / "weights", code or _TINY / "model.py"
    if code is None:
        require_extra("hf", "this model", "transformers")
    return Path(model) if Path(model).exists() else download(model), code


def download(model: str) -> Path:
    named = re.fullmatch(r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(\w[\w./-]*))?", model)
    if not named:
        advice = "Give tiny, a folder, or a hub name as NAME or NAME@REVISION."
        raise BadInput("not_found", f"there is no {model}", advice)
    require_extra("hf", "this model", "huggingface_hub")
    from huggingface_hub import snapshot_download

    name, revision = named.groups()
    try:
        folder = snapshot_download(
            name, revision=revision, allow_patterns=_HUB_FILES, ignore_patterns=["*/*"]
        )
    except Exception as error:  # The hub's client raises its HTTP library's errors too.
        problem = f"{model} is not a folder, and the hub did not give it ({type(error).__name__})"
        raise BadInput("not_found", problem, "Check the name, your network and login.") from None
    return Path(folder)


def _context_of(weights: Path) -> int:
    """The usual context, or the model's own if its configuration names a shorter one."""
    with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
        config = json.loads((weights / "config.json").read_bytes())
        window = config.get("max_position_embeddings") or config.get("n_positions")
        return min(int(window), _CONTEXT_TOKENS)
    return _CONTEXT_TOKENS


def _require_free(out: Path) -> None:
    """An earlier demo's results may be replaced. Anything else is kept."""
    plan = out / "plan.toml"
    from_a_demo = plan.is_file() and _NAMES[Role.OWNER].encode() in plan.read_bytes()
    if out.is_file() or (not from_a_demo and any((out / name).exists() for name in _RESULTS)):
        problem = f"{out} holds files that the demo would overwrite"
        raise BadInput("file_exists", problem, "Pass another --out.")


def _leave(number: int, frame: object) -> None:
    """An exit, unlike a signal's default, stops the enclave and removes the keys on its way out."""
    for each in STOP_SIGNALS:
        signal.signal(each, lambda *_: None)
    sys.exit(1)


def _say(output: Output, who: str, line: str, **style: Any) -> None:
    output.say(f"{who:>9} | {line}", **style)


class _Party(Narrator):
    """One party's files and steps. It narrates them as `run` does, but on a shared terminal."""

    # The demo has named the plan, and two progress bars would overwrite each other.
    began, waiting, kept = Observer.began, Observer.waiting, Observer.kept
    hashing, uploading = Observer.hashing, Observer.uploading

    def __init__(
        self, output: Output, folder: Path, kind: Kind, asset: Path, code: Path | None
    ) -> None:
        super().__init__(output)
        self.role, self._kind, self._folder = kind.role, kind, folder
        self.key = folder / f"{self.role}.key"
        self._files = {"plan": folder / "plan.toml", "key": self.key, "code": code}
        self._files[kind.asset] = asset

    def open_client(self, **options: Any) -> Client:
        make: Callable[..., Client] = pkgutil.resolve_name(_CLIENTS[self._kind])
        workspace = self._folder / f"{self.role}.workspace"
        self.client = make(workspace, observer=self, **self._files, **options)
        return self.client

    def say(self, line: str, **style: Any) -> None:
        if str(self._folder) not in line:  # Such a file is about to be removed.
            _say(self.output, self.role, line, **style)

    def make_keys(self) -> tuple[str, str]:
        return read_public_key(generate_keys(self.key, _NAMES[self.role])[1])

    def rehearse(self, mocks: dict[Role, Path], show_log: bool) -> None:
        (others,) = (mock for role, mock in mocks.items() if role is not self.role)
        rehearsal = self.open_client().rehearse(others)
        if rehearsal.warnings and self.role is Role.EVALUATOR and self._files["code"]:
            self.detail("Name your program's own metrics with --metric.")
        if show_log:
            log = rehearsal.log.read_text("utf-8", "replace")
            for line in log.splitlines()[-_LOG_LINES_SHOWN:]:
                _say(self.output, self.role, line)
        if rehearsal.outcome is Outcome.HELD:
            rehearsal.require_success()
        elif not rehearsal.succeeded:  # The demo goes on, to show how little a run tells anyone.
            self.detail("It FAILED. --show-log prints the program's output.")

    def run(self, address: str) -> str:
        """Returns the reason with which this party stopped, or "" if it succeeded."""
        client = self.open_client(enclave=address, allow_simulated=True)
        try:
            result = client.run(lambda _: True, rehearse=False)
        except BlindevalError as error:
            _say(self.output, self.role, f"Error [{error.reason}]: {error}")
            # The other party would otherwise wait for this one until the plan's deadline.
            with contextlib.suppress(BlindevalError):
                client.abort()
            with contextlib.suppress(BlindevalError):
                client.collect(wait=True)
            return error.reason
        self.collected(result)
        if result.advice:
            self.detail(result.advice)
        return "" if result.outcome is Outcome.COMPLETED else result.outcome


def _evaluate(
    output: Output, parties: Sequence[_Party], folder: Path, fault: str | None
) -> dict[Role, str]:
    state = folder / simulator.DEFAULT_STATE
    try:
        address = simulator.launch(folder / "plan.toml", state, fault=fault).address
        _say(output, "host", f"Launched a simulated enclave on {address}.")
        Statement.model_rebuild()  # Once here, and not again in each process.
        return _each_apart(parties, lambda party: party.run(address))
    finally:
        with contextlib.suppress(BadInput):  # It never started.
            simulator.stop(state, force=True)


def _keep_results(folder: Path, out: Path) -> None:
    for name, place in _RESULTS.items():
        if (made := folder / place / name).exists():
            write_file(out / name, made.read_bytes(), private=made.stem in _NAMES)  # A view is.
        else:
            (out / name).unlink(missing_ok=True)


def _report(output: Output, out: Path) -> None:
    plan_file, receipt, *views = (out / name for name in _RESULTS)
    verified = verify_receipt(receipt, plan=plan_file, views=views, allow_simulated=True)
    plan, outcome, causes = verified.receipt.plan, verified.outcome, verified.causes
    bits = capacities(plan)
    output.say()
    output.say("Who learned what (SIMULATED)", bold=True)
    for party in plan.collection_order:
        metrics = "".join(f", {k} {json.dumps(v)}" for k, v in verified.views[party.id].items())
        cause = f", cause {causes[party.id]}" if party.id in causes else ""
        secret = plan.other_slot(party).asset.words
        output.say(f"  The {party.role}: outcome {outcome}{cause}{metrics}.")
        output.say(f"    It never saw the {secret}. At most {bits[party.id]} bits could reach it.")
    output.say("  Anyone with the receipt, which verifies: the plan and the outcome.")
    output.say()
    output.say(f"The plan, the receipt and both views are in {out}. Check them yourself:")
    words = ["verify", receipt, "--plan", plan_file, "--allow-simulated", "--view", views[0]]
    output.say(f"  {command(*words)}")
    fields: dict[str, Any] = {
        "simulated": True,
        "outcome": outcome,
        "metrics": verified.views[plan.evaluation.party.id],
        "capacity_bits": bits,
        "out": out,
    }
    if outcome != Outcome.COMPLETED:
        output.fail(Refused(outcome, f"the evaluation ended with {outcome}"), **fields)
    output.result(fields)


def _each_apart(
    parties: Sequence[_Party], step: Callable[[_Party], _Answer]
) -> dict[Role, _Answer]:
    """All take the step at once, each in a process of its own. The first failure ends them all."""

    def take_step(party: _Party, sender: Connection) -> None:
        os.setpgid(0, 0)
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        try:
            sender.send(step(party))
        except Exception as error:
            sender.send(as_failure(error))

    # A child's collector would otherwise touch, and so copy, every page that it inherits.
    gc.freeze()
    context, pending, answers = multiprocessing.get_context("fork"), {}, {}
    with contextlib.ExitStack() as stack:
        for party in parties:
            receiver, sender = context.Pipe(duplex=False)
            process = context.Process(target=take_step, args=(party, sender))
            with sender:
                process.start()
            stack.callback(_end, process)
            pending[stack.enter_context(receiver)] = party.role
        while pending:
            receiver = cast(Connection, wait(pending)[0])
            role = pending.pop(receiver)
            try:
                answers[role] = receiver.recv()
            except EOFError:
                raise Refused("command_failed", f"the {role}'s process was killed") from None
            if isinstance(answers[role], BlindevalError):
                raise answers[role]
    return {party.role: answers[party.role] for party in parties}


def _end(process: BaseProcess) -> None:
    """With whatever it has started, which is in its process group."""
    assert process.pid
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
    process.terminate()  # It may not have made its group yet.
    process.join()
