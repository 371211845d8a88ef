"""No plain copy of a secret stays on the disk, whichever processes are killed."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from enclave.sandbox.bootstrap import grants
from orchestrator.storage.temporary import temporary_folder
from tests.conformance import become
from tests.conformance.bait import processes_named
from tests.conformance.checks import new_marker
from tests.conformance.machines import Machine
from tests.support import command_line, enclave_changed_by, eventually

WAITING_MODEL = """
    import ctypes, time

    def load(weights_dir):
        ctypes.CDLL(None).prctl(15, (weights_dir / "model.json").read_bytes(), 0, 0, 0)
        time.sleep(100)
"""
# Runs the owner's command, with one statement at the start of its rehearsal's process.
CHANGED_REHEARSAL = """
import runpy, sys
from orchestrator.party import rehearsal
start = "from enclave.dev import leftovers, rehearsal; " + sys.argv.pop(1) + "; rehearsal.main()"
rehearsal.python_module = lambda name: [sys.executable, "-P", "-c", start]
runpy.run_module("owner_client", run_name="__main__")
"""
NO_NAMESPACES = "leftovers.keep_in_memory = lambda vault: False"
COPIES_TO_DISK = f"{NO_NAMESPACES}; rehearsal._MOST_LINKS = 0"


def family(pid):
    children = []
    for thread in Path(f"/proc/{pid}/task").glob("*"):
        with contextlib.suppress(OSError):
            children += (thread / "children").read_text().split()
    return [pid, *(each for child in children for each in family(int(child)))]


def kill_at_once(pids):
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)


def copies(folder, secret):
    found = []
    for path in (Path(top, name) for top, _, names in os.walk(folder) for name in names):
        with contextlib.suppress(OSError):
            if path.is_file() and not path.is_symlink() and secret.encode() in path.read_bytes():
                found.append(path)
    return found


@contextlib.contextmanager
def rehearsing(world, change="pass", user="root"):
    """Yields the secret and the processes, from the command down, once the model has loaded."""
    secret = new_marker()
    world.weights = world.write("weights/model.json", secret).parent
    flags = world.use_programs(model=WAITING_MODEL).flags("owner")
    command = [sys.executable, "-P", "-c", CHANGED_REHEARSAL, change, "rehearse", *flags]
    if user != "root":
        machine = Machine(user)
        machine._skip_if_unavailable()
        if not grants.is_privileged():
            pytest.skip("this is the machine that the other cases run on")
        for path in world.folder.rglob("*"):
            os.chown(path, machine.uid, machine.uid)
        command = [sys.executable, become.__file__, str(machine.uid), world.folder, *command]
    with subprocess.Popen(command, env=os.environ | {"HOME": str(world.folder)}) as process:
        try:
            eventually(lambda: processes_named(secret) or process.poll() is not None)
            assert process.poll() is None
            yield secret, family(process.pid)
        finally:
            kill_at_once(family(process.pid))


@pytest.mark.parametrize(
    ("change", "user"),
    [("pass", "root"), ("pass", "ordinary"), ("pass", "container"), (NO_NAMESPACES, "root")],
    ids=["root", "ordinary", "container", "no namespaces"],
)
def test_a_rehearsal_puts_no_copy_of_the_weights_on_the_disk(world, change, user):
    with rehearsing(world, change, user) as (secret, processes):
        held = Path(f"/proc/{processes[1]}/root{world.folder}/owner.workspace")
        assert len(copies(held, secret)) == (change == "pass")
        kill_at_once(processes)
    assert copies(world.folder, secret) == [world.weights / "model.json"]


def test_a_copy_would_survive_the_death_of_all_until_the_next_rehearsal(world):
    workspace = world.folder / "owner.workspace"
    with rehearsing(world, COPIES_TO_DISK) as (secret, processes):
        kill_at_once(processes)
    assert len(copies(workspace, secret)) == 1
    world.use_programs(model="def load(weights_dir): raise ValueError")
    subprocess.run(command_line("blindeval-owner", "rehearse", *world.flags("owner")))
    assert list(workspace.glob("blindeval-vault-*")) == []


@pytest.mark.parametrize("victim", [0, 1], ids=["the command", "the rehearsal"])
def test_what_a_rehearsal_had_to_copy_goes_when_one_process_is_killed(world, victim):
    workspace = world.folder / "owner.workspace"
    with rehearsing(world, COPIES_TO_DISK) as (secret, processes):
        assert copies(workspace, secret)
        os.kill(processes[victim], signal.SIGKILL)
        eventually(lambda: not list(workspace.glob("blindeval-vault-*")))
        eventually(lambda: not processes_named(secret))


@pytest.mark.parametrize("is_guarded", [True, False])
def test_a_killed_simulators_vault_is_wiped_without_a_command(world, is_guarded):
    unguarded = "from enclave.dev import leftovers; leftovers.guard = lambda vault: None"
    with enclave_changed_by("" if is_guarded else unguarded):
        world.launch().through("upload").signal(signal.SIGKILL)
    world.exit_code()
    if is_guarded:
        eventually(lambda: not list(world.state.glob("blindeval-vault-*")))
    assert bool(world.vault_files()) is not is_guarded


HOLDS_A_FOLDER = """
from orchestrator.storage.temporary import temporary_folder
with temporary_folder() as folder:
    (folder / "secret").touch()
    print(folder, flush=True)
    input()
"""


@pytest.mark.parametrize("with_janitor", [False, True])
def test_a_temporary_folder_goes_with_its_process_or_at_the_next(
    with_janitor, tmp_path, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLDS_A_FOLDER], **pipes) as holder:
        folder = Path(holder.stdout.readline().strip())
        with temporary_folder():
            assert (folder / "secret").exists()
        kill_at_once(family(holder.pid) if with_janitor else [holder.pid])
    if with_janitor:
        assert (folder / "secret").exists()
        with temporary_folder():
            pass
    eventually(lambda: not list(tmp_path.iterdir()))
