"""`blindeval demo`. It goes through the seven steps with the real commands, as a user would.

Each command is forked from this process, which has loaded what they all need and holds no party's
key. A new interpreter for each would spend most of the demo on importing the same libraries.
"""

import contextlib
import gc
import importlib
import json
import multiprocessing
import os
import re
import runpy
import selectors
import signal
import sys
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import IO, Any

import click

from attestation.simulator.catalog import FAULTS
from orchestrator.cli.launch import fault_option
from orchestrator.cli.options import path_option
from orchestrator.cli.output import Output, command, verb
from orchestrator.cli.plan_options import program_options
from orchestrator.confined.extras import require_extra
from orchestrator.launchers import simulator
from orchestrator.launchers.host import STOP_SIGNALS, handling_stop_signals
from orchestrator.party.processes import require_linux
from orchestrator.plan.capacity import capacities
from orchestrator.plan.file import read_plan
from orchestrator.plan.policy import allow_plan
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.receipt import Statement
from orchestrator.protocol.slots import OWN_CODE, Kind
from orchestrator.storage.files import packaged, write_file
from orchestrator.storage.temporary import temporary_folder

MODULES = {
    None: "orchestrator",
    Role.OWNER: "owner_client",
    Role.EVALUATOR: "evaluator_client",
}
_PRELOADED = ("keys", "plan", "party_verbs", "receipt")
_TINY = packaged("blindeval_examples/tiny", "examples/tiny")
_CONTEXT_TOKENS = 2048
_HUB_FILES = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]
_LOG_LINES_SHOWN = 40
_RESULTS = ("plan.toml", "receipt.json", "evaluator.json", "owner.json")
_NAMES = {Role.OWNER: "Demo model owner", Role.EVALUATOR: "Demo evaluator"}
# These are said elsewhere, or name files in a workspace that the demo is about to remove.
_PASSING_LINES = re.compile(
    r"SIMULATED:|plan |\s+(Their key|Receipt|Your view|To check|Waiting"
    r"|Kept the|If the enclave is lost|Send this)"
)

# Waits for a verb and returns its JSON, or raises its error.
_Answer = Callable[[], dict[str, Any]]


@dataclass(frozen=True)
class _Inputs:
    """One party's files. `code` is None if it uses a stock program."""

    kind: Kind
    asset: Path
    code: Path | None


@click.command()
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
@verb
def demo(
    output: Output,
    model: str,
    model_code: Path | None,
    prompts: Path | None,
    eval_code: Path | None,
    fault: str | None,
    show_log: bool,
    out: Path,
    **for_the_plan: Any,
) -> None:
    """Play both parties and a simulated enclave, as separate processes, on this machine."""
    require_linux("the demo")  # Before any model is downloaded.
    if fault is not None and fault not in FAULTS:
        problem = f"the simulator has no fault named {fault}"
        raise BadInput("unknown_fault", problem, f"Choose from {', '.join(FAULTS)}.")
    evaluator, evaluation = _evaluators_inputs(prompts, eval_code)
    owner = _owners_inputs(model, model_code)
    for_the_plan["context_tokens"] = for_the_plan["context_tokens"] or _context_of(owner.asset)
    plan_flags = [
        *_as_flags(for_the_plan),
        *([f"--model-code={OWN_CODE}"] if owner.code else []),
        *evaluation,
        f"--model-name={Path(model).name[:100]}",
        # The simplest platform that can show the fault.
        f"--simulate={FAULTS[fault].kinds[0] if fault else 'tdx'}",
    ]
    _require_free(out)
    out.mkdir(parents=True, exist_ok=True)
    output.label_simulated(True)
    with handling_stop_signals(_leave), temporary_folder() as folder:
        # The mirrors of the demo's ledgers go with its keys.
        os.environ["XDG_STATE_HOME"] = str(folder)
        steps = _Steps(output, {Role.OWNER: owner, Role.EVALUATOR: evaluator}, folder)
        steps.agree(plan_flags, has_settings=bool(for_the_plan["eval_settings"]))
        steps.rehearse(show_log)
        refusals = steps.evaluate(fault)
        steps.keep_results(out)
    if not all((out / name).exists() for name in _RESULTS):
        reason = next((each for each in refusals.values() if each), "command_failed")
        output.fail(Refused(reason, "the evaluation did not take place"), refusals=refusals)
    _report(output, out)


def _as_flags(values: Mapping[str, Any]) -> Iterator[str]:
    """`plan init` has these options of the demo's under the same flags."""
    for option in demo.params:
        if option.name in values:
            given = values[option.name] if option.multiple else [values[option.name]]
            yield from (f"{option.opts[0]}={each}" for each in given)


def _require_present(*paths: Path | None) -> None:
    for path in paths:
        if path and not path.exists():
            raise BadInput("not_found", f"there is no {path}", "Check the path.")


def _evaluators_inputs(prompts: Path | None, code: Path | None) -> tuple[_Inputs, list[str]]:
    """With the flags that put its program in the plan."""
    flags = []
    if str(code) in Kind.EVALUATION.stock:
        if not prompts:
            raise BadInput("missing_input", f"{code} has nothing to read", "Pass --prompts.")
        flags, code = [f"--eval-code={code}"], None
    _require_present(prompts, code)
    if not prompts:
        prompts, code = _TINY / "prompts.jsonl", code or _TINY / "evaluate.py"
    if code:
        flags = [f"--eval-code={OWN_CODE}", "--call=generate"]
        # The plan offers log-likelihoods only if they are wanted, as a model may lack them.
        sources = [code, *code.glob("**/*.py")]
        if any(b"loglikelihood" in path.read_bytes() for path in sources if path.is_file()):
            flags.append("--call=loglikelihood")
    return _Inputs(Kind.EVALUATION, prompts, code), flags


def _owners_inputs(model: str, code: Path | None) -> _Inputs:
    _require_present(code)
    if model == "tiny":
        return _Inputs(Kind.MODEL, _TINY / "weights", code or _TINY / "model.py")
    if code is None:
        require_extra("hf", "this model", "transformers")
    return _Inputs(Kind.MODEL, Path(model) if Path(model).exists() else download(model), code)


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


@dataclass(frozen=True)
class _Steps:
    """All that they make is in `folder`, which goes when the demo ends."""

    output: Output
    parties: Mapping[Role, _Inputs]
    folder: Path

    def agree(self, flags: Sequence[str], has_settings: bool) -> None:
        for module in _PRELOADED:
            importlib.import_module(f"{__package__}.{module}")
        Plan.model_rebuild()
        for role, name in _NAMES.items():
            _ask(None, "keygen", self.folder / role, "--name", name)
        keys = (f"--{role}={self.folder / role}.pub" for role in self.parties)
        digest = _ask(None, "plan", "init", *keys, *flags, "--out", self._plan)["plan_digest"]
        if has_settings:  # The demo's user chose them, and no other party.
            allow_plan(self.folder / "evaluator.key", self._plan)
        self._say("both", f"Made their keys and agreed on plan {digest[:16]}.")

    def rehearse(self, show_log: bool) -> None:
        with contextlib.ExitStack() as stack:
            answers = [stack.enter_context(self._asking(role, "mock")) for role in self.parties]
            others_mocks = [answer()["mock"] for answer in reversed(answers)]
            rehearsals = {
                role: stack.enter_context(self._asking(role, "rehearse", "--mock", mock))
                for role, mock in zip(self.parties, others_mocks, strict=True)
            }
            for role, answer in rehearsals.items():
                self._report_rehearsal(role, answer)
                if show_log:
                    log = (self._workspace(role) / "rehearsal.log").read_text("utf-8", "replace")
                    for line in log.splitlines()[-_LOG_LINES_SHOWN:]:
                        self._say(role, line)

    def _report_rehearsal(self, role: Role, answer: _Answer) -> None:
        try:
            outcome, warnings = "completed.", answer()["warnings"]
        except Refused as refusal:
            if refusal.reason != "rehearsal_failed":
                raise
            # The demo goes on, to show how little a failure tells anyone inside the enclave.
            outcome, warnings = "FAILED. --show-log prints the program's output.", []
        self._say(role, f"Published a mock and rehearsed on the other's: {outcome}", "1 mock")
        for warning in warnings:
            self._say(role, warning)
        if warnings and role is Role.EVALUATOR and self.parties[role].code:
            self._say(role, "Name your program's own metrics with --metric.")

    def evaluate(self, fault: str | None) -> dict[Role, str]:
        """Returns the reason with which each party stopped, or "" where it succeeded."""
        state, faults = self.folder / "enclave.workspace", [f"--fault={fault}"] if fault else []
        try:
            with _asking(None, "launch", "--plan", self._plan, "--state", state, *faults) as answer:
                Statement.model_rebuild()  # Once, and while the enclave starts.
                address = answer()["address"]
            self._say("host", f"Launched a simulated enclave on {address}.")
            run = ["run", "--enclave", address, "--allow-simulated", "--skip-rehearsal", "--yes"]
            lines = _lines_of({role: [*run, *self._flags(role)] for role in self.parties})
            with contextlib.closing(lines):
                return self._narrate(lines)
        finally:
            with contextlib.suppress(BadInput):  # It never started.
                simulator.stop(state, force=True)

    def _narrate(self, lines: Iterable[tuple[Role, str | None]]) -> dict[Role, str]:
        reasons = dict.fromkeys(self.parties, "")
        with contextlib.ExitStack() as stack:
            collections = []
            for role, line in lines:
                if line is not None:
                    if named := re.match(r"Error \[(\w+)\]", line):
                        reasons[role] = named[1]
                    if not _PASSING_LINES.match(line):
                        self.output.say(f"{role:>9} | {line.rstrip()}")
                elif self._has_left_early(role):
                    # The other party would otherwise wait for this one until the plan's deadline.
                    with contextlib.suppress(Refused):
                        _ask(role, "abort", *self._flags(role))
                    collections.append(stack.enter_context(self._asking(role, "collect", "--wait")))
            for answer in collections:
                with contextlib.suppress(Refused):
                    answer()
        return reasons

    def _has_left_early(self, role: Role) -> bool:
        workspace = self._workspace(role)
        return (workspace / "attested.json").exists() and not (workspace / "receipt.json").exists()

    def keep_results(self, out: Path) -> None:
        owner, evaluator = map(self._workspace, self.parties)
        for name, place in zip(_RESULTS, (self.folder, evaluator, evaluator, owner), strict=True):
            if (place / name).exists():
                is_view = name.removesuffix(".json") in self.parties
                write_file(out / name, (place / name).read_bytes(), private=is_view)
            else:
                (out / name).unlink(missing_ok=True)

    def _asking(self, role: Role, *words: object) -> contextlib.AbstractContextManager[_Answer]:
        return _asking(role, *words, *self._flags(role))

    def _flags(self, role: Role) -> list[object]:
        inputs = self.parties[role]
        return [
            *("--workspace", self._workspace(role), "--plan", self._plan),
            *("--key", self.folder / f"{role}.key"),
            *(f"--{inputs.kind.asset}", inputs.asset.absolute()),
            *(("--code", inputs.code.absolute()) if inputs.code else ()),
        ]

    def _workspace(self, role: Role) -> Path:
        return self.folder / f"{role}.workspace"

    @property
    def _plan(self) -> Path:
        return self.folder / "plan.toml"

    def _say(self, who: str, line: str, step: str = "") -> None:
        self.output.say(f"{who:>9} | {step:<11}{line}")


def _report(output: Output, out: Path) -> None:
    plan = read_plan(out / "plan.toml")
    views = [f"--view={out / party.id}.json" for party in plan.parties]
    words = ["verify", out / "receipt.json", "--plan", out / "plan.toml", "--allow-simulated"]
    verified = _ask(None, *words, *views)
    outcome, causes, bits = verified["outcome"], verified["causes"], capacities(plan)
    output.say()
    output.say("Who learned what (SIMULATED)", bold=True)
    for party in plan.collection_order:
        metrics = "".join(f", {k} {json.dumps(v)}" for k, v in verified["views"][party.id].items())
        cause = f", cause {causes[party.id]}" if party.id in causes else ""
        secret = plan.other_slot(party).asset.words
        output.say(f"  The {party.role}: outcome {outcome}{cause}{metrics}.")
        output.say(f"    It never saw the {secret}. At most {bits[party.id]} bits could reach it.")
    output.say("  Anyone with the receipt, which verifies: the plan and the outcome.")
    output.say()
    output.say(f"The plan, the receipt and both views are in {out}. Check them yourself:")
    output.say(f"  {command(*words, '--view', out / 'evaluator.json')}")
    fields: dict[str, Any] = {
        "simulated": True,
        "outcome": outcome,
        "metrics": verified["views"][plan.evaluation.party.id],
        "capacity_bits": bits,
        "out": out,
    }
    if outcome != Outcome.COMPLETED:
        output.fail(Refused(outcome, f"the evaluation ended with {outcome}"), **fields)
    output.result(fields)


def _ask(role: Role | None, *words: object) -> dict[str, Any]:
    with _asking(role, *words) as answer:
        return answer()


@contextlib.contextmanager
def _asking(role: Role | None, *words: object) -> Iterator[_Answer]:
    """Start a verb with --json. Leaving the block ends it."""
    with (
        tempfile.TemporaryFile() as out,
        tempfile.TemporaryFile() as errors,
        _running(role, [*words, "--json"], out.fileno(), errors.fileno()) as process,
    ):

        def answer() -> dict[str, Any]:
            process.join()
            if not (printed := _text_of(out)):
                last_line = _text_of(errors).strip().rpartition("\n")[2]
                raise Refused("command_failed", f"`{words[0]}` failed: {last_line}")
            fields: dict[str, Any] = json.loads(printed)
            if error := fields.get("error"):
                raise (BadInput if process.exitcode == BadInput.exit_code else Refused)(**error)
            return fields

        yield answer


def _text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")


def _lines_of(words: Mapping[Role, Iterable[object]]) -> Generator[tuple[Role, str | None]]:
    """Each line that either party prints, as it comes, and None once its command has ended."""
    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as selector:
        for role, each in words.items():
            reader, writer = os.pipe()
            stack.callback(os.close, reader)
            process = stack.enter_context(_running(role, each, writer, writer))
            os.close(writer)
            selector.register(reader, selectors.EVENT_READ, (role, process, bytearray()))
        while selector.get_map():
            for key, _ in selector.select():
                role, process, pending = key.data
                piece = os.read(key.fd, 65_536)
                *lines, pending[:] = (pending + piece).split(b"\n")
                yield from ((role, line.decode(errors="replace")) for line in lines)
                if not piece:
                    selector.unregister(key.fd)
                    process.join()
                    yield role, None


@contextlib.contextmanager
def _running(
    role: Role | None, words: Iterable[object], out: int, errors: int
) -> Iterator[BaseProcess]:
    """A party's command, or `blindeval` itself for None, in a process group of its own."""

    def become() -> None:
        os.setpgid(0, 0)
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        for target, source in enumerate((os.open(os.devnull, os.O_RDONLY), out, errors)):
            os.dup2(source, target)
        sys.argv = [MODULES[role], *map(str, words)]
        runpy.run_module(MODULES[role], run_name="__main__")

    # A child's collector would otherwise touch, and so copy, every page that it inherits.
    gc.freeze()
    process = multiprocessing.get_context("fork").Process(target=become)
    process.start()
    assert process.pid
    os.setpgid(process.pid, process.pid)
    try:
        yield process
    finally:
        if process.is_alive():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            process.join()
