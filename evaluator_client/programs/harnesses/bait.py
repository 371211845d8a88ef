"""Mock replies and tool calls that show where a task would let a model read the answers.

A task's own Python runs beside them. So it must not run what the model wrote, or open a path that
the model chose. Only `check` looks, and it sees only the branches that these replies take.
"""

import contextlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.confined.program import Tool, ToolCall
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.limits import MIB

_SENTENCE = "This is a mock reply."
# A scorer may run only what is fenced.
REPLY = f"{_SENTENCE}\n```python\n# {_SENTENCE}\n```"
_FILE_NAME = "blindeval_mock_argument"
_DEEPEST_FOLDER = 32
_PLAIN_VALUES = {"integer": 1, "number": 1, "boolean": False, "null": None}


class Bait:
    """An audit hook. It stops the act, and remembers, because a task may swallow what it raises."""

    def __init__(self, folder: Path) -> None:
        self._file = folder.resolve() / _FILE_NAME
        self._file.touch()
        # It leads to that file from any folder that a tool joins it to.
        self._argument = f"..{os.sep}" * _DEEPEST_FOLDER + os.path.join(*self._file.parts[1:])
        self._refusal: BadInput | None = None

    def calls_of(self, tools: Sequence[Tool]) -> tuple[ToolCall, ...]:
        return tuple(
            ToolCall(f"call_{n}", tool.name, json.dumps(self._value(json.loads(tool.parameters))))
            for n, tool in enumerate(tools)
        )

    def require_untaken(self) -> None:
        if self._refusal:
            raise self._refusal

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if _runs_it(event, arguments):
            self._refusal = BadInput(
                "runs_replies",
                "a task runs what the model wrote as code, where it could read the answers",
                "Run it with Inspect's sandbox().exec() or lm-eval's code_eval metric, or parse it "
                "with the module ast.",
            )
        elif event == "open" and self._is_the_file(arguments[0]):
            self._refusal = BadInput(
                "opens_models_path",
                "a task's tool opens any path that the model names, so it could read the answers",
                "Use sandbox().read_file(), or refuse a path that resolves outside a folder that "
                "holds no answers.",
            )
        else:
            return
        raise PermissionError("a model must not be able to do this")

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
