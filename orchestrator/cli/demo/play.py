"""Plays the seven steps and says who learned what."""

import contextlib
import json
import os
import re
import shlex
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from attestation.simulator.catalog import FAULTS
from orchestrator.cli.demo.cast import Brings, calls_made_by, context_tokens
from orchestrator.cli.demo.commands import (
    Answer,
    ask,
    asking,
    asking_both,
    lines_of_both,
    preload,
)
from orchestrator.cli.output import Output
from orchestrator.launchers import simulator
from orchestrator.launchers.host import STOP_SIGNALS, handling_stop_signals
from orchestrator.plan.file import read_plan
from orchestrator.plan.policy import allow_plan
from orchestrator.plan.summary import capacities
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.exchange import Exchange
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.receipt import Statement
from orchestrator.storage.files import write_file
from orchestrator.storage.temporary import temporary_folder
from orchestrator.storage.workspace import Attested, Setup

_LOG_LINES_SHOWN = 40
_RESULTS = ("plan.toml", "receipt.json", "evaluator.json", "owner.json")
_NAMES = {Role.OWNER: "Demo model owner", Role.EVALUATOR: "Demo evaluator"}
# These are said elsewhere, or name files in a workspace that the demo is about to remove.
_PASSING_LINES = re.compile(
    r"SIMULATED:|plan |\s+(Their key|Receipt|Your view|To check|Waiting"
    r"|Kept the|If the enclave is lost|Send this)"
)


@dataclass(frozen=True)
class Script:
    parties: dict[Role, Brings]
    model_name: str
    max_new_tokens: int
    context_tokens: int | None
    thinking: str
    thinking_tokens: int
    model_settings: Sequence[str]
    eval_settings: Sequence[str]
    metrics: Sequence[str]
    fault: str | None
    show_log: bool
    out: Path

    @property
    def kind(self) -> str:
        """The simplest platform that can show the fault."""
        if self.fault is not None and self.fault not in FAULTS:
            problem = f"the simulator has no fault named {self.fault}"
            raise BadInput("unknown_fault", problem, f"Choose from {', '.join(FAULTS)}.")
        return FAULTS[self.fault].kinds[0] if self.fault else "tdx"


def play(output: Output, script: Script) -> None:
    _require_free(script.out)
    script.out.mkdir(parents=True, exist_ok=True)
    output.label_simulated(True)
    with (
        handling_stop_signals(_leave),
        temporary_folder() as folder,
    ):
        # The mirrors of the demo's ledgers go with its keys.
        os.environ["XDG_STATE_HOME"] = str(folder)
        stage = _Stage(output, script, folder)
        stage.agree()
        stage.rehearse()
        refusals = stage.evaluate()
        stage.keep_results()
    if not all((script.out / name).exists() for name in _RESULTS):
        reason = next((each for each in refusals.values() if each), "command_failed")
        output.fail(Refused(reason, "the evaluation did not take place"), refusals=refusals)
    _report(output, script.out)


def _leave(number: int, frame: object) -> None:
    """An exit, unlike a signal's default, stops the enclave and removes the keys on its way out."""
    for each in STOP_SIGNALS:
        signal.signal(each, lambda *_: None)
    sys.exit(1)


def _require_free(out: Path) -> None:
    """An earlier demo's results may be replaced. Anything else is kept."""
    plan = out / "plan.toml"
    from_a_demo = plan.is_file() and _NAMES[Role.OWNER].encode() in plan.read_bytes()
    if out.is_file() or (not from_a_demo and any((out / name).exists() for name in _RESULTS)):
        problem = f"{out} holds files that the demo would overwrite"
        raise BadInput("file_exists", problem, "Pass another --out.")


class _Stage:
    def __init__(self, output: Output, script: Script, folder: Path) -> None:
        self._output = output
        self._script = script
        self._folder = folder
        self._plan = folder / "plan.toml"

    def agree(self) -> None:
        script = self._script
        preload("orchestrator.cli.main", "orchestrator.storage.keys")
        keys = {
            role: ask(None, "keygen", self._folder / role, "--name", _NAMES[role]) for role in Role
        }
        owner, evaluator = (script.parties[role] for role in Role)
        options = {
            **{f"--{role}": keys[role]["public_key"] for role in Role},
            "--model-code": "own" if owner.code else owner.stock,
            "--eval-code": "own" if evaluator.code else evaluator.stock,
            "--context-tokens": script.context_tokens or context_tokens(owner.asset),
            "--thinking": script.thinking,
            "--thinking-tokens": script.thinking_tokens,
            "--model-name": script.model_name,
            "--max-new-tokens": script.max_new_tokens,
            "--simulate": script.kind,
            "--out": self._plan,
        }
        words = [f"{flag}={value}" for flag, value in options.items()]
        words += [f"--call={call}" for call in calls_made_by(evaluator.code)] + [
            f"--metric={m}" for m in script.metrics
        ]
        words += [f"--model-setting={setting}" for setting in script.model_settings]
        words += [f"--eval-setting={setting}" for setting in script.eval_settings]
        with asking(None, "plan", "init", *words) as answer:
            preload("orchestrator.cli.party_verbs")
            Plan.model_rebuild()
            digest = answer.fields()["plan_digest"]
        if self._script.eval_settings:  # The demo's user chose them, and no other party.
            allow_plan(keys[Role.EVALUATOR]["private_key"], self._plan)
        self._say("both", f"{'':<11}Made their keys and agreed on plan {digest[:16]}.")

    def rehearse(self) -> None:
        with asking_both({role: ["mock", *self._inputs(role)] for role in Role}) as answers:
            mocks = {role: answers[role].fields()["mock"] for role in Role}
        with asking_both(
            {role: ["rehearse", "--mock", mocks[role.other], *self._inputs(role)] for role in Role}
        ) as answers:
            reports = {role: self._rehearsal_report(role, answers[role]) for role in Role}
        for role, (outcome, *details) in reports.items():
            self._say(
                role, f"{'1 mock':<11}Published a mock and rehearsed on the other's: {outcome}"
            )
            for line in details:
                self._say(role, f"{'':<11}{line}")

    def _rehearsal_report(self, role: Role, answer: Answer) -> list[str]:
        try:
            warnings = answer.fields()["warnings"]
            lines = ["completed.", *warnings]
            if warnings and role is Role.EVALUATOR and self._script.parties[role].code:
                lines.append("Name your program's own metrics with --metric.")
        except Refused as refusal:
            if refusal.reason != "rehearsal_failed":
                raise
            # The demo goes on, to show how little a failure tells anyone inside the enclave.
            lines = ["FAILED. --show-log prints the program's output."]
        if self._script.show_log:
            log = (self._workspace(role) / "rehearsal.log").read_text("utf-8", "replace")
            lines += log.splitlines()[-_LOG_LINES_SHOWN:]
        return lines

    def evaluate(self) -> dict[Role, str]:
        """Returns the reason with which each party stopped, or "" where it succeeded."""
        with self._enclave() as address:
            self._say("host", f"{'':<11}Launched a simulated enclave on {address}.")
            flags = ["--enclave", address, "--allow-simulated", "--skip-rehearsal", "--yes"]
            lines = lines_of_both({role: ["run", *self._inputs(role), *flags] for role in Role})
            with contextlib.closing(lines):
                return self._narrate(lines)

    def keep_results(self) -> None:
        owner, evaluator = (self._workspace(role) for role in Role)
        places = (self._folder, evaluator, evaluator, owner)
        for name, place in zip(_RESULTS, places, strict=True):
            if (place / name).exists():
                is_view = name.removesuffix(".json") in list(Role)
                write_file(self._script.out / name, (place / name).read_bytes(), private=is_view)
            else:
                (self._script.out / name).unlink(missing_ok=True)

    @contextlib.contextmanager
    def _enclave(self) -> Iterator[str]:
        fault = [f"--fault={self._script.fault}"] if self._script.fault else []
        try:
            with asking(
                None, "launch", "--plan", self._plan, "--state", self._state, *fault
            ) as answer:
                preload("attestation.tdx.verifier", "orchestrator.cli.verify")
                for document in (Exchange, Setup, Attested, Statement):
                    document.model_rebuild()
                address = answer.fields()["address"]
            yield address
        finally:
            with contextlib.suppress(BadInput):  # It never started.
                simulator.stop(self._state, force=True)

    def _narrate(self, lines: Iterable[tuple[Role, str | None]]) -> dict[Role, str]:
        reasons = dict.fromkeys(Role, "")
        with contextlib.ExitStack() as stack:
            collections = []
            for role, line in lines:
                if line is not None:
                    if named := re.match(r"Error \[(\w+)\]", line):
                        reasons[role] = named[1]
                    if not _PASSING_LINES.match(line):
                        self._say(role, line.rstrip())
                elif self._has_left_early(role):
                    # The other party would otherwise wait for this one until the plan's deadline.
                    with contextlib.suppress(Refused):
                        ask(role, "abort", *self._inputs(role))
                    collecting = asking(role, "collect", "--wait", *self._inputs(role))
                    collections.append(stack.enter_context(collecting))
            for answer in collections:
                with contextlib.suppress(Refused):
                    answer.fields()
        return reasons

    def _has_left_early(self, role: Role) -> bool:
        workspace = self._workspace(role)
        return (workspace / "attested.json").exists() and not (workspace / "receipt.json").exists()

    def _inputs(self, role: Role) -> list[object]:
        brings = self._script.parties[role]
        return [
            *("--workspace", self._workspace(role), "--plan", self._plan),
            *("--key", self._folder / f"{role}.key", f"--{role.asset}", brings.asset.absolute()),
            *(("--code", brings.code.absolute()) if brings.code else ()),
        ]

    def _workspace(self, role: Role) -> Path:
        return self._folder / f"{role}.workspace"

    @property
    def _state(self) -> Path:
        return self._folder / "enclave.workspace"

    def _say(self, who: str, line: str) -> None:
        self._output.say(f"{who:>9} | {line}")


def _report(output: Output, out: Path) -> None:
    views = {role: out / f"{role}.json" for role in Role}
    words = ["verify", out / "receipt.json", "--plan", out / "plan.toml", "--allow-simulated"]
    verified = ask(None, *words, *(f"--view={view}" for view in views.values()))
    outcome, bits = verified["outcome"], capacities(read_plan(out / "plan.toml"))
    output.say()
    output.say("Who learned what (SIMULATED)", bold=True)
    for role in (Role.EVALUATOR, Role.OWNER):
        metrics = "".join(f", {k} {json.dumps(v)}" for k, v in verified["views"][role].items())
        cause = f", cause {verified['causes'][role]}" if role in verified["causes"] else ""
        output.say(f"  The {role}: outcome {outcome}{cause}{metrics}.")
        output.say(
            f"    It never saw the {role.other.asset}. At most {bits[role]} bits could reach it."
        )
    output.say("  Anyone with the receipt, which verifies: the plan and the outcome.")
    output.say()
    output.say(f"The plan, the receipt and both views are in {out}. Check them yourself:")
    output.say("  blindeval " + shlex.join(map(str, [*words, "--view", views[Role.EVALUATOR]])))
    fields: dict[str, Any] = {
        "simulated": True,
        "outcome": outcome,
        "metrics": verified["views"][Role.EVALUATOR],
        "capacity_bits": bits,
        "out": out,
    }
    if outcome != Outcome.COMPLETED:
        output.fail(Refused(outcome, f"the evaluation ended with {outcome}"), **fields)
    output.result(fields)
