"""A party learns why its own program failed, and a failed load costs nothing."""

import json
import shutil
import subprocess

import pytest

from orchestrator import LoadFailed, Refused
from orchestrator.ledger.counts import counts_in_ledger
from orchestrator.ledger.store import Ledger
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.parties import Role
from tests.integration.test_alerts import alert
from tests.support import TINY, cli, command_line, eventually, refusal

long = pytest.mark.long
BROKEN = "print('Loading shard 1')\nimport a_package_that_nobody_has"
ANSWERING = "class load:\n  def __init__(self, _): pass\n  def generate(self, asked): {}"
RELOAD = {"budgets": {"reloads": 1}}


def spent(world, role):
    with Ledger(world.keys[role]) as ledger:
        (count,) = counts_in_ledger(ledger)
    return count.totals


def fail_to_load(world):
    world.use_programs(model=BROKEN).through("approve")
    eventually(lambda: world.evaluator.status().phase == "load_failed")
    return world


@pytest.mark.parametrize(
    ("role", "source", "cause"),
    [
        ("owner", ANSWERING.format("print(asked); raise MemoryError"), "out_of_memory"),
        pytest.param(
            "owner", ANSWERING.format("return [7 for _ in asked]"), "bad_reply", marks=long
        ),
        pytest.param("owner", ANSWERING.format("yield 1 / 0"), "while_answering", marks=long),
        pytest.param("evaluator", "def evaluate(m, d): 1 / 0", "while_evaluating", marks=long),
        ("evaluator", BROKEN, "missing_import"),
    ],
    ids=lambda value: value[:16],
)
def test_the_cause_goes_to_the_programs_own_party_alone(new_world, role, source, cause):
    world = new_world(**RELOAD).use_programs(
        **{"model" if role == "owner" else "evaluation": source}
    )
    world.through("approve")
    eventually(lambda: world.owner.status().phase == "releasing")
    with world.owner._link.connect() as connection, refusal("no_log"):
        connection.call("ReadLog", b"", pb.LoadLog)
    results = dict(zip(Role, world.collect(), strict=True))
    own, (other,) = results.pop(role), results.values()
    assert (own.cause, other.cause, own.log) == (cause, None, None)
    assert own.advice and not other.advice
    assert world.verify(own).receipt.loaded
    assert [spent(world, each)["attempts"] for each in Role] == [1, 1]
    own.view.write_text(own.view.read_text().replace(cause, "threads"))
    with refusal("view_mismatch"):
        world.verify(own)


def test_the_owner_mends_its_model_while_the_evaluator_waits(new_world):
    world = new_world(**RELOAD).use_programs(model=BROKEN).launch()
    run = ["run", "--yes", "--skip-rehearsal"]
    evaluator = command_line("blindeval-evaluator", *run, "--json", *world.flags("evaluator"))
    with subprocess.Popen(evaluator, stdout=subprocess.PIPE) as waiting:
        try:
            said = cli("blindeval-owner", *run, *world.flags("owner"), code=1).stderr
            assert "[model_failed]" in said and "missing_import" in said and "load.log" in said
            with pytest.raises(LoadFailed) as caught:  # The same files are not sent again.
                world.party("owner").run(lambda _: True)
            log = caught.value.log
            assert (caught.value.reloads_left, log.stat().st_mode & 0o77) == (1, 0)
            assert "Loading shard 1" in log.read_text() and "nobody_has" in log.read_text()
            assert waiting.poll() is None
            world.use_programs(model="import another_package_that_nobody_has")
            with refusal("rehearsal_failed"):  # A wrong mend does not use up the one reload.
                world.party("owner").run(lambda _: True)
            world.use_programs(model=(TINY / "model.py").read_text())
            result = world.party("owner").run(lambda _: True)
            assert json.loads(waiting.communicate(timeout=300)[0])["outcome"] == "completed"
        finally:
            waiting.kill()
    assert (result.outcome, result.log) == ("completed", None)
    assert world.verify(result).receipt.counted.attempt.number == 1
    assert [spent(world, role)["attempts"] for role in Role] == [1, 1]


@pytest.mark.parametrize("ids", [False, True])
def test_an_owner_who_lost_its_workspace_can_still_mend_its_model(new_world, ids):
    world = fail_to_load(new_world(ids=ids, **RELOAD))
    shutil.rmtree(world.folder / "owner.workspace")
    world.use_programs(model=(TINY / "model.py").read_text())
    owner = world.owner = world.party("owner")
    owner.attest(), owner.upload()
    for party in (owner, world.evaluator):
        party.review(), party.approve()
    assert world.collect()[1].metrics == {"accuracy": 0.75}
    assert [spent(world, role)["attempts"] for role in Role] == [1, 1]


def test_a_new_upload_needs_fresh_approvals_and_the_second_run_is_paced(new_world):
    world = fail_to_load(new_world(**RELOAD))
    with refusal("out_of_order", "failed to load"):
        world.evaluator.approve()
    # Larger than any message that the pacer takes.
    world.use_programs(model="import time\ntime.sleep(600)\n#" + "x" * 200_000)
    owner = world.party("owner")
    owner.upload()
    owner.review()
    assert owner.approve().phase == "approving"
    with refusal("out_of_order", "manifest has changed"):
        world.evaluator.approve()
    world.evaluator.review()
    assert world.evaluator.approve().phase == "running"

    def is_paced():
        with owner._link.connect() as connection, pytest.raises(Refused) as caught:
            connection.call_once("Status", b"\xff" * 100_000, pb.State)
        return "no call that is allowed now is this long" in caught.value.message

    eventually(is_paced)
    owner.abort()
    result = world.evaluator.collect()
    assert (result.outcome, world.verify(result).receipt.loaded) == ("aborted", True)
    assert spent(world, "evaluator")["attempts"] == 1


@pytest.mark.parametrize(
    ("end", "outcome"),
    [
        (lambda world: world.owner.abort(), "model_failed"),
        pytest.param(lambda world: world.signal(), "model_failed", marks=long),
        pytest.param(lambda world: alert(world, "evaluator"), "held", marks=long),
    ],
    ids=["abort", "signal", "alert"],
)
def test_whatever_ends_the_wait_the_receipt_says_that_the_model_never_loaded(
    new_world, end, outcome
):
    world = fail_to_load(new_world(**RELOAD))
    end(world)
    owners, evaluators = world.collect()
    assert (owners.outcome, evaluators.cause, evaluators.log) == (outcome, None, None)
    assert "nobody_has" in owners.log.read_text()
    assert not world.verify(owners, evaluators).receipt.loaded
    assert not world.vault_files()
    assert spent(world, "evaluator") == {"attempts": 0, "centibits": 0, "calls": 0}
    assert spent(world, "owner")["attempts"] == 0 < spent(world, "owner")["centibits"]


def test_without_reloads_a_failed_load_ends_at_once_and_opens_no_case(new_world, tmp_path):
    world = new_world(programs={"model": {"memory_mib": 200}})
    world.use_programs(model="import time\nheld = b'x' * 2**28\ntime.sleep(600)")
    owners, evaluators = world.through("approve").collect()
    assert (owners.outcome, owners.cause) == ("model_over_budget", "memory_mib")
    assert (evaluators.case, owners.log.exists()) == (None, True)
    export = tmp_path / "ledger.jsonl"
    cli("blindeval", "ledger", "export", "--key", world.keys["evaluator"], "--out", export)
    words = [owners.receipt, "--plan", world.plan_file, "--view", owners.view, "--ledger", export]
    said = cli("blindeval", "verify", *words, "--allow-simulated").stdout
    assert "no attempt spent" in said and "more memory than its memory_mib" in said


@long
def test_the_wait_for_mended_files_ends_with_the_plans_time(new_world):
    world = new_world(budgets={"reloads": 1, "setup_seconds": 45}).use_programs(model=BROKEN)
    world.through("approve")
    result = world.evaluator.run(lambda _: True)
    assert (result.outcome, world.verify(result).receipt.loaded) == ("model_failed", False)


@long
def test_a_version_1_plan_has_no_cause_no_log_and_no_refund(new_world):
    world = new_world(version=1).use_programs(model=BROKEN)
    owners, _ = world.through("approve").collect()
    assert (owners.outcome, owners.cause, owners.log) == ("model_failed", None, None)
    assert json.loads(owners.view.read_text())["version"] == 1
    assert spent(world, "evaluator")["attempts"] == 1
