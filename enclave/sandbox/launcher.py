"""Chooses the strongest layers that work here, tests them, and starts programs inside them."""

import contextlib
import functools
import itertools
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from enclave.sandbox import libc
from enclave.sandbox.process import Confined, Overrun, threads_of_user
from enclave.sandbox.spec import Cell, Job, Layers, Spec, site_folders
from enclave.sandbox.vault import Vault
from orchestrator.protocol import limits
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.exchange import Confinement
from orchestrator.protocol.programs import CONTEXT_VARIABLE
from orchestrator.protocol.slots import OWN_CODE, Profile, Program

_PROBE = "enclave.sandbox.bootstrap.probe"
_PROBE_SECONDS = 60

# No distribution hands out these ids, and they exist in a container that maps only 65,536.
_free_uids = secrets.SystemRandom().sample(range(60_578, 61_184), k=600)


class Sandbox:
    """It has no switch. `enclave.dev` holds what the simulator and a rehearsal may waive."""

    also_readable: Sequence[str] = ()
    _confined = Confined

    def __init__(self, vault: Vault) -> None:
        self.vault = vault
        self._tested: dict[Profile, tuple[Layers, Confinement]] = {}

    def layers(self, profile: Profile) -> Layers:
        return self._tested[profile][0]

    def test(self, profile: Profile) -> Confinement:
        if profile not in self._tested:
            self._tested[profile] = self._choose(profile)
        layers, confinement = self._tested[profile]
        self._judge(layers, confinement)
        return confinement

    def start(
        self,
        program: Program,
        cell: Cell,
        job: Job,
        context: Mapping[str, Any] | None = None,
        log: IO[bytes] | None = None,
        neighbour_threads: int = 0,
        layers: Layers | None = None,
    ) -> Confined:
        """The program dies with the calling thread, so call this from the one that watches it.

        `neighbour_threads` is the other programs' budget: under one uid, the kernel counts all.
        Only the self-test gives `layers`. Any other job gets those that have been tested.
        """
        layers = layers or self.layers(program.sandbox)
        uid = _give_to_an_unused_uid(cell) if layers.own_uid else None
        if layers.flushed:
            _flush(cell)
        ours, theirs = socket.socketpair()
        spec = Spec(
            layers,
            job,
            cell,
            channel=theirs.fileno(),
            uid=uid,
            **program.model_dump(include={"code", "gpu", "memory_mib", "scratch_mib", "threads"}),
            private_network=layers.bubblewrap and program.sandbox == "namespaced",
            other_threads=0 if uid else threads_of_user(os.getuid()) + 2 * neighbour_threads,
            bubblewrap_path=shutil.which("bwrap") or "",
            python_prefix=sys.prefix,
            site_folders=site_folders(),
            also_readable=self.also_readable,
        )
        # Made first, so that nothing can fail between the start and the means to kill.
        tripwire = os.pipe()
        with theirs:
            leader = subprocess.Popen(
                spec.command("prelude", "-S"),
                env={"LANG": "C.UTF-8", CONTEXT_VARIABLE: json.dumps(context or {})},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log or subprocess.DEVNULL,
                stderr=subprocess.STDOUT,
                pass_fds=[spec.channel],
                # A session of its own would get as much processor time as the enclave's.
                process_group=0,
            )
        return self._confined(spec, leader, ours, tripwire)

    def _judge(self, layers: Layers, confinement: Confinement) -> None:
        require_no_escape(confinement)
        require_silence(layers)

    def _choose(self, profile: Profile) -> tuple[Layers, Confinement]:
        for layers in self._candidates(profile):
            escapes = self._probe(profile, layers)
            if escapes is not None:
                return layers, Confinement(
                    profile=profile,
                    landlock_abi=layers.landlock_abi,
                    seccomp=layers.seccomp,
                    bubblewrap=layers.bubblewrap,
                    own_uid=layers.own_uid,
                    escapes=escapes,
                )
        if profile == "namespaced":
            raise Refused(
                "needs_bubblewrap",
                "the namespaced sandbox needs bubblewrap, which is missing or cannot start here",
                "Install bubblewrap and allow user namespaces, or use the strict profile.",
            )
        raise Refused(
            "sandbox_unavailable",
            "no program can start in the strict sandbox on this machine",
            "Install Python where other users may read it.",
        )

    def _candidates(self, profile: Profile) -> Iterator[Layers]:
        uids = (True, False) if os.geteuid() == 0 else (False,)
        for traced, own_uid in itertools.product((True, False), uids):
            bare = Layers(
                landlock_abi=libc.landlock_abi(),
                seccomp=os.uname().machine in libc.MACHINES,
                own_uid=own_uid,
                bubblewrap=False,
                own_procfs=False,
                traced=traced,
                memory_scratch=False,
                flushed=True,
                mapping_bytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
            )
            if shutil.which("bwrap"):
                wrapped = bare._replace(bubblewrap=True, memory_scratch=_can_bound_memory())
                # A container that masks parts of /proc cannot mount a new one.
                yield from (wrapped._replace(own_procfs=True), wrapped)
            if profile == "strict":
                yield bare

    def _probe(self, profile: Profile, layers: Layers) -> tuple[str, ...] | None:
        """What a probe got through to, or None if it could not run in these layers."""
        program, vault = Program(code=OWN_CODE, shown="open", sandbox=profile), self.vault
        with vault.temporary_cell() as cell, vault.temporary_cell() as bait, _bait(bait) as port:
            targets = {
                "bait": str(bait.root),
                "port": port,
                # In a new pid namespace, the lowest ids are the probe's own.
                "pid": None if layers.bubblewrap and os.getpid() <= 2 else os.getpid(),
                "spend_warnings": layers.mapping_bytes is not None,
            }
            try:
                with self.start(program, cell, Job(_PROBE, targets), layers=layers) as probe:
                    report = probe.answer(_PROBE_SECONDS, limits.KIB)
            except Overrun:
                # Trying the next layers would let a host pick weaker ones by starving the probe.
                problem = "the sandbox's self-test did not finish"
                raise Refused(
                    "sandbox_unavailable", problem, "Launch on a quieter machine."
                ) from None
            except OSError:
                return None
        return tuple(json.loads(report)) if report else None


def require_no_escape(confinement: Confinement) -> None:
    if confinement.escapes:
        raise Refused(
            "sandbox_failed",
            f"the sandbox does not hold: {confinement.describe()}",
            "Use a kernel with Landlock and seccomp, or install bubblewrap.",
        )


def require_silence(layers: Layers) -> None:
    """The owner of a cloud project reads the kernel's log, and sees which disk blocks change."""
    faults = {
        "programs cannot be traced": not layers.traced,
        "system calls cannot be filtered": not layers.seccomp,
        "bubblewrap 0.7 or later cannot start": not layers.memory_scratch,
        "swap is on": len(_setting("swaps").splitlines()) > 1,
        "kernel.print-fatal-signals is on": _setting("sys/kernel/print-fatal-signals") == "1",
        "vm.overcommit_memory is 2": _setting("sys/vm/overcommit_memory") == "2",
    }
    if found := [fault for fault, is_present in faults.items() if is_present]:
        raise Refused(
            "sandbox_not_silent",
            f"programs could reach this machine's log or disk: {', '.join(found)}",
            "Correct that, or use another machine. It must allow ptrace and user namespaces.",
        )


def _setting(name: str) -> str:
    path = Path("/proc", name)
    return path.read_text().strip() if path.exists() else ""


@functools.cache
def _can_bound_memory() -> bool:
    """Version 0.7 of bubblewrap added --size."""
    return b"--size" in subprocess.run(["bwrap", "--help"], capture_output=True).stdout


@contextlib.contextmanager
def _bait(cell: Cell) -> Iterator[int]:
    """Make a file and listeners that anyone may use, so that only the sandbox can stop a probe."""
    folder = cell.root
    (folder / "file").touch()
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, handle := os.open(folder, os.O_PATH))
        local = stack.enter_context(socket.socket(socket.AF_UNIX))
        # By handle, since a socket's path is limited to about a hundred bytes.
        local.bind(f"/proc/self/fd/{handle}/socket")
        local.listen()
        for path in (folder, folder / "file", folder / "socket"):
            path.chmod(0o777)
        yield stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]


def _give_to_an_unused_uid(cell: Cell) -> int:
    # Another simulator on this machine may have drawn the same one.
    while threads_of_user(uid := _free_uids.pop()):
        pass
    for folder, _, files in os.walk(cell.root):
        for path in (folder, *(os.path.join(folder, name) for name in files)):
            os.chown(path, uid, uid, follow_symlinks=False)
    return uid


def _flush(cell: Cell) -> None:
    """Reading a file can force its unwritten blocks to the disk, so leave none."""
    handle = os.open(cell.root, os.O_RDONLY)
    try:
        libc.call("syncfs", handle)
    finally:
        os.close(handle)
