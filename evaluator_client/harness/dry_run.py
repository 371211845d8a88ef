"""`check` for a harness: runs the evaluator's own tasks at home, against a stand-in model.

The tasks run in a child process with an empty home and no network, so they cannot lean on a cache
or a key that the enclave lacks, and leave no copy of the prompts behind. This finds mistakes early.
It is no sandbox: `rehearse` has that.
"""

import contextlib
import json
import os
import pkgutil
import subprocess
import sys
import traceback
from functools import partial
from pathlib import Path
from typing import Any

from evaluator_client.benchmark.workload import Workload
from evaluator_client.harness.adapter import Harness, StandIn
from orchestrator.confined.assets import as_a_folder
from orchestrator.confined.program import GenerateRequest, Generation, ProgramContext, ToolCall
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.limits import MIB
from orchestrator.protocol.programs import CONTEXT_VARIABLE, STOCK_EVALUATIONS
from orchestrator.storage.temporary import temporary_folder

_FIRST_ITEMS = 20
_INHERITED = ("PATH", "PYTHONPATH", "LANG", "SYSTEMROOT")
_HOMES = ("HOME", "USERPROFILE", "LOCALAPPDATA", "TMPDIR", "TEMP")

_SENTENCE = "This is a mock reply."
# A scorer may run only what is fenced.
_REPLY = f"{_SENTENCE}\n```python\n# {_SENTENCE}\n```"
_FILE_NAME = "blindeval_mock_argument"
_DEEPEST_FOLDER = 32
_PLAIN_VALUES = {"integer": 1, "number": 1, "boolean": False, "null": None}


def check(harness: Harness[Any], path: Path, context: ProgramContext) -> dict[str, Any]:
    program = harness.require_ready(context).program
    with temporary_folder() as home, as_a_folder(path) as tasks:
        report = Path(home, "report.json")
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        environment |= dict.fromkeys(_HOMES, str(home)) | {CONTEXT_VARIABLE: context.to_json()}
        child = subprocess.run(
            [sys.executable, "-P", "-B", "-m", __name__, program, tasks.resolve(), report],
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


def _task_failed(harness: Harness[Any], cause: str) -> BadInput:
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


def _facts(harness: Harness[Any], folder: Path, context: ProgramContext) -> dict[str, Any]:
    bait, work = _Bait(Path.home(), context), Workload(context)
    sys.addaudithook(bait.audit)
    run = partial(harness.run, folder=folder, context=context, is_dry=True)
    try:
        results = run(StandIn(bait.reply), at_most=_FIRST_ITEMS, work=work)
        if bait.was_offered_tools:
            with contextlib.suppress(BadInput):  # A tool may well fail on such arguments.
                run(StandIn(bait.call_each_tool), at_most=_FIRST_ITEMS)
        if results.lacking(context.metrics) and max(results.items.values()) > _FIRST_ITEMS:
            # A metric may be named after a group that only later items belong to.
            results = run(StandIn(bait.reply))
    except BadInput:
        raise
    except (Exception, SystemExit) as error:
        raise _task_failed(harness, _cause(error, folder)) from None
    finally:
        if bait.refusal:
            raise bait.refusal
    offered = list(results.named([]))
    if unknown := results.lacking(context.metrics):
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


class _Bait:
    """Mock replies and tool calls that show where a task would let a model read the answers.

    A task's own Python runs beside the answers, so it must not run what the model wrote, or open a
    path that the model chose. Only `check` looks, and only at the branches that these replies take.
    """

    def __init__(self, folder: Path, context: ProgramContext) -> None:
        self.was_offered_tools = False
        self._thought = "" if context.thinking == "off" else "This is a mock thought."
        self._file = folder.resolve() / _FILE_NAME
        self._file.touch()
        # It leads to that file from any folder that a tool joins it to.
        self._argument = f"..{os.sep}" * _DEEPEST_FOLDER + os.path.join(*self._file.parts[1:])
        self.refusal: BadInput | None = None

    def reply(self, request: GenerateRequest) -> Generation:
        self.was_offered_tools |= bool(request.tools)
        return Generation(_REPLY, thinking=self._thought)

    def call_each_tool(self, request: GenerateRequest) -> Generation:
        """Calls each tool once, all in one turn, since any of them may end the sample."""
        called = {call.name for turn in request.messages for call in turn.tool_calls}
        calls = tuple(
            ToolCall(f"call_{n}", tool.name, json.dumps(self._value(json.loads(tool.parameters))))
            for n, tool in enumerate(tool for tool in request.tools if tool.name not in called)
        )
        return Generation("", "tool_calls", calls) if calls else self.reply(request)

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Stops what a task must not do, and remembers it, since the error may be swallowed."""
        # On Windows, asyncio makes its socket pair by connecting to itself.
        if event == "socket.getaddrinfo" or (event == "socket.connect" and os.name != "nt"):
            problem = "a task opens a network connection, and the enclave has no network"
            advice = "Put its data, and any grader, in the tasks' folder."
            self.refusal = BadInput("needs_network", problem, advice)
        elif _runs_it(event, arguments):
            self.refusal = BadInput(
                "runs_replies",
                "a task runs what the model wrote as code, where it could read the answers",
                "Run it with Inspect's sandbox().exec() or lm-eval's code_eval metric, or parse it "
                "with the module ast.",
            )
        elif event == "open" and self._is_the_file(arguments[0]):
            self.refusal = BadInput(
                "opens_models_path",
                "a task's tool opens any path that the model names, so it could read the answers",
                "Use sandbox().read_file(), or refuse a path that resolves outside a folder that "
                "holds no answers.",
            )
        else:
            return
        raise RuntimeError(self.refusal.message)  # Libraries would try again after an OSError.

    def _is_the_file(self, path: object) -> bool:
        if not isinstance(path, str | bytes | os.PathLike) or _FILE_NAME not in os.fsdecode(path):
            return False
        return Path(os.fsdecode(path)).resolve() == self._file

    def _value(self, schema: dict[str, Any]) -> Any:
        """Fits a JSON Schema, with the bait for each text."""
        if choices := schema.get("enum"):
            return choices[0]
        if kinds := schema.get("anyOf"):
            return self._value(kinds[0])
        match schema.get("type"):
            case "object":
                return {name: self._value(s) for name, s in schema.get("properties", {}).items()}
            case "array":
                return [self._value(schema.get("items") or {})]
            case kind:
                return _PLAIN_VALUES.get(str(kind), self._argument)


def _runs_it(event: str, arguments: tuple[Any, ...]) -> bool:
    if event == "compile":  # Parsing raises the same event, under this name.
        return arguments[1] != "<unknown>" and _holds(arguments[0])
    if event == "subprocess.Popen":
        _, command, folder, _ = arguments
        words = command if isinstance(command, list | tuple) else [command]
        return _holds(words) or any(_holds(_start_of(folder, word)) for word in words)
    return event == "os.system" and _holds(arguments[0])


def _holds(value: object) -> bool:
    text = repr(value)
    return _SENTENCE in text or _FILE_NAME in text


def _start_of(folder: Any, word: Any) -> bytes:
    """A task may write the model's code to a file, and name that in a command."""
    with contextlib.suppress(OSError, ValueError):
        if (path := Path(os.fsdecode(folder or "."), os.fsdecode(word))).is_file():
            with path.open("rb") as file:
                return file.read(MIB)
    return b""


def _main(program: str, folder: str, report: str) -> None:
    """The child process. The program's folder defines `HARNESS` beside `PROGRAM`."""
    harness = pkgutil.resolve_name(f"{STOCK_EVALUATIONS[program].package}:HARNESS")
    try:
        facts = _facts(harness, Path(folder), ProgramContext.current())
    except BadInput as error:
        facts = {"refusal": error.parts}
    Path(report).write_text(json.dumps(facts), encoding="utf-8")


if __name__ == "__main__":
    _main(*sys.argv[1:])
