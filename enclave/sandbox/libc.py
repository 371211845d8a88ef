"""The few Linux calls that Python does not wrap."""

import contextlib
import ctypes
import fcntl
import os
import resource
import signal
from collections.abc import Iterator

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_SECUREBITS = 28
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38
PR_CAP_AMBIENT = 47
KEEP_CAPABILITIES_ACROSS_SETUID = 1 << 2
LANDLOCK_CREATE_RULESET, _QUERY_VERSION = 444, 1
_M_ARENA_MAX = -8
BLOCK_BYTES = 512  # The unit of `st_blocks`.
# Each machine whose system calls the sandbox knows, with its numbers for setresuid and setresgid.
MACHINES = {"x86_64": (117, 119), "aarch64": (147, 149)}

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes | None) -> int:
    result: int = getattr(_libc, function)(
        *(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    )
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")
    return result


def prctl(option: int, first: int, second: int | bytes = 0) -> None:
    call("prctl", option, first, second, 0, 0)


def landlock_abi() -> int:
    try:
        return call("syscall", LANDLOCK_CREATE_RULESET, None, 0, _QUERY_VERSION)
    except OSError:
        return 0


def share_one_heap() -> None:
    """With glibc's heap for each thread, memory creeps up for as long as an upload lasts."""
    if hasattr(_libc, "mallopt"):
        call("mallopt", _M_ARENA_MAX, 1)


def protect_this_process() -> None:
    """No tracing and no core dump; and adopt all orphans, so that each can be waited for."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    prctl(PR_SET_DUMPABLE, 0)
    prctl(PR_SET_CHILD_SUBREAPER, 1)


def kill_when_ready(pipe_end: int, target: int) -> None:
    """Have the kernel kill `target` when the pipe's other end is written to or closed.

    A negative target is a process group. The kernel never kills a later holder of the same id.
    """
    fcntl.fcntl(pipe_end, fcntl.F_SETOWN, target)
    fcntl.fcntl(pipe_end, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(pipe_end, fcntl.F_SETFL, os.O_ASYNC)


@contextlib.contextmanager
def acting_as(uid: int | None) -> Iterator[None]:
    """Give this thread alone a program's effective ids, keeping its capabilities.

    Root in a container lacks CAP_SYS_PTRACE, and may see the open files of its own user only.
    """
    with contextlib.ExitStack() as stack:
        if uid is not None and os.uname().machine in MACHINES:
            stack.callback(_set_this_threads_ids, os.geteuid(), os.getegid())
            _set_this_threads_ids(uid, uid)
        yield


def _set_this_threads_ids(user: int, group: int) -> None:
    # The C library's wrappers would change every thread.
    setresuid, setresgid = MACHINES[os.uname().machine]
    prctl(PR_SET_SECUREBITS, KEEP_CAPABILITIES_ACROSS_SETUID)
    call("syscall", setresgid, -1, group, -1)
    call("syscall", setresuid, -1, user, -1)
    prctl(PR_SET_SECUREBITS, 0)
    prctl(PR_SET_DUMPABLE, 0)
