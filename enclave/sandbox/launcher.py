"""Starts a program inside a given set of layers."""

import json
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

from enclave.sandbox import bubblewrap, grants, watchdog
from enclave.sandbox.bubblewrap import Procfs
from enclave.sandbox.process import Cell, Confined
from orchestrator.protocol import limits
from orchestrator.protocol.plan import Program
from orchestrator.protocol.program import CONTEXT_VARIABLE, ProgramContext
from orchestrator.protocol.stock import PACKAGES

_BOOT = os.path.join(grants.SOURCE_ROOT, "enclave", "sandbox", "boot.py")
_PRELUDE = os.path.join(grants.SOURCE_ROOT, "enclave", "sandbox", "prelude.py")

# No distribution hands out these ids, and they exist in a container that maps only 65,536.
_free_uids = secrets.SystemRandom().sample(range(60_578, 61_184), k=600)


@dataclass(frozen=True)
class Layers:
    landlock_abi: int
    seccomp: bool
    own_uid: bool
    bubblewrap: bool
    own_procfs: bool

    def view_of(self, cell: Cell) -> Cell:
        """Where the program finds its folders."""
        return bubblewrap.CELL_INSIDE if self.bubblewrap else cell

    def procfs(self, gpu: bool) -> Procfs:
        """CUDA fails to start unless it can name its threads through procfs."""
        may_write = gpu and self.landlock_abi
        if self.own_procfs:
            return Procfs.PRIVATE_AND_WRITABLE if may_write else Procfs.PRIVATE
        return Procfs.SHARED if may_write and self.own_uid else Procfs.NONE


@dataclass(frozen=True)
class Job:
    """A module with `run(channel, **arguments)`, which is imported after confinement."""

    runner: str
    arguments: dict[str, Any]


def _environment(scratch: Path, context: ProgramContext) -> dict[str, str]:
    return {
        "PATH": f"{os.path.dirname(sys.executable)}:/usr/local/bin:/usr/bin:/bin",
        "HOME": str(scratch),
        "TMPDIR": str(scratch),
        "USER": "program",
        "LANG": "C.UTF-8",
        # The programs share the cores, and a thread that spins while idle starves the other.
        "OMP_WAIT_POLICY": "PASSIVE",
        CONTEXT_VARIABLE: context.to_json(),
        **(grants.gpu_environment() if context.gpu else {}),
    }


def _paths(layers: Layers, cell: Cell, runtime: list[str], gpu: bool) -> dict[str, list[str]]:
    inside = layers.view_of(cell)
    own_process = "/proc" if layers.own_procfs else "/proc/self"
    readable = [*runtime, str(inside.asset), str(inside.code), own_process, *grants.MACHINE_FACTS]
    writable = [str(inside.scratch), *grants.DEVICES]
    if layers.bubblewrap:
        writable.append("/dev/shm")
    if gpu:
        readable += grants.GPU_FACTS
        in_any_process = layers.procfs(gpu) is Procfs.PRIVATE_AND_WRITABLE
        writable += [*grants.gpu_devices(), "/proc" if in_any_process else "/proc/self/task"]
    return {"readable": readable, "writable": writable}


def _rlimits(program: Program, uid: int | None, neighbour_threads: int) -> dict[str, int]:
    # Each lies above its budget, so that the watchdog sees the overrun and names it.
    others = watchdog.threads_of_user(os.getuid()) + 2 * neighbour_threads if uid is None else 0
    return {
        "RLIMIT_NPROC": others + 2 * program.threads + 16,
        "RLIMIT_FSIZE": 2 * program.scratch_mib * limits.MIB,
        "RLIMIT_NOFILE": limits.OPEN_FILES,
        # Unlike 0, a limit of 1 also stops a dump that is piped to a crash reporter.
        "RLIMIT_CORE": 1,
    }


def _unused_uid() -> int:
    """Another simulator on this machine may have drawn the same one."""
    while watchdog.threads_of_user(uid := _free_uids.pop()):
        pass
    return uid


def _hand_over(cell: Cell, uid: int) -> None:
    for folder, _, files in os.walk(cell.root):
        for path in (folder, *(os.path.join(folder, name) for name in files)):
            os.chown(path, uid, uid, follow_symlinks=False)


def start(
    layers: Layers,
    program: Program,
    context: ProgramContext,
    cell: Cell,
    job: Job,
    also_readable: Sequence[str] = (),
    log: IO[bytes] | None = None,
    neighbour_threads: int = 0,
) -> Confined:
    """The program dies with the calling thread, so call this from the one that supervises it.

    `neighbour_threads` is the other program's budget: under one uid, the kernel counts both.
    """
    uid = None
    if layers.own_uid:
        uid = _unused_uid()
        _hand_over(cell, uid)
    runtime = [*grants.runtime(program.gpu), *also_readable]
    ours, theirs = socket.socketpair()
    orders = {
        "source_root": grants.SOURCE_ROOT,
        "packages": PACKAGES,
        "site_folders": grants.site_folders(),
        "channel": theirs.fileno(),
        "job": asdict(job),
        "uid": uid,
        "rlimits": _rlimits(program, uid, neighbour_threads),
        "landlock_abi": layers.landlock_abi,
        "seccomp": layers.seccomp,
        "private_network": layers.bubblewrap and program.sandbox == "namespaced",
        "signals_are_scoped": layers.bubblewrap or layers.own_uid,
        "gpu": program.gpu,
        **_paths(layers, cell, runtime, program.gpu),
    }
    command = [sys.executable, "-I", "-B", "-u", _BOOT, json.dumps(orders)]
    # Without privilege, bubblewrap maps a single uid, so it must start as the program's own.
    outer_uid = uid if layers.bubblewrap and not bubblewrap.is_privileged() else None
    if layers.bubblewrap:
        procfs = layers.procfs(program.gpu)
        command = bubblewrap.command(cell, runtime, program.gpu, procfs) + command
    # Made first, so that nothing can fail between the start and the means to kill.
    tripwire = os.pipe()
    with theirs:
        leader = subprocess.Popen(
            [sys.executable, "-I", "-S", _PRELUDE, str(outer_uid or ""), *command],
            env=_environment(layers.view_of(cell).scratch, context),
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log or subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    return Confined(leader, ours, cell, uid, tripwire)
