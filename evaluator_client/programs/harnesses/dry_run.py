"""`check` for a harness: runs the evaluator's own tasks at home, against a stand-in model.

The tasks run in a child process with an empty home and no network, so they cannot lean on a cache
or a key that the enclave lacks, and leave no copy of the prompts behind. This finds mistakes early.
It is no sandbox: `rehearse` has that.
"""

import contextlib
import json
import os
import subprocess
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from evaluator_client.benchmark.workload import Workload
from evaluator_client.programs.harnesses.bait import REPLY, Bait
from evaluator_client.programs.harnesses.harness import HARNESSES, Harness
from evaluator_client.programs.harnesses.results import Results
from orchestrator.confined.assets import as_a_folder
from orchestrator.confined.program import (
    CONTEXT_VARIABLE,
    GenerateRequest,
    Generation,
    Likelihood,
    LikelihoodRequest,
    ProgramContext,
    Prompt,
)
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.storage.temporary import temporary_folder

_FIRST_ITEMS = 20
_INHERITED = ("PATH", "PYTHONPATH", "LANG", "SYSTEMROOT")
_HOMES = ("HOME", "USERPROFILE", "LOCALAPPDATA", "TMPDIR", "TEMP")


def check(harness: Harness, path: Path, context: ProgramContext) -> dict[str, Any]:
    harness.settings(context.settings)
    harness.require_installed()
    with temporary_folder() as home, as_a_folder(path) as tasks:
        report = Path(home, "report.json")
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        environment |= dict.fromkeys(_HOMES, str(home)) | {CONTEXT_VARIABLE: context.to_json()}
        child = subprocess.run(
            [sys.executable, "-P", "-B", "-m", __name__, harness.name, tasks.resolve(), report],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        if not report.exists():
            raise _task_failed(harness, f"exit code {child.returncode}")
        facts: dict[str, Any] = json.loads(report.read_bytes())
    if "refusal" in facts:
        raise BadInput(*facts["refusal"])
    return facts


class StandIn:
    """A model that knows nothing. Unless the plan forbids it, it thinks before it says so."""

    def __init__(self, context: ProgramContext) -> None:
        self.was_offered_tools = False
        thought = "" if context.thinking == "off" else "This is a mock thought."
        self._reply = Generation(REPLY, thinking=thought)

    def generate(self, prompts: Sequence[Prompt], *, max_new_tokens: int = 0) -> list[Generation]:
        return [self._answer(prompt) for prompt in prompts]

    def _answer(self, prompt: Prompt) -> Generation:
        self.was_offered_tools |= isinstance(prompt, GenerateRequest) and bool(prompt.tools)
        return self._reply

    def loglikelihood(
        self, requests: Sequence[LikelihoodRequest | tuple[str, str]]
    ) -> list[Likelihood]:
        return [Likelihood(-1.0) for _ in requests]

    def alert(self, reason: str, detail: str = "") -> NoReturn:
        raise Refused(reason, detail or "the harness raised an alert")

    def report_progress(self, done: int, total: int) -> None:
        pass


class _ToolUser(StandIn):
    """Calls each tool that it is offered, once."""

    def __init__(self, context: ProgramContext, bait: Bait) -> None:
        super().__init__(context)
        self._bait = bait

    def _answer(self, prompt: Prompt) -> Generation:
        if isinstance(prompt, GenerateRequest):
            called = {call.name for turn in prompt.messages for call in turn.tool_calls}
            # One of them may end the sample, so the others are not left for a later turn.
            if calls := self._bait.calls_of([e for e in prompt.tools if e.name not in called]):
                return Generation(stop_reason="tool_calls", tool_calls=calls)
        return super()._answer(prompt)


class _NoNetwork:
    """An audit hook. It remembers, because libraries wrap or swallow what it raises."""

    was_needed = False

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        # On Windows, asyncio makes its socket pair by connecting to itself.
        if event == "socket.getaddrinfo" or (event == "socket.connect" and os.name != "nt"):
            self.was_needed = True
            raise RuntimeError("the enclave has no network")

    def require_unused(self) -> None:
        if self.was_needed:
            problem = "a task opens a network connection, and the enclave has no network"
            advice = "Put its data, and any grader, in the tasks' folder."
            raise BadInput("needs_network", problem, advice)


def _task_failed(harness: Harness, cause: str) -> BadInput:
    return BadInput(
        "task_failed",
        f"the tasks cannot run offline from their folder alone ({cause})",
        f"Its text could quote a prompt, so run `{harness.own_command}` there to read the error.",
    )


def _cause(error: BaseException, folder: Path) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    places = [(frame.filename, frame.lineno) for frame in frames]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    own = [(Path(file), line) for file, line in places if Path(file).is_relative_to(folder)]
    where = f" at {own[-1][0].relative_to(folder)}, line {own[-1][1]}" if own else ""
    return type(error).__name__ + where


def _results(
    harness: Harness, folder: Path, context: ProgramContext, work: Workload, bait: Bait
) -> Results:
    model = StandIn(context)
    results = harness.run(model, folder, context, is_dry=True, at_most=_FIRST_ITEMS, work=work)
    if model.was_offered_tools:
        user = _ToolUser(context, bait)
        with contextlib.suppress(BadInput):  # A tool may well fail on such arguments.
            harness.run(user, folder, context, is_dry=True, at_most=_FIRST_ITEMS)
    lacks_a_metric = not results.named(context.metrics).keys() >= set(context.metrics)
    if lacks_a_metric and max(results.items.values()) > _FIRST_ITEMS:
        # A metric may be named after a group that only later items belong to.
        return harness.run(model, folder, context, is_dry=True)
    return results


def _facts(harness: Harness, folder: Path, context: ProgramContext) -> dict[str, Any]:
    network, bait = _NoNetwork(), Bait(Path.home())
    sys.addaudithook(network)
    sys.addaudithook(bait)
    work = Workload(context)
    try:
        results = _results(harness, folder, context, work, bait)
    except BadInput:
        raise
    except (Exception, SystemExit) as error:
        raise _task_failed(harness, _cause(error, folder)) from None
    finally:
        network.require_unused()
        bait.require_untaken()
    offered = list(results.named([]))
    if unknown := [name for name in context.metrics if name not in results.named([name])]:
        raise BadInput(
            "unknown_metric",
            f"the plan releases {', '.join(unknown)}, which is not exactly one of the results",
            f"Choose from {', '.join(offered)}.",
        )
    facts = {
        "items": sum(results.items.values()),
        "tasks": results.items,
        "metrics": offered,
        "notes": results.notes,
    }
    return work.compared(facts)


def _main(harness: str, folder: str, report: str) -> None:
    try:
        facts = _facts(HARNESSES[harness], Path(folder), ProgramContext.current())
    except BadInput as error:
        facts = {"refusal": error.parts}
    Path(report).write_text(json.dumps(facts), encoding="utf-8")


if __name__ == "__main__":
    _main(*sys.argv[1:])
