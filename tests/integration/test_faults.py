"""Things break. Repeating the command finishes the job, or says exactly what happened."""

import contextlib
import json
import os
import resource
import shutil
import signal
import subprocess

import pytest

from orchestrator import stop
from orchestrator.launchers.simulator import Launched
from orchestrator.party import outage
from orchestrator.party.client import Observer
from orchestrator.protocol.limits import MIB
from tests.peers import SLEEPING_MODEL, Wire, reason_of
from tests.support import TINY, cli, command_line, eventually, refusal

STEPS = ["attest", "upload", "review", "approve"]
OPEN = {"model": {"shown": "open"}, "evaluation": {"shown": "open"}}


def pad_weights(world, mebibytes):
    world.weights = world.folder / "weights"
    shutil.copytree(TINY / "weights", world.weights, dirs_exist_ok=True)
    (world.weights / "padding").write_bytes(os.urandom(mebibytes * MIB))


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """These tests repeat each command themselves. test_outages.py has those that wait."""
    monkeypatch.setenv(outage.VARIABLE, "0")


def test_the_connection_can_be_cut_at_every_step(new_world):
    world = new_world(programs=OPEN).launch()
    with Wire(world.launched.address) as wire:
        parties = [world.party(role, enclave=wire.address) for role in ("evaluator", "owner")]
        for step in [*STEPS, "collect"]:
            for party in parties:
                allowance, cuts = 500, 0
                while True:
                    wire.allowance = allowance = allowance * 1.2
                    if (reason := reason_of(getattr(party, step))) == "ok":
                        break
                    assert reason == "enclave_unreachable"
                    cuts += 1
                assert cuts >= 3
                # A cut may have swallowed an acknowledgement, which a repeat sends again.
                wire.allowance = float("inf")
                getattr(party, step)()
    assert parties[0].collect().metrics == {"accuracy": 0.75}
    assert world.exit_code() == 0


def test_an_upload_resumes_where_it_stopped(world, monkeypatch):
    # With more streams, whatever lies past the first gap is sent again too.
    monkeypatch.setattr("orchestrator.party.uploads._STREAMS", 1)
    pad_weights(world, 48)
    with Wire(world.launch().launched.address) as wire:
        world.party("owner", enclave=wire.address).attest()
        wire.allowance = 36 * MIB
        with refusal("enclave_unreachable"):
            world.party("owner", enclave=wire.address).upload()
        held = sum(map(os.path.getsize, world.vault_files()))
        wire.allowance, before = float("inf"), len(wire.recording)
        world.party("owner", enclave=wire.address).upload()
    assert held > 8 * MIB
    assert len(wire.recording) - before < 49 * MIB - held
    assert world.evaluate().metrics == {"accuracy": 0.75}


def test_a_file_that_changes_during_its_upload_is_named(world):
    class Meddler(Observer):
        def uploading(self, bundle, done, total):
            os.truncate(world.weights / "padding", MIB)

    pad_weights(world, 3)
    world.through("attest")
    with refusal("file_changed", "padding"):
        world.party("owner", observer=Meddler()).upload()
    assert world.evaluate().outcome == "completed"


def test_an_upload_that_the_enclave_cannot_store_can_be_repeated(world):
    pad_weights(world, 3)
    world.through("attest")
    unlimited = resource.prlimit(world.launched.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(world.launched.pid, resource.RLIMIT_FSIZE, (MIB + 100, unlimited[1]))
    with refusal("disk_full", "Repeat `upload`"):
        world.owner.upload()
    resource.prlimit(world.launched.pid, resource.RLIMIT_FSIZE, unlimited)
    assert world.evaluate().metrics == {"accuracy": 0.75}


@pytest.mark.skipif(not shutil.which("bwrap"), reason="a small private disk needs bubblewrap")
def test_a_full_disk_in_the_enclave_still_ends_in_a_receipt(world):
    world.state.mkdir()
    small_disk = ["bwrap", "--dev-bind", "/", "/", "--size", 4 * MIB, "--tmpfs", world.state]
    launch = command_line("blindeval", "launch", "--plan", world.plan_file, "--state", world.state)
    started = json.loads(subprocess.check_output([*map(str, small_disk), *launch, "--json"]))
    world.launched = Launched(started["address"], started["plan_digest"], started["pid"])
    enclave = os.pidfd_open(started["pid"])
    try:
        pad_weights(world, 6)
        with refusal("disk_full", "No space left"):
            world.through("upload")
        world.owner.abort()
        assert [world.verify(each).receipt.outcome for each in world.collect()] == ["aborted"] * 2
    finally:
        world.launched = None
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(enclave, signal.SIGKILL)
        os.close(enclave)


def test_a_full_disk_at_home_loses_nothing_at_any_step(world):
    def files():
        places = [world.folder / "evaluator.workspace", world.folder / "evaluator.key.approvals"]
        return {p: p.read_bytes() for place in places for p in place.rglob("*") if p.is_file()}

    world.launch()
    for step in [*STEPS, "collect"]:
        if step in ("attest", "upload"):
            getattr(world.owner, step)()
        before = files()
        words = command_line("blindeval-evaluator", step, *world.flags("evaluator"))
        no_room = ["sh", "-c", 'ulimit -f 0; exec "$@"', "sh", *words]
        failed = subprocess.run(no_room, capture_output=True, text=True)
        assert (failed.returncode, failed.stderr[:20]) == (1, "Error [system_error]"), failed.stderr
        assert files() == before
        if step == "approve":
            assert world.evaluator.status().next_verb == "approve"
        if step == "collect":
            assert "collect` first" in world.owner.status().waiting_for
        getattr(world.evaluator, step)()
        getattr(world.owner, step)()
    assert world.evaluator.collect().metrics == {"accuracy": 0.75}


@pytest.mark.parametrize("step", STEPS)
def test_sigterm_wipes_and_signs_at_every_step(world, step):
    world.use_programs(model=SLEEPING_MODEL).through(step).signal(signal.SIGTERM)
    eventually(lambda: world.owner.status().phase == "releasing")
    assert world.vault_files() == []
    for result in world.collect():
        receipt = world.verify(result).receipt
        assert (receipt.outcome, receipt.tick is not None) == ("interrupted", step == "approve")
    assert world.exit_code() == 0


def test_sigterm_before_anyone_attests_just_exits(world):
    world.launch().signal(signal.SIGTERM)
    assert world.exit_code() == 0
    assert list(world.state.glob("blindeval-vault-*")) == []


@pytest.mark.parametrize("step", STEPS)
def test_after_sigkill_a_repeat_says_what_happened_or_starts_afresh(world, step):
    world.through(step).signal(signal.SIGKILL)
    world.exit_code()
    lost = cli("blindeval-owner", "run", "--yes", *world.flags("owner"), code=1)
    assert "[enclave_unreachable]" in lost.stderr
    assert stop(world.state, force=True) is False
    assert world.vault_files() == []

    world.launch()
    world.owner, world.evaluator = world.party("owner"), world.party("evaluator")
    if step == "approve":
        with refusal("second_instance", "blindeval plan renew"):
            world.owner.run(lambda review: True)
    else:
        assert world.evaluate().metrics == {"accuracy": 0.75}


def test_a_collected_result_outlives_the_enclave_and_a_failed_copy(world):
    result = world.through("approve").evaluator.collect()
    world.signal(signal.SIGKILL)
    taken = world.write("out/receipt.json", "another run's")
    words = ["blindeval-evaluator", "collect", *world.flags("evaluator"), "--json", "--out"]
    assert "[file_exists]" in cli(*words, taken.parent, code=2).stderr
    assert taken.read_text() == "another run's"
    assert json.loads(cli(*words, world.folder / "copy").stdout)["metrics"] == result.metrics


def test_the_setup_deadline_wipes_and_signs(new_world):
    world = new_world(budgets={"setup_seconds": 4}).launch()
    world.owner.attest()
    eventually(lambda: world.owner.status().phase == "releasing")
    assert world.verify(world.owner.collect()).receipt.outcome == "timed_out"
    assert world.exit_code() == 0
