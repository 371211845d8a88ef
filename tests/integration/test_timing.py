"""What keeps a program's load from the front. `benchmarks.timing` measures what gets through."""

import os
import signal
from pathlib import Path

import pytest
from h2 import events

from benchmarks.stage import descendants, supervised
from benchmarks.timing.probes import Prober
from enclave.run.supervisor import spare_core
from orchestrator.protocol import limits, rpc
from orchestrator.protocol.generated import enclave_pb2 as pb
from tests.conformance.machines import Machine
from tests.integration.test_alerts import alert
from tests.peers import SLEEPING_MODEL
from tests.support import eventually

CLIMBING_MODEL = """
    import contextlib, os, threading, time

    def load(weights_dir):
        for climb in (
            lambda: os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0)),
            lambda: os.sched_setaffinity(0, range(os.cpu_count())),
            os.setsid,
        ):
            with contextlib.suppress(OSError):
                climb()
        for _ in range(40):
            threading.Thread(target=time.sleep, args=[600]).start()
        time.sleep(600)
"""


def threads_of(pid):
    try:
        return os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []


def is_dead(pid):
    try:
        return "State:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True


def climbed(world):
    """The supervisor and then both programs' processes, once the model has tried to climb."""
    world.use_programs(model=CLIMBING_MODEL).through("approve")
    front = world.launched.pid
    eventually(lambda: any(len(threads_of(each)) > 40 for each in descendants(front)))
    return supervised(front)


@pytest.mark.parametrize("user", ["root", "container", "ordinary"])
def test_the_front_outranks_the_supervisor_and_both_programs(user, tmp_path):
    with Machine(user).world(tmp_path) as world:
        others, front = climbed(world), world.launched.pid
        assert {os.sched_getscheduler(each) for each in others} == {os.SCHED_IDLE}
        assert os.sched_getscheduler(front) == os.SCHED_OTHER
        # One scheduler group for them all, and not the front's.
        assert {os.getsid(each) for each in others} == {others[0]}
        world.owner.abort()
        assert [each.outcome for each in world.collect()] == ["aborted"] * 2


def test_without_the_guard_they_are_its_equals(world):
    others = climbed(world.launch(without=["rank"]))
    assert {os.sched_getscheduler(each) for each in others} == {os.SCHED_OTHER}
    assert os.sched_getaffinity(others[-1]) >= os.sched_getaffinity(world.launched.pid)


@pytest.mark.parametrize(
    ("count", "siblings", "spared"), [(2, 1, 0), (8, 1, 1), (8, 2, 0), (16, 2, 2)]
)
def test_a_whole_core_is_spared_only_where_that_costs_an_eighth(
    count, siblings, spared, monkeypatch
):
    core = {count - 1, count // 2 - 1} if siblings == 2 else {count - 1}
    monkeypatch.setattr(Path, "exists", lambda _: True)
    monkeypatch.setattr(Path, "read_text", lambda _: f"0,{sum(1 << each for each in core):08x}\n")
    assert spare_core(set(range(count))) == (core if spared else set())


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is no core to spare")
def test_no_program_can_run_on_the_fronts_processor(world):
    """As in production. Left to itself, the simulator shares a small machine's processors."""
    others = climbed(world.launch(without=["sharing"]))
    fronts = os.sched_getaffinity(world.launched.pid)
    assert not any(fronts & os.sched_getaffinity(each) for each in others)


@pytest.mark.parametrize("outcome", ["aborted", "held"])
def test_the_front_answers_and_kills_while_the_supervisor_cannot_run(world, outcome):
    supervisor, *programs = climbed(world)
    os.kill(supervisor, signal.SIGSTOP)
    assert world.owner.status().phase == "running"
    assert not any(map(is_dead, programs))
    world.owner.abort() if outcome == "aborted" else alert(world, "owner")
    eventually(lambda: all(map(is_dead, programs)))
    os.kill(supervisor, signal.SIGCONT)
    assert [each.outcome for each in world.collect()] == [outcome] * 2


@pytest.mark.parametrize("victim", ["front", "supervisor"])
def test_nothing_outlives_the_front_or_the_supervisor(world, victim):
    others = climbed(world)
    os.kill(world.launched.pid if victim == "front" else others[0], signal.SIGKILL)
    assert world.exit_code() != 0
    eventually(lambda: all(map(is_dead, others)))
    assert victim == "front" or world.vault_files() == []


@pytest.mark.parametrize(("without", "answered"), [([], True), (["pacing"], False)])
def test_a_caller_cannot_race_the_front_against_a_deadline(world, without, answered):
    world.use_programs(model=SLEEPING_MODEL).launch(without=without).through("approve")
    with world.owner._link.connect() as connection, Prober(connection, world.plan.digest) as prober:
        waiting = pb.StatusQuery(seen=connection.call("Status", b"", pb.State))
        prober.begin_status("1m", waiting)
        prober.exchange(events.StreamEnded, 0)
        if answered:
            prober.ping()  # Its turn is longer than that deadline.
            world.owner.abort()
        seen = prober.exchange((events.StreamEnded, events.StreamReset), 1)
    assert any(isinstance(each, events.DataReceived) for each in seen) is answered


def test_a_party_cannot_store_up_calls_for_a_tick_to_wake(world):
    world.use_programs(model=SLEEPING_MODEL).through("approve")
    with world.owner._link.connect() as first, world.owner._link.connect() as second:
        seen = pb.StatusQuery(seen=first.call("Status", b"", pb.State))

        def wait(connection):
            stub = connection._channel.unary_unary(f"/{rpc.SERVICE}/Status")
            request = first.sign("Status", seen).SerializeToString()
            return stub.future(request, metadata=first._headers)

        calls = [wait(first) for _ in range(limits.STATUS_WAITS)] + [wait(second)]
        eventually(lambda: any(call.done() for call in calls))
        assert sum(call.done() for call in calls) == 1
