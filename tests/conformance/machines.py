"""The ways in which the suite starts an enclave. No other file here knows how that is done."""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

from enclave.sandbox import libc
from enclave.sandbox.bootstrap import grants
from orchestrator.launchers import simulator
from tests.conformance.bait import Bait
from tests.image import container, vm
from tests.support import World, merged

# Outside the ranges that distributions and the sandbox hand out.
_ORDINARY_UID = 61_200 + os.getpid() % 300

_SIMULATOR = """
import runpy
from enclave.sandbox import libc
abi = min(libc.landlock_abi(), {abi})
libc.landlock_abi = lambda: abi
runpy.run_module("enclave.dev.simulator", run_name="__main__")
"""


@dataclass(frozen=True)
class Machine:
    user: str  # "root", "container" (root without CAP_SYS_ADMIN) or "ordinary"
    profile: str = "strict"
    bubblewrap: bool = True
    landlock_abi: int = 99
    gpu: bool = False  # The model program gets the GPU's rules, whether or not there is one.

    def __str__(self):
        words = [self.user, self.profile, "bwrap" if self.bubblewrap else "bare"]
        words += ["gpu"] * self.gpu
        return "-".join(words + [f"abi{self.landlock_abi}"] * (self.landlock_abi != 99))

    @property
    def uid(self):
        return _ORDINARY_UID if self.user == "ordinary" and os.geteuid() == 0 else os.geteuid()

    @contextlib.contextmanager
    def world(self, folder, without=(), **plan_changes):
        """A launched `World` whose two programs use this machine's profile."""
        self._skip_if_unavailable()
        world = World(folder, **self._plan(plan_changes))
        command = [sys.executable, "-P", "-c", _SIMULATOR.format(abi=self.landlock_abi)]
        if self._must_become_another_user:
            become = [sys.executable, "-IS", str(Path(__file__).with_name("become.py"))]
            command = [*become, str(self.uid), str(folder), *command]
        with contextlib.closing(world):
            with mock.patch.object(simulator, "python_module", lambda _: command):
                world.launch(without=[*without, *["bubblewrap"] * (not self.bubblewrap)])
            yield world

    def bait(self):
        return Bait(self.uid)

    def targets_in(self, world):
        """What a program would like to reach, by the names that the enclave knows."""
        (vault,) = world.state.glob("blindeval-vault-*")
        return {
            "enclave": world.launched.pid,
            "launcher": str(world.state / "launcher.sock"),
            "vault": str(vault),
            "workspace_file": str(world.write("owner.workspace/notes", "bait")),
        }

    def as_the_enclave_sees(self, world, pid, path):
        return pid, str(path)

    def require_in_force(self, receipt):
        """A test must not pass because the enclave fell back to other layers."""
        (confinement,) = receipt.confinement
        assert (confinement.profile, confinement.escapes) == (self.profile, ())
        assert (confinement.bubblewrap, confinement.seccomp) == (self.bubblewrap, True)
        assert confinement.own_uid == (self.user != "ordinary")
        assert confinement.landlock_abi == min(self.landlock_abi, libc.landlock_abi())

    def _plan(self, changes):
        programs = {side: {"sandbox": self.profile} for side in ("model", "evaluation")}
        programs["model"]["gpu"] = self.gpu
        return merged({"programs": programs}, changes)

    @property
    def _must_become_another_user(self):
        return self.user == "container" or self.uid != os.geteuid()

    def _skip_if_unavailable(self):
        if self.user != "ordinary" and os.geteuid() != 0:
            pytest.skip("this half of the suite needs the tests to run as root")
        if self._must_become_another_user and not grants.is_privileged():
            pytest.skip("playing another user needs CAP_SYS_ADMIN, for a private mount namespace")
        if self.bubblewrap and not _bubblewrap_works():
            pytest.skip("bubblewrap is missing, or may not make a user namespace")
        if not self.bubblewrap and not libc.landlock_abi():
            pytest.skip("this kernel has no Landlock")


@dataclass(frozen=True)
class Image(Machine):
    """The built image and its real entry point, under Confidential Space's container settings."""

    user: str = "image"

    @contextlib.contextmanager
    def world(self, folder, kind=None, **plan_changes):
        world = container.ImageWorld(folder, gpu=self.gpu, **self._plan(plan_changes))
        with contextlib.closing(world):
            yield world.launch()

    def bait(self):
        return Bait(self.uid, parent=vm.enter())

    def targets_in(self, world):
        (vault,) = world.state.glob("blindeval-vault-*")
        enclave, vault = self.as_the_enclave_sees(world, world.launched.pid, vault)
        return {
            "enclave": enclave,
            "launcher": f"{container.LAUNCHER_FOLDER}/teeserver.sock",
            "vault": vault,
            "workspace_file": f"{container.LAUNCHER_FOLDER}/{container.CLOUD_CREDENTIAL}",
        }

    def as_the_enclave_sees(self, world, pid, path):
        return container.pid_inside(pid), f"/{path.relative_to(world.container.root)}"


@functools.cache
def _bubblewrap_works():
    command = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"]
    return shutil.which("bwrap") and subprocess.run(command, capture_output=True).returncode == 0


CURRENT = [
    Machine(user, profile, bubblewrap)
    for profile, bubblewrap in [("strict", True), ("strict", False), ("namespaced", True)]
    for user in ("root", "ordinary", "container")
]
WITH_GPU_RULES = [
    Machine("root", gpu=True),
    Machine("container", "namespaced", gpu=True),
    Machine("ordinary", bubblewrap=False, gpu=True),
]
# Each lacks something that a later version has: ABI 3 added truncation, 4 TCP, 5 ioctl and 6
# signals. An ordinary user has no second uid to fall back on.
OLDER_KERNELS = [
    Machine("ordinary", bubblewrap=False, landlock_abi=1),
    Machine("ordinary", bubblewrap=False, landlock_abi=4),
    Machine("root", bubblewrap=False, landlock_abi=2),
    Machine("ordinary", "namespaced", landlock_abi=0),
]
# `make test-image` runs the suite on these instead.
if container.PREPARED:
    CURRENT = [Image(), Image(profile="namespaced")]
    WITH_GPU_RULES = [Image(gpu=True), Image(profile="namespaced", gpu=True)]
    OLDER_KERNELS = []
