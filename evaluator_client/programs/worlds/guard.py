"""Keeps a scenario's Python from handing the model the answer key by mistake.

A tool, a grader or a policy reads what the model wrote, in the process that holds every answer. If
it ran that text as code or as a command, the model could read them all. The guard stops that before
it starts. It does not confine the scenario's own code, which is the evaluator's.
"""

import functools
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any, Self

from evaluator_client.programs.worlds.scenario import Scenario
from orchestrator.protocol.errors import BadInput

_STARTS_A_PROGRAM = frozenset(
    "subprocess.Popen os.system os.exec os.spawn os.posix_spawn os.fork os.forkpty".split()
)
# These build methods from source text of their own.
_WRITES_ITS_OWN_CODE = ("dataclasses", "collections", "typing")
_KERNEL_FILES = Path("/proc")


Functions = Mapping[str, Callable[..., Any]]


class RunsCode(PermissionError):
    """A scenario's function tried to run text as code, or to start a program."""


@dataclass(frozen=True)
class Loaded:
    """`files` are the scenario's own and its code, with links resolved."""

    scenario: Scenario
    folder: Path
    functions: Functions
    code: Path | None = None
    files: tuple[Path, ...] = ()

    def afresh(self) -> Self:
        """With the code run again, so that its variables hold nothing of another episode."""
        return replace(self, functions=run_code(self.code)) if self.code else self

    def call(self, function: str, /, *arguments: Any, **named: Any) -> Any:
        texts = [each for each in (*arguments, *named.values()) if isinstance(each, str)]
        bound = functools.partial(self.functions[function], *arguments, **named)
        return call_guarded(bound, self.files, texts)

    def describe(self, error: BaseException) -> str:
        """The error's type and place. Its text could quote a secret."""
        return _where(error, self.code or self.folder)


def run_code(code: Path) -> Functions:
    if not code.is_file():
        advice = "Put it beside the scenario, or remove the key code."
        raise BadInput("bad_scenario", f"the scenario's code {code.name} is missing", advice)
    try:
        names = runpy.run_path(str(code), run_name="scenario_code")
    except (Exception, SystemExit) as error:
        problem = f"the scenario's code cannot be loaded ({_where(error, code)})"
        advice = f"The error's text could quote a secret, so run `python {code.name}` to read it."
        raise BadInput("scenario_code_failed", problem, advice) from None
    return {name: value for name, value in names.items() if callable(value)}


def _where(error: BaseException, code: Path) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(code)]
    if isinstance(error, SyntaxError) and error.filename == str(code):
        lines.append(error.lineno)
    return type(error).__name__ + (f" at {code.name}, line {lines[-1]}" if lines else "")


class _Guard:
    """An audit hook. It keeps its refusal, because the scenario's function may catch that."""

    def __init__(self) -> None:
        self.secrets: Sequence[Path] | None = None
        self.written: Sequence[Path] = ()
        self.refusal: PermissionError | None = None

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self.secrets is None:
            return
        if event == "exec" or event in _STARTS_A_PROGRAM:
            self._refuse(RunsCode(), sys._getframe(1))
        elif event == "open" and not isinstance(arguments[0], int):
            given = Path(os.fsdecode(arguments[0]))
            paths = (Path(os.path.abspath(given)), given.resolve())
            if (
                paths[1] in self.secrets
                or any(path.is_relative_to(_KERNEL_FILES) for path in paths)
                or any(_leads_out_to(path, text) for path in paths for text in self.written)
            ):
                self._refuse(PermissionError(), sys._getframe(1))

    def _refuse(self, refusal: PermissionError, caller: FrameType) -> None:
        if caller.f_globals.get("__name__") in _WRITES_ITS_OWN_CODE:
            return
        for frame, _ in traceback.walk_stack(caller):
            if frame.f_code is call_guarded.__code__:
                break
            if frame.f_code.co_name == "_find_and_load":  # A library is being imported.
                return
        self.refusal = refusal
        raise refusal


def _leads_out_to(file: Path, written: Path) -> bool:
    """Whether the model's text reached this file from outside the folder that it was joined to."""
    parts = Path(os.path.normpath(written)).parts
    if written.is_absolute():
        return parts[1:] in (file.parts[1:], (*file.parent.parts[1:], file.stem))
    below = tuple(part for part in parts if part != os.pardir)
    # The tool may add the file's suffix.
    ends = (file.parts[-len(below) :], (*file.parent.parts, file.stem)[-len(below) :])
    return below != parts and below in ends


@functools.cache
def _guard() -> _Guard:
    sys.addaudithook(guard := _Guard())
    return guard


def call_guarded(function: Callable[[], Any], secrets: Sequence[Path], texts: Sequence[str]) -> Any:
    """`function` may open none of the resolved `secrets`. The model may have written `texts`."""
    guard = _guard()
    guard.written = [Path(text.strip()) for text in texts if os.sep in text]
    guard.secrets, guard.refusal = secrets, None
    try:
        return function()
    finally:
        guard.secrets = None
        if guard.refusal:
            raise guard.refusal


def names_the_answer(tool: Callable[..., Any]) -> bool:
    """Whether it, or a function of its file that it uses, may be meant to read `view.answer`."""
    waiting, seen = [tool], set[str]()
    while waiting:
        function = waiting.pop()
        if not isinstance(function, FunctionType) or function.__closure__:
            return True  # There is no telling what a class or a wrapper reads.
        names = set(_names_in(function.__code__)) - seen
        seen |= names
        module = function.__globals__
        used = (module[name] for name in names if name in module)
        waiting += [e for e in used if getattr(e, "__module__", None) == module["__name__"]]
    return "answer" in seen


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
