"""Chooses the strongest layers that work on this machine, and tests that they hold."""

import contextlib
import itertools
import json
import os
import socket
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from enclave.sandbox import bubblewrap, landlock, launcher, syscalls
from enclave.sandbox.launcher import Job, Layers
from enclave.sandbox.silence import require_silence
from enclave.sandbox.vault import Vault, wipe_folder
from orchestrator.confined.program import ProgramContext
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.exchange import Confinement
from orchestrator.protocol.plan import OWN_CODE, Program
from orchestrator.protocol.slots import Profile

_PROBE_SECONDS = 60


class Sandbox:
    """It has no switch. `enclave.dev` holds what the simulator and a rehearsal may waive."""

    also_readable: Sequence[str] = ()

    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._tested: dict[Profile, tuple[Layers, Confinement]] = {}

    def layers(self, profile: Profile) -> Layers:
        return self._tested[profile][0]

    def test(self, profile: Profile) -> Confinement:
        if profile not in self._tested:
            self._tested[profile] = self._choose(profile)
        layers, confinement = self._tested[profile]
        self._require_no_escape(confinement)
        self._require_silence(layers)
        return confinement

    def _require_silence(self, layers: Layers) -> None:
        require_silence(layers)

    def _require_no_escape(self, confinement: Confinement) -> None:
        if confinement.escapes:
            raise Refused(
                "sandbox_failed",
                f"the sandbox does not hold: {confinement.describe()}",
                "Use a kernel with Landlock and seccomp, or install bubblewrap.",
            )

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
        abi, seccomp = landlock.available_abi(), os.uname().machine in syscalls.MACHINES
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        uids = (True, False) if os.geteuid() == 0 else (False,)
        for traced, own_uid in itertools.product((True, False), uids):
            bare = Layers(
                abi,
                seccomp,
                own_uid,
                bubblewrap=False,
                own_procfs=False,
                traced=traced,
                memory_scratch=False,
                flushed=True,
                mapping_bytes=memory,
            )
            if bubblewrap.executable():
                wrapped = replace(
                    bare, bubblewrap=True, memory_scratch=bubblewrap.can_bound_memory()
                )
                # A container that masks parts of /proc cannot mount a new one.
                yield from (replace(wrapped, own_procfs=True), wrapped)
            if profile == "strict":
                yield bare

    def _probe(self, profile: Profile, layers: Layers) -> tuple[str, ...] | None:
        """What a probe got through to, or None if it could not run in these layers."""
        cell, bait = self._vault.new_cell(), self._vault.new_folder()
        with contextlib.ExitStack() as stack:
            stack.callback(wipe_folder, cell.root)
            stack.callback(wipe_folder, bait)
            targets = {
                "bait": str(bait),
                "port": _set_bait(bait, stack),
                # In a new pid namespace, the lowest ids are the probe's own.
                "pid": None if layers.bubblewrap and os.getpid() <= 2 else os.getpid(),
                "spend_warnings": layers.mapping_bytes is not None,
            }
            try:
                probe = launcher.start(
                    layers,
                    Program(code=OWN_CODE, shown="open", sandbox=profile),
                    ProgramContext(),
                    cell,
                    Job("enclave.sandbox.probe", targets),
                    self.also_readable,
                )
                stack.enter_context(probe.channel).settimeout(_PROBE_SECONDS)
                stack.callback(probe.kill)
                report = stack.enter_context(probe.channel.makefile("rb")).readline()
            except TimeoutError:
                # Trying the next layers would let a host pick weaker ones by starving the probe.
                problem = "the sandbox's self-test did not finish"
                raise Refused(
                    "sandbox_unavailable", problem, "Launch on a quieter machine."
                ) from None
            except OSError:
                return None
        return tuple(json.loads(report)) if report else None


def _set_bait(folder: Path, stack: contextlib.ExitStack) -> int:
    """Make a file and listeners that anyone may use, so that only the sandbox can stop a probe."""
    (folder / "file").touch()
    handle = os.open(folder, os.O_PATH)
    stack.callback(os.close, handle)
    local = stack.enter_context(socket.socket(socket.AF_UNIX))
    # By handle, since a socket's path is limited to about a hundred bytes.
    local.bind(f"/proc/self/fd/{handle}/socket")
    local.listen()
    for path in (folder, folder / "file", folder / "socket"):
        path.chmod(0o777)
    port: int = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    return port
