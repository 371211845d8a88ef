"""Takes the place of Inspect's `local` sandbox, which would let a model read the answer key."""

import contextlib
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import anyio
from inspect_ai import Task
from inspect_ai._util import registry
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxUserUnsupportedError,
)
from inspect_ai.util._sandbox._cli import SANDBOX_TOOLS_DIR
from inspect_ai.util._sandbox.environment import SandboxTimeoutError
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv, sandboxenv_register

from evaluator_client.sample_sandbox import client
from orchestrator.protocol.errors import BadInput

Result = TypeVar("Result")

_NEED_THE_HELPER_PROGRAM = {"bash_session", "text_editor", "web_browser_go"}


def require_available(task: Task) -> None:
    """Refuses a kind of sandbox that the enclave lacks, and a machine that can start none."""
    kinds = _kinds(task)
    if others := sorted(kinds - {"local"}):
        raise BadInput(
            "needs_container",
            f"the task {task.name} needs a {others[0]} sandbox, which the enclave lacks",
            'With sandbox="local", each sample gets an empty sandbox with a shell and Python.',
        )
    if kinds:
        client.at_once()


def require_runnable(task: Task, tools: set[str]) -> None:
    if _kinds(task) and tools & _NEED_THE_HELPER_PROGRAM:
        raise _needs_helper_program()


def _kinds(task: Task) -> set[str]:
    return {spec.type for sample in task.dataset if (spec := sample.sandbox or task.sandbox)}


async def _in_a_thread(work: Callable[[], Result]) -> Result:
    unlimited = anyio.CapacityLimiter(math.inf)
    try:
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=unlimited)
    except (FileNotFoundError, IsADirectoryError, TimeoutError):
        raise
    except OSError as error:
        # The model can cause others, such as a full folder. Inspect tells it only of these kinds,
        # and would take the rest for the task's own failure.
        raise PermissionError(error.errno, error.strerror or str(error), error.filename) from None


def _as_bytes(contents: str | bytes) -> bytes:
    return contents.encode() if isinstance(contents, str) else contents


def _needs_helper_program() -> BadInput:
    return BadInput(
        "needs_container",
        "a task's tool installs Inspect's helper program, which a sample's sandbox cannot run",
        "Use bash() or python() in place of bash_session(), text_editor() and the like.",
    )


class Environment(SandboxEnvironment):
    # Inspect would blame each of these on its sample, and the model would lose the marks.
    faults: ClassVar[list[BadInput]] = []
    # In a dry run, where every command is the task's own: a folder that no command may name.
    tasks_folder: ClassVar[Path | None] = None

    def __init__(self, sandbox: client.SampleSandbox) -> None:
        super().__init__()
        self._sandbox = sandbox

    @classmethod
    def default_concurrency(cls) -> int:
        return client.at_once()

    @classmethod
    async def sample_init(
        cls, task_name: str, config: Any, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        try:
            return {"default": cls(await _in_a_thread(client.SampleSandbox))}
        except BadInput as fault:
            cls.faults.append(fault)
            raise

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: Any,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            environment.as_type(cls)._sandbox.close()

    def default_polling_interval(self) -> float:
        return 0.2

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        if SANDBOX_TOOLS_DIR.rpartition("/")[2] in cmd:
            self.faults.append(_needs_helper_program())
            raise self.faults[-1]
        limit, data = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, _as_bytes(input or b"")
        with self._call(user, *cmd, cwd or "", *(env or {}).values()) as call:
            run = partial(call.run, cmd, limit=limit, data=data, cwd=cwd, env=env, timeout=timeout)
            done = await _in_a_thread(run)
        stdout, stderr = (each.decode(errors="replace") for each in (done.stdout, done.stderr))
        if done.status is None:
            problem = f"Command timed out after {timeout} seconds"
            raise SandboxTimeoutError(problem, stdout + stderr or None, reason="command")
        return ExecResult(done.status == 0, done.status, stdout, stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        with self._call(user, file) as call:
            await _in_a_thread(partial(call.write, file, _as_bytes(contents)))

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> Any:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        with self._call(user, file) as call:
            contents = await _in_a_thread(partial(call.read, file, limit + 1))
        if len(contents) > limit:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return contents.decode() if text else contents

    def _call(self, user: str | None, *words: str) -> client.Call:
        if self.tasks_folder and any(str(self.tasks_folder) in str(word) for word in words):
            problem = "a task's command names the tasks' folder, which no sample's sandbox can see"
            advice = "Give the sample what it needs with Sample(files=...) or write_file()."
            self.faults.append(BadInput("data_outside_sample", problem, advice))
        if user is not None:
            raise SandboxUserUnsupportedError(f"A sample's sandbox has one user, not {user!r}.")
        return self._sandbox.call()


@contextlib.contextmanager
def in_place_of_local(tasks_folder: Path | None) -> Iterator[None]:
    """Raises afterwards if a sandbox, and not the model, failed a sample."""
    own = registry_find_sandboxenv("local")
    name = registry.registry_info(own).name
    Environment.faults, Environment.tasks_folder = [], tasks_folder
    sandboxenv_register(Environment, name)
    try:
        yield
    finally:
        sandboxenv_register(own, name)
    if Environment.faults:
        raise Environment.faults[0]
