import pytest

from tests.support import refusal

EVERY_LAYER = ["landlock", "seccomp", "bubblewrap", "uid"]


@pytest.mark.parametrize(
    ("without", "escape"),
    [
        (["landlock", "bubblewrap", "uid"], "read_file"),
        (["seccomp", "bubblewrap", "uid"], "change_mode"),
        (["seccomp"], "leave_process_group"),
    ],
)
def test_a_sandbox_that_does_not_hold_stops_the_launch(world, without, escape):
    with refusal("sandbox_failed", escape):
        world.launch(without=without)


def test_a_weak_sandbox_runs_only_when_allowed_and_the_receipt_says_so(world):
    result = world.launch(without=EVERY_LAYER, allow_weak_sandbox=True).evaluate()
    receipt = world.verify(result).receipt
    assert {"read_file", "write_file", "tcp", "unix_socket"} <= set(receipt.confinement[0].escapes)


def test_allowing_a_weak_sandbox_does_not_waive_bubblewrap_for_namespaced(new_world):
    world = new_world(programs={"model": {"sandbox": "namespaced"}})
    with refusal("needs_bubblewrap"):
        world.launch(without=["bubblewrap"], allow_weak_sandbox=True).owner.attest()
