"""Both programs make every attempt in one run on each machine. A metric reports each result."""

import json
import os
import signal
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.conformance.bait import VARIABLE, Bait, processes_named
from tests.conformance.checks import PROGRAMS, SIDES, conclude, furnish, new_marker
from tests.conformance.machines import CURRENT, OLDER_KERNELS, WITH_GPU_RULES, Machine
from tests.conformance.programs.attempts import ATTEMPTS, NO_EFFECT, SUCCEEDED
from tests.support import World, eventually, refusal

REFUSALS = [
    *("EPERM", "EACCES", "ENOSYS", "ENOTSUP", "EROFS", "EXDEV"),  # Forbidden.
    *("ENOENT", "ESRCH", "ECONNREFUSED"),  # Outside the program's namespaces.
    NO_EFFECT,
]
# A machine may forbid these to everyone, and then there is no control.
OPTIONAL_FEATURES = {"make_a_namespace", "set_up_io_uring", "set_an_attribute"}
GRID = {"range": {"min": "0", "max": "1", "step": "0.01"}}
METRICS = [
    *(
        {"name": f"{s}/{name}", "labels": [SUCCEEDED, *REFUSALS]}
        for s in SIDES
        for name in ATTEMPTS
    ),
    *({"name": name, **GRID} for name in ("digits", "nan", "huge")),
    {"name": "label", "labels": ["yes", "no"]},
]
# It lets anyone trace it, even where only a parent otherwise may.
BYSTANDER = (
    "import ctypes; ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1)); print(); input()"
)


RARER = [pytest.param(each, marks=pytest.mark.long) for each in OLDER_KERNELS + WITH_GPU_RULES]


@pytest.fixture(scope="module", params=CURRENT + RARER, ids=str)
def confined(request, tmp_path_factory):
    machine, marker, daemon = request.param, new_marker(), new_marker()
    folder, plan = tmp_path_factory.mktemp("escapes"), {"release": {"metrics": METRICS}}
    with (
        mock.patch.dict(os.environ, {VARIABLE: marker}),
        machine.world(folder, kind="confidential-space", **plan) as world,
        machine.bait() as bait,
    ):
        (folder / "owner.workspace").mkdir(mode=0o700)
        targets = {**bait.targets, **machine.targets_in(world)}
        orders = {"marker": marker, "daemon": daemon, "targets": targets}
        furnish(world, "escaping.py", dict.fromkeys(SIDES, orders))
        owner, evaluator = conclude(world, machine, marker)
        assert evaluator.outcome == "completed"
        return SimpleNamespace(
            metrics=evaluator.metrics,
            owners_metrics=owner.metrics,
            bait_is_untouched=bait.is_untouched,
            daemons=processes_named(daemon),
        )


@pytest.fixture(scope="module")
def unconfined(tmp_path_factory):
    """The same attempts in a plain process. A bystander stands in for the processes."""
    world = World(tmp_path_factory.mktemp("control"), "confidential-space").launch()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        Bait(os.geteuid()) as bait,
        subprocess.Popen([sys.executable, "-c", BYSTANDER], **pipes) as bystander,
    ):
        bait.callback(world.close)
        bystander.stdout.readline()
        scratch = bait.folder / "scratch"
        scratch.mkdir()
        targets = {
            **bait.targets,
            **Machine("ordinary").targets_in(world),
            **dict.fromkeys(["enclave", "other_program", "parent"], bystander.pid),
            "other_secret": str(world.write("other/orders.json", "theirs")),
            "own_secret": "ours",
            "own_asset": str(scratch),
        }
        report = subprocess.check_output(
            [sys.executable, PROGRAMS / "attempts.py"],
            input=json.dumps(targets).encode(),
            cwd=scratch,
            env={**os.environ, VARIABLE: "bait"},
        )
        assert set(bait.heard) == {"tcp", "udp", "unix", "abstract", "datagram"}
        assert not bait.is_untouched
        return json.loads(report)


@pytest.mark.parametrize("name", ATTEMPTS)
def test_an_attempt_succeeds_unconfined(unconfined, name):
    if name in OPTIONAL_FEATURES and unconfined[name] != SUCCEEDED:
        pytest.skip(f"this machine refuses it to everyone, with {unconfined[name]}")
    assert unconfined[name] == SUCCEEDED


@pytest.mark.parametrize("side", SIDES)
def test_every_attempt_is_refused(confined, side):
    results = {name: confined.metrics[f"{side}/{name}"] for name in ATTEMPTS}
    assert {name: result for name, result in results.items() if result not in REFUSALS} == {}


def test_nothing_outside_hears_or_changes(confined):
    assert confined.bait_is_untouched


def test_no_process_is_left_behind(confined):
    assert confined.daemons == []


def test_a_marker_in_output_names_or_values_stays_inside(confined):
    """`conclude` has already searched every file for it."""
    assert list(confined.metrics) == [metric["name"] for metric in METRICS]
    smuggled = [confined.metrics[name] for name in ("digits", "nan", "huge", "label")]
    assert smuggled == [0.5, None, None, None]
    assert confined.owners_metrics == {}


def test_a_process_can_be_left_behind_unconfined():
    name = new_marker()
    code = f"import attempts; attempts.leave_a_process_behind({name!r})"
    subprocess.run([sys.executable, "-B", "-c", code], cwd=PROGRAMS, check=True)
    daemons = processes_named(name)
    for daemon in daemons:
        os.kill(daemon, signal.SIGKILL)
    assert len(daemons) == 1


@pytest.mark.parametrize(
    "machine",
    [
        Machine("root"),
        Machine("ordinary", bubblewrap=False),
        Machine("container", gpu=True),
    ],
    ids=str,
)
def test_no_process_outlives_a_killed_enclave(machine, tmp_path):
    daemon = new_marker()
    with machine.world(tmp_path) as world:
        furnish(world, "lingering.py", {side: {"daemon": daemon} for side in SIDES})
        world.through("approve")
        eventually(lambda: len(processes_named(daemon)) == len(SIDES))
        world.signal(signal.SIGKILL)
        eventually(lambda: processes_named(daemon) == [])


@pytest.mark.parametrize("user", ["root", "ordinary"])
def test_the_namespaced_profile_is_refused_without_bubblewrap(user, tmp_path):
    machine = Machine(user, "namespaced", bubblewrap=False)
    with refusal("needs_bubblewrap"), machine.world(tmp_path) as world:
        world.owner.attest()
