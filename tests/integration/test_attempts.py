"""Attempts, budgets, the Ladder and cases, through real enclaves and the commands."""

import json
import shutil
import time

import lxml.html
import pytest
import tomli_w

from orchestrator import Refused
from orchestrator.ledger.attempts import Candidate
from orchestrator.ledger.cases import events as ev
from orchestrator.ledger.cases.docket import file_events
from orchestrator.ledger.store import Ledger
from orchestrator.party.approval import ApprovalBook, sign_approval
from orchestrator.plan.capacity import exposure_bits
from orchestrator.plan.file import read_plan
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.storage.keys import read_private_key
from tests.orchestrator.ledger.support import count_in, files, manifest_for, random_hex
from tests.support import World, cli, merged, refusal

MARKUP = "<script>alert(1)</script>\x1b[2J"


def again(world, name, **plan_changes):
    """The same two keys, with a new plan, enclave and workspaces."""
    (world.folder / name).mkdir()
    later = World(world.folder / name)
    later.keys = world.keys
    later.table = merged(world.table, {"run_id": random_hex()[:32], **plan_changes})
    later.plan_file.write_text(tomli_w.dumps(later.table))
    later.plan = read_plan(later.plan_file)
    return later


def ledger(world, *words, role="evaluator", code=0):
    done = cli("blindeval", "ledger", *words, "--key", world.keys[role], "--json", code=code)
    return json.loads(done.stdout)


def export(world):
    return ledger(world, "export", "--out", world.folder / "ledger.jsonl")["export"]


def test_the_enclave_takes_no_approval_that_was_not_counted(world):
    world.through("upload")
    manifest = world.evaluator.review().manifest

    def send(party, counted, signed=None):
        exchange, clock = party._link.attested().exchange, int(time.time())
        approval = sign_approval(party._inputs.key, manifest, exchange, clock, signed or counted)
        body = approval.model_copy(update={"counted": counted}).encode()
        with party._link.connect() as connection:
            return connection.call("Approve", body, pb.State)

    other_plan = again(world, "other").plan
    with Ledger(world.keys["evaluator"]) as book:
        others = count_in(
            book, other_plan, other_plan.evaluation, manifest_for(other_plan), files()
        )
    true = world.evaluator._counter.count(manifest)
    first = true.model_copy(update={"attempt": true.attempt.model_copy(update={"number": 1})})
    uncovered = true.model_copy(update={"checkpoint": others.checkpoint})
    for counted in (None, others, first, uncovered):
        with refusal("not_counted"):
            send(world.evaluator, counted)
    with refusal("not_counted"):
        send(world.owner, true)
    with refusal("bad_signature"):
        send(world.evaluator, first, signed=true)
    assert (true.attempt.number, list(send(world.evaluator, true).approved)) == (2, ["evaluator"])


def test_a_crash_and_a_new_upload_leave_one_attempt_which_an_abort_does_not_undo(
    world, monkeypatch
):
    def crash(*_):
        raise KeyboardInterrupt

    def upload_again(text):
        world.party("owner", weights=world.write("weights/model.json", text)).upload()

    world.through("review")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ApprovalBook, "record", crash)
        world.evaluator.approve()
    assert ledger(world, "list")["counts"][0]["spent"]["attempts"] == 1
    world.evaluator.approve()
    upload_again("second")
    world.evaluator.review()
    world.evaluator.approve()
    upload_again("third, which voids the approval")
    world.owner.abort()
    result = world.collect()[1]
    found = world.verify(result, ledger=export(world))
    assert (found.receipt.counted, found.standing.outcomes) == (None, ("aborted",))


@pytest.mark.parametrize(("role", "budget"), [("evaluator", "--bits"), ("owner", "--calls")])
def test_a_spent_budget_is_refused_before_launch_and_at_approval(world, role, budget):
    party = getattr(world, role)
    ledger(world, "budget", budget, 9, role=role)
    refused = cli(f"blindeval-{role}", "check", *world.flags(role), code=1)
    assert "[budget_spent]" in refused.stderr
    keyless = world.party(role, key=None, workspace=world.folder / "keyless")
    assert keyless.check()["ledger"].startswith("not checked")
    with refusal("budget_spent"):
        world.party(role, enclave="127.0.0.1:1").run(lambda review: True)
    del world.__dict__[role]
    party = getattr(world.through("review"), role)
    with refusal("budget_spent"):
        party.approve()
    assert party.status().next_verb == "approve"
    ledger(world, "budget", budget, "none", role=role)
    assert party.check()["attempt"] == 1
    assert party.approve().next_verb == "collect"


def test_a_key_that_was_moved_without_its_ledger_cannot_approve(world):
    world.through("review")
    moved = shutil.copy(world.keys["evaluator"], world.folder / "moved.key")
    for step in ("check", "approve"):
        with refusal("ledger_missing"):
            getattr(world.party("evaluator", key=moved), step)()
    assert world.party("evaluator").approve().next_verb == "collect"


def test_the_ladder_tells_the_owner_only_of_a_clear_improvement(new_world):
    def release(**ladder):
        grid, to = {"min": "0", "max": "1", "step": "0.01"}, ["owner", "evaluator"]
        ladder = {"step": "0.1", **ladder}
        return {"metrics": [{"name": "accuracy", "range": grid, "to": to, "ladder": ladder}]}

    def scoring(world, score):
        world.use_programs(evaluation=f"def evaluate(m, d): return {{'accuracy': {score}}}")
        return world.through("approve").collect()

    first = new_world(release=release())
    assert [each.metrics["accuracy"] for each in scoring(first, 0.62)] == [0.6, 0.62]
    with refusal("ladder_mismatch", 'best = "0.6"'):
        again(first, "stale").evaluator.check()
    second = again(first, "second", release=release(best="0.6"))
    try:
        owners, evaluators = scoring(second, 0.31)
    finally:
        second.close()
    assert (owners.metrics, evaluators.metrics) == ({"accuracy": 0.6}, {"accuracy": 0.31})
    words = [owners.receipt, "--plan", second.plan_file, "--view", owners.view, "--allow-simulated"]
    assert "not this attempt's score" in cli("blindeval", "verify", *words).stdout
    page = cli("blindeval", "report", *words, "--out", second.folder / "report.html").stdout
    assert ("not this attempt's score" in page, "60%" in page) == (True, False)


def bits_spent(owner):
    """On the weights that are on its disk, in other attempts than this plan's."""
    proposal = owner._counter._at_home(owner._inputs.sources())
    with Ledger(owner._inputs.key_path) as ledger:
        return Candidate(ledger, proposal).spent_on_secret().centibits / 100


def test_weights_keep_their_sum_with_a_new_evaluator_workspace_and_small_file(world, new_world):
    world.weights = shutil.copytree(world.weights, world.folder / "weights")
    (world.weights / "model.bin").write_bytes(b"worthless weights" * 999)
    world.through("approve")
    each = exposure_bits(world.plan, world.plan.model.party)
    assert bits_spent(world.owner) == 0

    later = new_world()
    later.keys["owner"], later.weights = world.keys["owner"], world.weights
    later.table["parties"][0] = world.table["parties"][0]
    later.table["parties"][1]["name"] = "Another evaluator"
    later.plan_file.write_text(tomli_w.dumps(later.table))
    (world.weights / "model.bin").rename(world.weights / "renamed.bin")
    (world.weights / "notes.txt").write_text("One more small file.")
    assert bits_spent(later.party("owner")) == each
    manifest = later.through("upload").owner.review().manifest
    (world.weights / "renamed.bin").write_bytes(b"another model" * 999)
    with refusal("over_lifetime_bits"):
        later.owner._counter.count(manifest, 1.5 * each)
    later.owner._counter.count(manifest, 2 * each)
    assert bits_spent(later.party("owner", workspace=later.folder / "new")) == 0


def test_verify_and_report_show_a_dispute_and_then_fail_on_the_struck_result(new_world):
    world = new_world(with_arbiter=True)
    result, page = world.evaluate(), world.folder / "report.html"
    keys = {who: read_private_key(path, None) for who, path in world.keys.items()}
    words = [result.receipt, "--plan", world.plan_file, "--view", result.view, "--allow-simulated"]

    def outputs_after(code, *signed):
        with Ledger(world.keys["evaluator"]) as book:
            file_events(book, *signed)
        given = [*words, "--ledger", export(world)]
        text = cli("blindeval", "verify", *given, code=code).stdout
        fields = json.loads(cli("blindeval", "verify", *given, "--json", code=code).stdout)
        cli("blindeval", "report", *given, "--out", page, code=code)
        html = lxml.html.parse(page).getroot()
        assert "\x1b" not in text
        assert not html.xpath("//script")
        return text, fields, html.body.text_content()

    facts = {"source": "owner", "reason": "other", "alert": random_hex(), "note": MARKUP}
    opened = ev.Opened(plan_digest=world.plan.digest, clock=1, **facts)
    hold = ev.ScorerHeld(case=opened.case, clock=1)
    score = result.metrics["accuracy"]
    text, fields, html = outputs_after(
        0, ev.sign(opened, keys["owner"]), ev.sign(hold, keys["arbiter"])
    )
    assert f"accuracy: {score} (attempt 1 of 1, DISPUTED)" in text
    assert (fields["attempt"]["disputed"], fields["views"]["evaluator"]) == (True, result.metrics)
    assert f"{score:.0%} correct (attempt 1 of 1, DISPUTED)" in html
    with refusal("scorer_held"):
        again(world, "rerun").evaluator.check()
    with refusal("scorer_held"):
        again(world, "changed").use_programs(evaluation="# Another.").evaluator.check()

    upheld = ev.Resolved(case=opened.case, clock=1, verdict="upheld")
    text, fields, html = outputs_after(1, ev.sign(upheld, keys["arbiter"]))
    assert (fields["error"]["reason"], fields["cases"][0]["state"]) == ("result_struck", "upheld")
    assert "views" not in fields
    for shown in (text, html):
        assert all(each in shown for each in ("NOT VERIFIED", "signed by the arbiter", "<script>"))
        assert "accuracy" not in shown
    with pytest.raises(Refused, match="struck"):
        world.verify(result, ledger=world.folder / "ledger.jsonl")
    assert world.verify(result).standing is None
