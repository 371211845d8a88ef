"""A running program, and the watchdog that measures its memory, threads and scratch space.

A program is one process group, which it cannot leave. Its samples' commands have groups of their
own, in pid namespaces that end with this group.

The enclave measures because kernel limits count one process or one file at a time, and cgroups
need privilege.
"""

import contextlib
import itertools
import os
import signal
import socket
import stat
import subprocess
import time
from collections.abc import Callable, Collection, Container, Iterator
from dataclasses import dataclass
from pathlib import Path

from enclave.sandbox import libc
from enclave.sandbox.spec import CELL_INSIDE, Spec
from orchestrator.protocol import limits
from orchestrator.protocol.outcomes import Cause

WATCH_SECONDS = 0.1
_MEMORY = ("RssAnon", "RssShmem", "VmSwap", "VmPTE")

Status = dict[str, str]


class Overrun(Exception):
    """A short job went over one of its limits. The text says which, and holds nothing secret."""


@dataclass
class Confined(contextlib.AbstractContextManager["Confined"]):
    spec: Spec
    leader: subprocess.Popen[bytes]
    channel: socket.socket
    # A pipe whose closing makes the kernel kill the group, even when we die by SIGKILL.
    tripwire: tuple[int, int]
    # Holds a scratch folder that is memory, so that it can be measured after the program has died.
    _scratch: int | None = None

    def __post_init__(self) -> None:
        for end in self.tripwire:  # Whichever closes first trips the other.
            libc.kill_when_ready(end, -self.leader.pid)

    def __exit__(self, *_: object) -> None:
        """Return only when every process is gone. As subreaper, we inherit all the orphans."""
        self.kill()
        self.leader.wait()
        with contextlib.suppress(ChildProcessError):
            while True:
                os.waitpid(-self.leader.pid, 0)
        self.channel.close()
        for handle in (*self.tripwire, self._scratch):
            if handle is not None:
                os.close(handle)

    def has_exited(self) -> bool:
        """Leaves the leader unreaped, so that its group's id cannot pass to a stranger."""
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return os.waitid(os.P_PID, self.leader.pid, flags) is not None

    def kill(self) -> None:
        """Does not wait. A reader of the channel gets what was already sent, and then its end."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.leader.pid, signal.SIGKILL)
        with contextlib.suppress(OSError):
            self.channel.shutdown(socket.SHUT_RDWR)

    def answer(
        self, seconds: int, most_bytes: int, require_wanted: Callable[[], object] = lambda: None
    ) -> bytes:
        """All that a short job writes before it exits. `require_wanted` may raise to stop early."""
        deadline, answer = time.monotonic() + seconds, bytearray()
        self.channel.settimeout(WATCH_SECONDS)
        while len(answer) <= most_bytes:
            require_wanted()
            if time.monotonic() >= deadline:
                raise Overrun(f"took over {seconds} seconds")
            if budget := self.exceeded_budget():
                raise Overrun(f"went over its {budget}")
            with contextlib.suppress(TimeoutError):
                if not (piece := self.channel.recv(limits.SEGMENT_BYTES)):
                    return bytes(answer)
                answer += piece
        raise Overrun(f"wrote over {most_bytes:,} bytes")

    def exceeded_budget(self) -> Cause | None:
        spec, statuses = self.spec, dict(_statuses(self.leader.pid))
        _reap_orphans(statuses, self.leader.pid)
        if sum(_number(each, "Threads") for each in statuses.values()) > spec.threads:
            return Cause.THREADS
        memory_kib = sum(_number(each, name) for each in statuses.values() for name in _MEMORY)
        if memory_kib * limits.KIB > spec.memory_mib * limits.MIB:
            return Cause.MEMORY_MIB
        threads = [_number(each, "Pid") for each in statuses.values()]
        with libc.acting_as(spec.uid):
            mounts = self._memory_mounts(threads) if spec.layers.memory_scratch else {}
            unnamed = _unnamed_bytes(threads, mounts)
        named = self._named_bytes(mounts.values())
        if named is None or unnamed is None or named + unnamed > spec.scratch_mib * limits.MIB:
            return Cause.SCRATCH_MIB
        return None

    def _named_bytes(self, mounts: Collection[os.statvfs_result]) -> int | None:
        """None when there are too many entries. A real enclave has no scratch folder on a disk."""
        if any(each.f_files - each.f_ffree - 1 > limits.SCRATCH_ENTRIES for each in mounts):
            return None
        return sum((each.f_blocks - each.f_bfree) * each.f_frsize for each in mounts)

    def _memory_mounts(self, threads: list[int]) -> dict[int, os.statvfs_result]:
        """By device: the scratch folder, and each sandbox's root, where a sample writes."""
        mounts, ours = {}, os.stat("/").st_dev
        for root in (f"/proc/{thread}/root" for thread in threads):
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                stack.callback(os.close, handle := os.open(root, os.O_PATH))
                if (device := os.fstat(handle).st_dev) != ours and device not in mounts:
                    mounts[device] = os.fstatvfs(handle)
                    if self._scratch is None:
                        self._scratch = os.open(f".{CELL_INSIDE.scratch}", os.O_PATH, dir_fd=handle)
        # Until the scratch folder is there, bubblewrap is still building the program's own root.
        if self._scratch is None:
            return {}
        mounts[os.fstat(self._scratch).st_dev] = os.fstatvfs(self._scratch)
        return {device: each for device, each in mounts.items() if not each.f_flag & os.ST_RDONLY}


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


def _statuses(leader: int) -> Iterator[tuple[int, Status]]:
    """A sample's commands leave the leader's group, but not its session or its tracing."""
    session = os.getsid(0)
    for pid in _pids():
        with contextlib.suppress(OSError):
            if os.getsid(pid) == session and (
                os.getpgid(pid) == leader
                or _number(_read_status(f"/proc/{pid}"), "TracerPid") == leader
            ):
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


def _unnamed_bytes(threads: list[int], counted_devices: Container[int]) -> int | None:
    """Deleted files and memory files hold space while they are open. None for too many handles."""
    blocks = {}
    handles = _handles(threads)
    for handle in itertools.islice(handles, limits.SCRATCH_ENTRIES):
        with contextlib.suppress(OSError):
            found = os.stat(handle)
            if (
                stat.S_ISREG(found.st_mode)
                and found.st_nlink == 0
                and found.st_dev not in counted_devices
            ):
                blocks[found.st_dev, found.st_ino] = found.st_blocks
    return None if next(handles, None) else sum(blocks.values()) * libc.BLOCK_BYTES


def _reap_orphans(statuses: dict[int, Status], leader: int) -> None:
    for pid, status in statuses.items():
        if pid != leader and status["State"].startswith("Z"):
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)
