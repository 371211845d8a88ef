"""Measures a program against its budgets of memory, threads and scratch space.

Kernel limits count one process or one file at a time, and cgroups need privilege.
"""

import contextlib
import itertools
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from enclave.sandbox import privileges
from enclave.sandbox.process import Confined
from orchestrator.protocol import limits
from orchestrator.protocol.plan import Program

INTERVAL_SECONDS = 0.1

_BLOCK_BYTES = 512
_MEMORY = ("RssAnon", "RssShmem", "VmSwap", "VmPTE")

Status = dict[str, str]


def _read_status(folder: str) -> Status:
    lines = Path(folder, "status").read_bytes().decode("latin-1").split("\n")
    return {name: rest.strip() for name, _, rest in (line.partition(":") for line in lines)}


def _live_status(pid: int) -> Status:
    """Once its first thread has exited, a process shows memory and files only under the others."""
    status = _read_status(f"/proc/{pid}")
    if "RssAnon" not in status:
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(OSError):
                if "RssAnon" in (other := _read_status(f"/proc/{pid}/task/{thread}")):
                    return other
    return status


def _pids() -> Iterator[int]:
    return map(int, filter(str.isdigit, os.listdir("/proc")))


def _statuses(group: int) -> Iterator[tuple[int, Status]]:
    for pid in _pids():
        with contextlib.suppress(OSError):
            if os.getpgid(pid) == group:
                yield pid, _live_status(pid)


def _number(status: Status, name: str) -> int:
    return int(status.get(name, "0").split()[0])


def threads_of_user(uid: int) -> int:
    threads = 0
    for pid in _pids():
        with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb", buffering=0) as file:
            if b"\nUid:\t%d\t" % uid in file.read():
                threads += _number(_read_status(f"/proc/{pid}"), "Threads")
    return threads


def _handles(threads: list[int]) -> Iterator[str]:
    for thread in threads:
        with contextlib.suppress(OSError):
            yield from (f"/proc/{thread}/fd/{each}" for each in os.listdir(f"/proc/{thread}/fd"))


def _unnamed_bytes(threads: list[int]) -> int | None:
    """Deleted files and memory files hold space while they are open. None for too many handles."""
    blocks = {}
    handles = _handles(threads)
    for handle in itertools.islice(handles, limits.SCRATCH_ENTRIES):
        with contextlib.suppress(OSError):
            found = os.stat(handle)
            if stat.S_ISREG(found.st_mode) and found.st_nlink == 0:
                blocks[found.st_dev, found.st_ino] = found.st_blocks
    return None if next(handles, None) else sum(blocks.values()) * _BLOCK_BYTES


def _scratch_bytes(scratch: Path) -> int | None:
    """None when the tree is too big, too deep or closed to us, and so cannot be measured."""
    total = entries = 0
    pending = [(str(scratch), 0)]
    while pending:
        folder, depth = pending.pop()
        try:
            with os.scandir(folder) as listing:
                for entry in listing:
                    entries += 1
                    if entries > limits.SCRATCH_ENTRIES or depth >= limits.SCRATCH_DEPTH:
                        return None
                    with contextlib.suppress(FileNotFoundError):
                        total += entry.stat(follow_symlinks=False).st_blocks * _BLOCK_BYTES
                    if entry.is_dir(follow_symlinks=False):
                        pending.append((entry.path, depth + 1))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            return None
    return total


def _reap_orphans(statuses: dict[int, Status], leader: int) -> None:
    for pid, status in statuses.items():
        if pid != leader and status["State"].startswith("Z"):
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)


def exceeded_budget(confined: Confined, program: Program) -> str | None:
    """The name of a budget that the program is over, if any."""
    statuses = dict(_statuses(confined.leader.pid))
    _reap_orphans(statuses, confined.leader.pid)
    if sum(_number(each, "Threads") for each in statuses.values()) > program.threads:
        return "threads"
    memory_kib = sum(_number(each, name) for each in statuses.values() for name in _MEMORY)
    if memory_kib * limits.KIB > program.memory_mib * limits.MIB:
        return "memory_mib"
    named = _scratch_bytes(confined.cell.scratch)
    with privileges.acting_as(confined.uid):
        unnamed = _unnamed_bytes([_number(each, "Pid") for each in statuses.values()])
    if named is None or unnamed is None or named + unnamed > program.scratch_mib * limits.MIB:
        return "scratch_mib"
    return None
