"""A result outlives its enclave as a file, and nobody gets to see one out of turn."""

import base64
import contextlib
import json
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from orchestrator import Refused, stop
from orchestrator.ledger.cases.docket import cases_of
from orchestrator.ledger.store import Ledger
from orchestrator.party.connection import Line, fetch_certificate
from orchestrator.party.sealed_result import SealedResult
from orchestrator.protocol import limits
from orchestrator.protocol.parties import Role
from orchestrator.protocol.sealing import result_context, seal_to
from orchestrator.storage.keys import result_key_of
from tests.peers import SLEEPING_MODEL
from tests.support import cli, eventually, refusal

HOSTED = {"host": "owner", "accept_host_channels": True}
SCORES = {"accuracy": 0.75}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setenv("BLINDEVAL_OUTAGE_SECONDS", "0")


def until_signed(world):
    eventually(lambda: world.owner.status().phase == "releasing")
    return world


def fetch(world, role, digest=None):
    address, digest = world.launched.address, digest or world.plan.digest
    with contextlib.closing(Line(address, fetch_certificate(address), digest)) as line:
        return SealedResult.fetch(line, world.party(role).party.id)


def key_of(world, role):
    return result_key_of(world.party(role)._inputs.key, world.plan.digest)


def test_a_party_with_only_its_key_opens_a_file_into_its_ledger_and_cases(new_world):
    world = new_world(with_arbiter=True, alerts={"transcript_bytes": limits.MIB + 5})
    world.use_programs(evaluation="def evaluate(model, _): model.alert('weak_grader')")
    first = world.through("approve").evaluator.collect()
    host = json.loads(cli("blindeval", "stop", "--state", world.state, "--json").stdout)
    for number, file in enumerate([first.others_result, host["kept"]["owner"]]):
        words = ["collect", "--from", file, "--plan", world.plan_file, "--key", world.keys["owner"]]
        words += ["--allow-simulated", "--json", "--workspace", world.folder / f"new-{number}"]
        said = json.loads(cli("blindeval-owner", *words, code=1).stdout)
        assert (said["outcome"], said["case"]) == ("held", first.case)
        assert Path(said["receipt"]).read_bytes() == first.receipt.read_bytes()
        assert Path(said["transcript"]).read_bytes() == first.transcript.read_bytes()
    with Ledger(world.keys["owner"]) as ledger:
        assert ledger.outcome(world.plan.digest) == "held"
        assert [case.id for case in cases_of(ledger)] == [first.case]


def test_a_lost_workspace_collects_from_the_enclave_and_lets_it_exit(world):
    until_signed(world.through("approve"))
    for role in Role:
        shutil.rmtree(world.folder / f"{role}.workspace")
    with refusal("not_your_turn"):
        world.party("owner").collect()
    results = [world.party(role).collect() for role in ("evaluator", "owner")]
    assert world.verify(*results) and results[0].metrics == SCORES
    assert world.exit_code() == 0


def test_a_party_without_its_ledger_is_told_where_its_result_is(world):
    until_signed(world.through("approve"))
    ledger = Path(f"{world.keys['evaluator']}.ledger")
    aside = ledger.rename(world.folder / "aside")
    view = world.folder / "evaluator.workspace" / "evaluator.json"
    with pytest.raises(Refused) as caught:
        world.evaluator.collect()
    assert caught.value.reason == "ledger_missing" and f"safe in {view}" in caught.value.advice
    kept = view.read_bytes()
    aside.rename(ledger)
    assert (world.evaluator.collect().metrics, view.read_bytes()) == (SCORES, kept)
    with Ledger(world.keys["evaluator"]) as book:
        assert book.outcome(world.plan.digest) == "completed"


@pytest.mark.parametrize("ids", [False, True])
def test_before_its_turn_a_host_gets_only_what_the_other_party_can_open(new_world, ids):
    world = new_world(ids=ids, **HOSTED).through("review")
    with refusal("out_of_order"):
        fetch(world, "evaluator")
    world.owner.approve(), world.evaluator.approve()
    until_signed(world)
    with refusal("not_your_turn"):
        fetch(world, "owner")
    with refusal("wrong_plan"):
        fetch(world, "evaluator", "0" * 64)
    with refusal("uncollected", "the evaluator collects first"):
        stop(world.state)
    stop(world.state, force=True)
    (file,) = world.state.rglob("result-for-*")
    with refusal("wrong_recipient"):
        world.owner.collect(file=file)
    for party in world.plan.parties:
        with refusal("bad_seal"):
            context = result_context(world.plan.digest, party.id)
            key_of(world, "owner").open(SealedResult.read(file).sealed, context)
    first = world.evaluator.collect(file=file)
    assert first.metrics == SCORES
    assert world.verify(first, world.owner.collect(file=first.others_result))


def test_a_sealed_receipt_is_padded_to_a_length_fixed_before_the_run(world):
    sealed = fetch(until_signed(world.through("approve")), "evaluator")
    padded = sealed.open(key_of(world, "evaluator"), world.plan, world.evaluator.party).receipt
    receipt = world.verify(world.evaluator.collect()).receipt
    known = [receipt.plan, receipt.manifest, *receipt.exchanges.values()]
    known += receipt.approvals.values()
    assert len(padded) == (sum(len(each.encode()) for each in known) + 16 * limits.KIB) * 4 // 3
    assert len(padded) - len(padded.rstrip(b" ")) > 8 * limits.KIB


def test_a_party_that_waits_for_its_turn_saves_both_results_from_a_dying_enclave(world):
    world.through("approve")
    file = world.folder / "owner.workspace" / "result-for-evaluator.json"
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(world.party("owner").run, lambda review: True)
        eventually(file.exists)
        world.signal(signal.SIGKILL)
        with refusal("enclave_unreachable"):
            waiting.result()
    first = world.evaluator.collect(file=file)
    assert first.metrics == SCORES
    assert world.verify(first, world.owner.collect(file=first.others_result))


def test_an_enclave_waits_on_while_it_holds_the_only_copy(new_world):
    world = until_signed(new_world(budgets={"collect_seconds": 1}).through("approve"))
    time.sleep(2.5)
    late = world.owner.collect()
    assert world.exit_code() == 0
    assert world.evaluator.collect(file=late.others_result).metrics == SCORES


def test_stop_spares_an_enclave_that_waits_for_a_mended_model(new_world):
    world = new_world(budgets={"reloads": 1})
    world.use_programs(model="def load(weights): raise ValueError").through("approve")
    eventually(lambda: world.evaluator.status().phase == "load_failed")
    with refusal("uncollected", "failed to load"):
        stop(world.state)
    assert stop(world.state, force=True)


def test_a_changed_or_forged_file_is_refused_and_stores_nothing(world):
    file = world.through("approve").evaluator.collect().others_result
    fields, key, digest = json.loads(file.read_text()), key_of(world, "owner"), world.plan.digest
    contents = SealedResult.read(file).open(key, world.plan, world.owner.party)
    contents.view = bytes(len(contents.view))
    forged = seal_to(key.public, contents.SerializeToString(), result_context(digest, "owner"))
    for reason, changes in [
        ("view_mismatch", {"sealed": base64.b64encode(forged).decode()}),
        ("bad_seal", {"sealed": fields["sealed"][:-400]}),
        ("bad_sealed_result", {"sealed": "?"}),
        ("bad_sealed_result", {"format": "blindeval-view"}),
        ("wrong_plan", {"plan_digest": "0" * 64}),
    ]:
        with refusal(reason):
            world.owner.collect(file=world.write("changed.json", json.dumps(fields | changes)))
        assert not (world.folder / "owner.workspace" / "receipt.json").exists()
    (resaved := world.folder / "resaved.json").write_text(
        file.read_text(), "utf-16", newline="\r\n"
    )
    assert world.owner.collect(file=resaved).outcome == "completed"


def test_after_sigterm_before_approval_run_goes_on_with_a_new_enclave(world):
    def run(role, code=0):
        words = ["run", "--yes", "--skip-rehearsal", "--out", world.folder / "out"]
        return cli(f"blindeval-{role}", *words, *world.flags(role), code=code)

    world.through("review").signal()
    for role in ("evaluator", "owner"):
        assert "launch again and repeat `run`" in run(role, code=1).stderr
    assert world.exit_code() == 0
    stale = shutil.copy(world.folder / "evaluator.workspace/result-for-owner.json", world.folder)
    assert "[interrupted]" in run("owner", code=1).stderr
    world.launch()
    with ThreadPoolExecutor() as threads:
        for done in threads.map(run, Role):
            assert "Outcome: completed" in done.stdout
    assert json.loads((world.folder / "out/evaluator.json").read_text())["metrics"] == SCORES
    assert len(list(world.folder.glob("*.workspace/earlier/*/receipt.json"))) == 2
    # The first launch's receipt must not pass for the ending of the second's attempt.
    with refusal("wrong_instance"):
        world.party("owner").collect(file=stale)
    with refusal("second_instance"):
        world.party("owner", workspace=world.folder / "new").collect(file=stale)


def test_sigterm_gives_a_waiting_host_its_receipt_long_before_the_next_tick(new_world):
    ticks = {"release": {"first_tick_ms": 3_600_000}, "budgets": {"run_seconds": 3600}}
    world = new_world(**HOSTED, **ticks).use_programs(model=SLEEPING_MODEL).through("approve")
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(world.party("owner").run, lambda review: True)
        world.signal()
        try:
            result = waiting.result(30)
            assert world.vault_files() == []
        finally:
            world.signal(signal.SIGKILL)
    other = world.evaluator.collect(file=result.others_result)
    receipt = world.verify(result, other).receipt
    assert (receipt.outcome, receipt.tick) == ("interrupted", 0)
