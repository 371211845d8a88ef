"""Runs our own commands as child processes.

Each is forked from this process, which has loaded what they all need and holds no party's key.
A new interpreter for each would spend most of the demo on importing the same libraries.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import selectors
import signal
import sys
import tempfile
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import IO, Any, NoReturn

from orchestrator.launchers.host import STOP_SIGNALS
from orchestrator.protocol.errors import BadInput, BlindevalError, Refused
from orchestrator.protocol.parties import Role

MODULES = {
    None: "orchestrator",
    Role.OWNER: "owner_client",
    Role.EVALUATOR: "evaluator_client",
}


def preload(*modules: str) -> None:
    """Import once what several commands to come would each import."""
    for name in modules:
        importlib.import_module(name)


class _Command:
    """A party's command, or `blindeval` itself for None, in a process group of its own."""

    def __init__(self, role: Role | None, words: Iterable[object], out: int, errors: int) -> None:
        # A child's collector would otherwise touch, and so copy, every page that it inherits.
        gc.freeze()
        sys.stdout.flush()
        self._exit_code: int | None = None
        self._pid = os.fork()
        if not self._pid:
            _become([MODULES[role], *map(str, words)], out, errors)
        os.setpgid(self._pid, self._pid)

    def wait(self) -> int:
        if self._exit_code is None:
            self._exit_code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        return self._exit_code

    def close(self) -> None:
        if self._exit_code is None:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.killpg(self._pid, signal.SIGTERM)
                self.wait()


def _become(argv: list[str], out: int, errors: int) -> NoReturn:
    """Never returns, or the child would go on to run the demo's own clean-up."""
    code = 1
    try:
        os.setpgid(0, 0)
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        for target, source in enumerate((os.open(os.devnull, os.O_RDONLY), out, errors)):
            os.dup2(source, target)
        sys.argv = argv
        runpy.run_module(argv[0], run_name="__main__")
    except SystemExit as ending:
        code = int(ending.code or 0)
    except BaseException as error:
        print(type(error).__name__, file=sys.stderr, flush=True)
    finally:
        os._exit(code)


@contextlib.contextmanager
def asking(role: Role | None, *words: object) -> Iterator["Answer"]:
    """Start a verb. Leaving the block ends it."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        command = _Command(role, [*words, "--json"], out.fileno(), errors.fileno())
        with contextlib.closing(command):
            yield Answer(str(words[0]), command, out, errors)


class Answer:
    def __init__(self, verb: str, command: _Command, out: IO[bytes], errors: IO[bytes]) -> None:
        self._verb, self._command, self._out, self._errors = verb, command, out, errors

    def fields(self) -> dict[str, Any]:
        """Wait for the verb and return its JSON, or raise its error."""
        exit_code = self._command.wait()
        if not (printed := _text_of(self._out)):
            last_line = _text_of(self._errors).strip().rpartition("\n")[2]
            raise Refused("command_failed", f"`{self._verb}` failed: {last_line}")
        fields: dict[str, Any] = json.loads(printed)
        if error := fields.get("error"):
            kind: type[BlindevalError] = BadInput if exit_code == 2 else Refused
            raise kind(error["reason"], error["message"], error["advice"])
        return fields


def _text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")


def ask(role: Role | None, *words: object) -> dict[str, Any]:
    with asking(role, *words) as answer:
        return answer.fields()


@contextlib.contextmanager
def asking_both(words: Mapping[Role, Iterable[object]]) -> Iterator[dict[Role, Answer]]:
    """Both parties act at the same time."""
    with contextlib.ExitStack() as stack:
        yield {role: stack.enter_context(asking(role, *each)) for role, each in words.items()}


def lines_of_both(words: Mapping[Role, Iterable[object]]) -> Generator[tuple[Role, str | None]]:
    """Each line that either party prints, as it comes, and None once its command has ended."""
    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as selector:
        for role, each in words.items():
            reader, writer = os.pipe()
            stack.callback(os.close, reader)
            command = stack.enter_context(contextlib.closing(_Command(role, each, writer, writer)))
            os.close(writer)
            selector.register(reader, selectors.EVENT_READ, (role, command, bytearray()))
        while selector.get_map():
            for key, _ in selector.select():
                role, command, pending = key.data
                piece = os.read(key.fd, 65_536)
                *lines, pending[:] = (pending + piece).split(b"\n")
                yield from ((role, line.decode(errors="replace")) for line in lines)
                if not piece:
                    selector.unregister(key.fd)
                    command.wait()
                    yield role, None
