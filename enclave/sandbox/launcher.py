"""Starts a program inside a given set of layers."""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import IO, Any

from enclave.sandbox import bubblewrap, grants, libc, watchdog
from enclave.sandbox.bubblewrap import Procfs
from enclave.sandbox.process import Cell, Confined
from orchestrator.confined.program import CONTEXT_VARIABLE, ProgramContext
from orchestrator.protocol import limits
from orchestrator.protocol.plan import Program
from orchestrator.protocol.programs import PACKAGES, STOCK_EVALUATIONS

_BOOT = os.path.join(grants.SOURCE_ROOT, "enclave", "sandbox", "boot.py")
_PRELUDE = os.path.join(grants.SOURCE_ROOT, "enclave", "sandbox", "prelude.py")
_SAMPLE_RUNNER = "evaluator_client.programs.sample_sandbox.agent"
_SMALLEST_SAMPLE_MIB = 512
SAMPLES_VARIABLE = "BLINDEVAL_SAMPLE_SANDBOXES"

# No distribution hands out these ids, and they exist in a container that maps only 65,536.
_free_uids = secrets.SystemRandom().sample(range(60_578, 61_184), k=600)


@dataclass(frozen=True)
class Layers:
    landlock_abi: int
    seccomp: bool
    own_uid: bool
    bubblewrap: bool
    own_procfs: bool
    # The rest keep programs out of the kernel's log and off the disk.
    traced: bool
    memory_scratch: bool
    flushed: bool
    # The most that one process may map for writing. The kernel logs a request above its memory.
    mapping_bytes: int | None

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


def _environment(scratch: str) -> dict[str, str]:
    return {
        "PATH": f"{os.path.dirname(sys.executable)}:/usr/local/bin:/usr/bin:/bin",
        "HOME": scratch,
        "TMPDIR": scratch,
        "USER": "program",
        "LANG": "C.UTF-8",
        # The programs share the cores, and a thread that spins while idle starves the other.
        "OMP_WAIT_POLICY": "PASSIVE",
    }


def _paths(layers: Layers, cell: Cell, runtime: list[str], gpu: bool) -> dict[str, list[str]]:
    inside = layers.view_of(cell)
    own_process = "/proc" if layers.own_procfs else "/proc/self"
    readable = [*runtime, str(inside.asset), str(inside.code), own_process, *grants.MACHINE_FACTS]
    writable = [str(inside.scratch), *grants.DEVICES]
    if gpu:
        readable += grants.GPU_FACTS
        in_any_process = layers.procfs(gpu) is Procfs.PRIVATE_AND_WRITABLE
        writable += [*grants.gpu_devices(), "/proc" if in_any_process else "/proc/self/task"]
    return {"readable": readable, "writable": writable}


def _rlimits(
    layers: Layers, program: Program, uid: int | None, neighbour_threads: int
) -> dict[str, int]:
    # Each lies above its budget, so that the watchdog sees the overrun and names it.
    others = watchdog.threads_of_user(os.getuid()) + 2 * neighbour_threads if uid is None else 0
    return {
        "RLIMIT_NPROC": others + 2 * program.threads + 16,
        "RLIMIT_FSIZE": 2 * program.scratch_mib * limits.MIB,
        "RLIMIT_NOFILE": limits.OPEN_FILES,
        # Unlike 0, a limit of 1 also stops a dump that is piped to a crash reporter.
        "RLIMIT_CORE": 1,
        **({"RLIMIT_DATA": layers.mapping_bytes} if layers.mapping_bytes else {}),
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


def _boot(layers: Layers, job: Job, **orders: Any) -> list[str]:
    orders |= {
        "source_root": grants.SOURCE_ROOT,
        "packages": PACKAGES,
        "site_folders": grants.site_folders(),
        "job": asdict(job),
        "seccomp": layers.seccomp,
        "signals_are_scoped": layers.bubblewrap or layers.own_uid,
        "mapping_bytes": layers.mapping_bytes,
    }
    return [sys.executable, "-I", "-B", "-u", _BOOT, json.dumps(orders)]


def _sample_orders(layers: Layers, program: Program, uid: int | None) -> dict[str, Any]:
    """A sample gets a share of each budget, so that a runaway command fails and the run goes on."""
    rlimits = _rlimits(layers, program, uid, 0)
    share = max(program.memory_mib // 4, _SMALLEST_SAMPLE_MIB) * limits.MIB
    rlimits["RLIMIT_DATA"] = min(share, rlimits.get("RLIMIT_DATA", share))
    rlimits["RLIMIT_NPROC"] = program.threads // 2
    scratch_bytes = program.scratch_mib * limits.MIB // 4
    walls = bubblewrap.sample_command(grants.runtime(False), layers.procfs(False), scratch_bytes)
    boot = _boot(
        layers,
        Job(_SAMPLE_RUNNER, {}),
        channel=0,
        uid=uid,
        rlimits=rlimits,
        landlock_abi=0,
        private_network=True,
        gpu=False,
        is_sample=True,
        readable=[],
        writable=[],
    )
    environment = _environment(bubblewrap.SAMPLE_FOLDER) | {"TMPDIR": "/tmp"}
    return {"command": walls + boot, "environment": environment}


def _flush(cell: Cell) -> None:
    """Reading a file can force its unwritten blocks to the disk, so leave none."""
    handle = os.open(cell.root, os.O_RDONLY)
    try:
        libc.call("syncfs", handle)
    finally:
        os.close(handle)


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
    if layers.flushed:
        _flush(cell)
    runtime = [*grants.runtime(program.gpu), *also_readable]
    ours, theirs = socket.socketpair()
    command = _boot(
        layers,
        job,
        channel=theirs.fileno(),
        uid=uid,
        rlimits=_rlimits(layers, program, uid, neighbour_threads),
        landlock_abi=layers.landlock_abi,
        private_network=layers.bubblewrap and program.sandbox == "namespaced",
        gpu=program.gpu,
        is_sample=False,
        **_paths(layers, cell, runtime, program.gpu),
    )
    if layers.bubblewrap:
        size = 2 * program.scratch_mib * limits.MIB if layers.memory_scratch else None
        procfs = layers.procfs(program.gpu)
        command = bubblewrap.command(cell, runtime, program.gpu, procfs, size) + command
    environment = _environment(str(layers.view_of(cell).scratch))
    environment[CONTEXT_VARIABLE] = context.to_json()
    environment |= grants.gpu_environment() if context.gpu else {}
    orders: dict[str, Any] = {
        "source_root": grants.SOURCE_ROOT,
        # Without privilege, bubblewrap maps a single uid, so it must start as the program's own.
        "uid": uid if layers.bubblewrap and not bubblewrap.is_privileged() else None,
        "traced": layers.traced,
        "samples": None,
    }
    passed, offer = [theirs], None
    stock = STOCK_EVALUATIONS.get(program.code)
    wants_samples = stock is not None and stock.sample_sandboxes
    if wants_samples and layers.traced and layers.memory_scratch and layers.seccomp:
        requests, starter = socket.socketpair(type=socket.SOCK_SEQPACKET)
        passed += [requests, starter]
        orders["samples"] = {"requests": starter.fileno(), **_sample_orders(layers, program, uid)}
        at_once = max(1, min(program.threads // 32, program.memory_mib // _SMALLEST_SAMPLE_MIB))
        offer = {"socket": requests.fileno(), "at_once": at_once}
    environment[SAMPLES_VARIABLE] = json.dumps(offer)
    # Made first, so that nothing can fail between the start and the means to kill.
    tripwire = os.pipe()
    with contextlib.ExitStack() as stack:
        leader = subprocess.Popen(
            [sys.executable, "-I", "-S", "-B", _PRELUDE, json.dumps(orders), *command],
            env=environment,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log or subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            pass_fds=[stack.enter_context(each).fileno() for each in passed],
            # A session of its own would get as much processor time as the enclave's.
            process_group=0,
        )
    return Confined(leader, ours, cell, uid, tripwire, layers.memory_scratch)
