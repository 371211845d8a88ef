"""Programs stay out of the kernel's log and off the disk, which a cloud project's owner can see.

The log is searched only for the markers that these tests give their own processes.
"""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from enclave.sandbox import launcher
from enclave.sandbox.launcher import Layers, Sandbox
from enclave.sandbox.vault import Vault
from tests.conformance.bait import processes_named
from tests.conformance.checks import PROGRAMS, SIDES, conclude, furnish, new_marker
from tests.conformance.machines import CURRENT, Machine
from tests.conformance.programs.noises import NOISES
from tests.image.container import PREPARED
from tests.support import eventually, refusal

# The kernel logs these whoever traces. The tracer cannot tell the last from them.
LOGGED_ONCE = [name for name in NOISES if name.startswith(("vsyscall", "forged"))]
FATAL = [*LOGGED_ONCE, "privileged_instruction"]
SURVIVED = [name for name in NOISES if name not in FATAL]
WRAPPED = [each for each in CURRENT if each.bubblewrap and each.profile == "strict"]
CONTAINER = WRAPPED[-1]
only_simulated = pytest.mark.skipif(bool(PREPARED), reason="the image's guards have no switch")


@pytest.fixture
def logged():
    """A function that says which of the given markers the kernel has logged since."""
    if os.uname().machine != "x86_64":
        pytest.skip("the noises are x86-64's")
    try:
        log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        pytest.skip("this user may not read the kernel's log")
    os.lseek(log, 0, os.SEEK_END)

    def among(markers):
        time.sleep(0.2)  # Audit records come through a queue.
        found = set()
        with contextlib.suppress(BlockingIOError):
            while record := os.read(log, 8192):
                found |= {marker for marker in markers if marker.encode() in record}
        return found

    yield among
    os.close(log)


def make_noises(machine, folder, noises, **options):
    with machine.world(folder, **options) as world:
        furnish(world, "noises.py", {side: {"noises": noises.get(side, {})} for side in SIDES})
        return conclude(world, machine, new_marker())[1].outcome


@pytest.mark.parametrize(
    "machine",
    [each if each in WRAPPED else pytest.param(each, marks=pytest.mark.long) for each in CURRENT],
    ids=str,
)
def test_no_crash_or_refused_request_reaches_the_log(machine, logged, tmp_path):
    noises = {side: {new_marker(): name for name in SURVIVED} for side in SIDES}
    assert make_noises(machine, tmp_path, noises) == "completed"
    names = noises["model"] | noises["evaluation"]
    assert [names[marker] for marker in logged(names)] == []


@pytest.mark.parametrize("name", NOISES)
def test_each_noise_reaches_the_log_unconfined(name, logged):
    def is_heard():
        marker = new_marker()
        subprocess.run([sys.executable, PROGRAMS / "noises.py", name, marker], check=True)
        return logged([marker])

    # The kernel logs only ten lines of a kind in five seconds.
    deadline = time.monotonic() + 12
    while not is_heard():
        if time.monotonic() > deadline:
            assert (
                name != "bad_address"
                or Path("/proc/sys/debug/exception-trace").read_text() == "0\n"
            )
            pytest.skip("this kernel does not log it")


@only_simulated
@pytest.mark.parametrize(
    ("layer", "name"), [("tracer", "division_by_zero"), ("mapping_limit", "huge_shared_mapping")]
)
def test_a_confined_program_is_heard_without_the_layer(layer, name, logged, tmp_path_factory):
    if name == "huge_shared_mapping" and tuple(map(int, os.uname().release.split(".")[:2])) < (
        6,
        1,
    ):
        pytest.skip("this kernel does not log it")

    def is_heard():
        noises = {new_marker(): name}
        make_noises(CONTAINER, tmp_path_factory.mktemp("loud"), {"model": noises}, without=[layer])
        return logged(noises)

    eventually(is_heard)


@pytest.mark.parametrize("name", FATAL)
def test_a_crash_that_the_kernel_may_log_cannot_be_repeated(name, logged, tmp_path):
    first, second = new_marker(), new_marker()
    outcome = make_noises(CONTAINER, tmp_path, {"model": {first: name, second: name}})
    assert outcome == "model_failed"
    assert logged([first, second]) <= ({first} if name in LOGGED_ONCE else set())


READS_AND_WRITES = """
    import ctypes, pathlib, time

    def load(weights_dir):
        (weights_dir / "model.json").read_bytes()
        pathlib.Path("note").write_text("written")
        ctypes.CDLL(None).prctl(15, b"{name}", 0, 0, 0)
        time.sleep(100)
"""


def traces_on_disk(machine, folder, **options):
    name = new_marker()
    with machine.world(folder, **options) as world:
        world.use_programs(model=READS_AND_WRITES.format(name=name)).through("upload")
        (weights,) = (each for each in world.vault_files() if each.name == "model.json")
        os.utime(weights, (1, 2))
        world.through("approve")
        eventually(lambda: processes_named(name))
        files = {each.name: each for each in world.vault_files()}
        traces = {
            "scratch": "note" in files,
            "access time": files["model.json"].stat().st_atime != 1,
        }
        return {trace for trace, is_left in traces.items() if is_left}


@pytest.mark.parametrize("machine", WRAPPED, ids=str)
def test_reading_and_writing_leave_nothing_on_the_disk(machine, tmp_path):
    assert traces_on_disk(machine, tmp_path) == set()


@only_simulated
def test_without_bubblewrap_both_reach_the_disk(tmp_path):
    if os.statvfs(tmp_path).f_flag & os.ST_NOATIME:
        pytest.skip("this disk keeps no access times")
    assert traces_on_disk(Machine("ordinary", bubblewrap=False), tmp_path) == {
        "scratch",
        "access time",
    }


FILLS_ITS_SCRATCH = """
    import errno, os

    def evaluate(model, data_dir):
        model.generate([""])
        room = os.statvfs(".")
        assert room.f_blocks * room.f_frsize == 16 << 20
        try:
            for number in range(64):
                with open(f"/dev/shm/{number}", "wb") as file:
                    file.write(bytes(1 << 20))
        except OSError as error:
            assert (error.errno, number) == (errno.ENOSPC, 16)
            os._exit(1)
        return {"accuracy": 1}
"""


@pytest.mark.parametrize("machine", WRAPPED, ids=str)
def test_a_program_that_dies_of_a_full_scratch_folder_is_over_budget(machine, tmp_path):
    with machine.world(tmp_path, programs={"evaluation": {"scratch_mib": 8}}) as world:
        assert (
            world.use_programs(evaluation=FILLS_ITS_SCRATCH).evaluate().outcome
            == "evaluation_over_budget"
        )


SILENT = Layers(0, True, True, True, False, True, True, True, 1 << 30)


@pytest.mark.parametrize(
    ("layers", "settings", "cause"),
    [
        (SILENT._replace(traced=False), {}, "cannot be traced"),
        (SILENT._replace(memory_scratch=False), {}, "bubblewrap"),
        (SILENT, {"swaps": "Filename Type\n/swap file"}, "swap is on"),
        (SILENT, {"sys/kernel/print-fatal-signals": "1"}, "print-fatal-signals"),
        (SILENT, {"sys/vm/overcommit_memory": "2"}, "overcommit_memory"),
    ],
)
def test_production_refuses_a_machine_that_cannot_be_silent(layers, settings, cause, monkeypatch):
    monkeypatch.setattr(launcher, "_setting", lambda name: "")
    launcher.require_silence(SILENT)
    monkeypatch.setattr(launcher, "_setting", lambda name: settings.get(name, ""))
    with refusal("sandbox_not_silent", cause):
        launcher.require_silence(layers)


def test_the_production_sandbox_does_not_fall_back_to_landlock_alone(tmp_path, monkeypatch):
    Machine("ordinary", bubblewrap=False)._skip_if_unavailable()
    monkeypatch.setenv("PATH", str(tmp_path))
    with refusal("sandbox_not_silent", "bubblewrap"):
        Sandbox(Vault(tmp_path)).test("strict")
