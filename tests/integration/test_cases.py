"""`blindeval case`, as the parties and the arbiter use it."""

import json
import shutil

import pytest
import tomli_w

from orchestrator.ledger.cases import events
from orchestrator.ledger.cases.docket import file_events
from orchestrator.ledger.cases.signer import opened_by
from orchestrator.ledger.store import Ledger
from orchestrator.protocol.outcomes import Reason
from orchestrator.receipt.verification import open_receipt
from orchestrator.storage.keys import read_private_key
from tests.peers import SLEEPING_MODEL
from tests.support import TINY, cli, refusal

STRICTER = """
    import json

    def evaluate(model, data_dir):
        rows = [json.loads(line) for line in (data_dir / "prompts.jsonl").open()]
        replies = model.generate([row["prompt"] for row in rows]{})
        return {{"accuracy": sum(len(reply.text) > 100 for reply in replies) / len(rows)}}
"""


def case(world, who, *words, code=0):
    done = cli(
        "blindeval", "case", *words, "--key", world.keys[who], "--json", code=code, cwd=world.folder
    )
    return json.loads(done.stdout)


def raise_alert(world, who, *words, code=0):
    usual = ["--plan", world.plan_file, "--reason", "contamination", "--allow-simulated"]
    return case(world, who, "raise", *usual, *words, code=code)


def export(world):
    path = world.folder / "ledger.jsonl"
    cli("blindeval", "ledger", "export", "--key", world.keys["evaluator"], "--out", path)
    return path


def verify(world, receipt, code=0):
    words = ["--plan", world.plan_file, "--ledger", export(world), "--allow-simulated", "--json"]
    return json.loads(cli("blindeval", "verify", receipt, *words, code=code).stdout)


def test_an_owners_alert_becomes_one_case_that_only_both_parties_can_end(new_world):
    world = new_world().use_programs(model=SLEEPING_MODEL).through("approve")
    raised = raise_alert(world, "owner", "--enclave", world.launched.address, "--note", "\x1b[2J")
    assert raised["stopped"] and raised["case"]["containment_ms"] == raised["containment_ms"]
    owners, evaluators = world.collect()
    assert owners.case == evaluators.case == raised["id"] == world.evaluator.collect().case
    assert verify(world, evaluators.receipt, code=1)["error"]["reason"] == "result_suspended"

    (unfiled,) = case(world, "evaluator", "list")["cases"]
    assert unfiled["containment_ms"] is None and "only the raiser" in unfiled["containment"]
    assert case(world, "owner", "list")["cases"][0]["containment_ms"] == raised["containment_ms"]

    filed = case(world, "evaluator", "file", raised["events"])["case"]
    assert (filed["source"], filed["state"]) == ("owner", "suspended")
    assert filed["containment_ms"] == raised["containment_ms"]
    assert len(case(world, "evaluator", "list")["cases"]) == 1
    shown = cli("blindeval", "case", "show", raised["id"][:6], "--key", world.keys["evaluator"])
    assert "\\x1b[2J" in shown.stdout and filed["commitments"]["weights"] in shown.stdout

    half = case(world, "owner", "resolve", raised["id"], "--revoke")["events"]
    assert case(world, "evaluator", "file", half, code=1)["error"]["reason"] == "not_entitled"
    other = case(world, "evaluator", "resolve", raised["id"], "--uphold", "--with", half, code=1)
    assert other["error"]["reason"] == "other_ruling"
    both = case(world, "evaluator", "resolve", raised["id"], "--revoke", "--with", half)
    assert case(world, "owner", "file", both["events"])["case"]["state"] == "revoked"
    assert [each["state"] for each in case(world, "evaluator", "list")["cases"]] == ["revoked"]
    assert verify(world, evaluators.receipt)["outcome"] == "held"


def test_the_evaluator_cannot_invent_an_alert_of_the_owners(new_world):
    world = new_world().use_programs(model=SLEEPING_MODEL).through("approve")
    raise_alert(world, "owner", "--enclave", world.launched.address)
    opened = opened_by(open_receipt(json.loads(world.evaluator.collect().receipt.read_bytes())))
    key = read_private_key(world.keys["evaluator"], None)
    changed = opened.signed_alert.model_copy(update={"reason": Reason.OTHER})
    for alert, reason in [
        (None, "not_entitled"),
        (opened.signed_alert, "not_entitled"),
        (changed, "bad_signature"),
    ]:
        forged = opened.model_copy(update={"reason": "other", "signed_alert": alert})
        with Ledger(world.keys["evaluator"]) as ledger, refusal(reason):
            file_events(ledger, events.sign(forged, key))


@pytest.fixture
def released(new_world):
    world = new_world(with_arbiter=True, alerts={"transcript_bytes": 65_536})
    return world, world.through("approve").evaluator.collect()


def test_after_the_receipt_an_alert_only_disputes_and_the_score_stays_visible(released):
    world, result = released
    late = raise_alert(world, "evaluator", "--enclave", world.launched.address, code=1)
    assert (late["error"]["reason"], late["case"]["state"]) == ("too_late", "disputed")
    assert late["case"]["containment"] == "none, since no enclave was seen to take this alert"
    assert world.owner.collect().outcome == "completed"
    assert verify(world, result.receipt)["verified"]
    world.close()
    gone = raise_alert(world, "owner", "--enclave", world.launched.address, code=1)
    assert gone["error"]["message"].startswith("the run was NOT stopped")
    assert (gone["stopped"], gone["case"]["state"]) == (False, "disputed")


def test_the_arbiter_rescores_a_disputed_result_and_strikes_it(released):
    world, result = released
    raised = raise_alert(world, "arbiter", "--receipt", result.receipt)
    filed = case(world, "evaluator", "file", raised["events"])["case"]
    assert filed["containment"] == "none, since the run had already ended"
    evidence = [raised["id"], "--ledger", export(world), "--receipt", result.receipt]
    evidence.append("--allow-simulated")

    prompts = world.write("inbox/prompts.jsonl", (TINY / "prompts.jsonl").read_text())
    world.write("inbox/neighbour.jsonl", '{"prompt": "Never asked", "answer": "no"}')

    def rescore(code, exits=0):
        words = ["--prompts", prompts, *(["--code", code] if code else [])]
        return case(world, "arbiter", "rescore", *evidence, *words, code=exits)

    same = rescore(TINY / "evaluate.py")
    assert same["agrees"] and same["found"] == same["claimed"] == result.metrics
    stricter = rescore(world.write("a/evaluate.py", STRICTER.format("")))
    assert (stricter["agrees"], stricter["found"]) == (False, {"accuracy": 0})
    unseen = rescore(world.write("b/evaluate.py", STRICTER.format(' + ["never asked"]')))
    assert (unseen["agrees"], unseen["missing"]) == (None, 1)
    for party_code in (None, "stock:inspect"):
        assert rescore(party_code, exits=2)["error"]["reason"] == "not_independent"

    lines = world.folder / "transcript.jsonl"
    refused = case(world, "evaluator", "transcript", *evidence, "--out", lines, code=2)
    assert refused["error"]["reason"] == "wrong_key"
    assert case(world, "arbiter", "transcript", *evidence, "--out", lines)["requests"] == 20
    first = json.loads(lines.read_text().splitlines()[0])
    assert first["request"]["messages"][0]["content"] in (TINY / "prompts.jsonl").read_text()
    assert not (lines.stat().st_mode | (world.folder / same["findings"]).stat().st_mode) & 0o077

    ruling = case(world, "arbiter", "resolve", *evidence[:3], "--uphold")
    case(world, "evaluator", "file", stricter["events"], ruling["events"])
    assert verify(world, result.receipt, code=1)["error"]["reason"] == "result_struck"
    assert "accuracy" not in export(world).read_text()


def test_a_tripwire_opens_a_case_and_a_crash_does_not(new_world):
    tripped = new_world(budgets={"calls": 1})
    result = tripped.evaluate()
    (opened,) = case(tripped, "evaluator", "list")["cases"]
    assert (opened["id"], opened["source"]) == (result.case, "tripwire")
    assert (opened["reason"], opened["outcome"]) == ("broken_budget", "evaluation_over_budget")
    assert opened["containment"].endswith("by the enclave's clock")
    crashed = new_world().use_programs(model="exit()")
    assert crashed.evaluate().case is None
    assert case(crashed, "evaluator", "list")["cases"] == []


def test_a_time_out_opens_no_case_but_either_party_can(new_world):
    world = new_world(budgets={"run_seconds": 1}).use_programs(model=SLEEPING_MODEL)
    result = world.evaluate()
    assert (result.outcome, result.case) == ("timed_out", None)
    raised = raise_alert(world, "evaluator", "--receipt", result.receipt)
    assert raised["case"]["state"] == "suspended"


def test_quarantined_weights_stay_out_under_a_new_salt_byte_and_workspace(new_world):
    world = new_world(with_arbiter=True)
    receipt = world.evaluate().receipt
    raised = raise_alert(world, "evaluator", "--receipt", receipt, "--quarantine", "weights")
    later = new_world()
    later.keys, later.table = world.keys, world.table | {"run_id": "0" * 32}
    later.plan_file.write_text(tomli_w.dumps(later.table))
    later.weights = shutil.copytree(world.weights, later.folder / "weights")
    (later.weights / "padding").write_text("one more byte")
    refused = cli("blindeval-evaluator", "check", *later.flags("evaluator"), "--json", code=1)
    assert json.loads(refused.stdout)["error"]["reason"] == "artefact_quarantined"
    commitments = later.through("upload").evaluator.review().manifest.commitments
    assert commitments["weights"] != raised["case"]["commitments"]["weights"]
    with refusal("artefact_quarantined", raised["id"]):
        later.evaluator.approve()
    lifted = ("--uphold", "--lift", "--ledger", export(world))
    case(
        world,
        "evaluator",
        "file",
        case(world, "arbiter", "resolve", raised["id"], *lifted)["events"],
    )
    assert later.evaluator.approve().next_verb == "collect"


def test_a_case_runs_its_course_under_a_plan_with_ids_of_its_own(new_world):
    world = new_world(ids=True, with_arbiter=True).use_programs(model=SLEEPING_MODEL)
    world.through("approve")
    raised = raise_alert(world, "owner", "--enclave", world.launched.address)
    owners, evaluators = world.collect()
    assert owners.case == evaluators.case == raised["id"]
    assert raised["case"]["source"] == world.plan.model.party.id != "owner"
    case(world, "evaluator", "act", raised["id"], "--quarantine", "weights", "--suspend", "owner")
    shown = cli("blindeval", "case", "show", raised["id"], "--ledger", export(world)).stdout
    for words in ("alert from the owner", "quarantined the weights", "suspended the owner"):
        assert words in shown
    assert verify(world, evaluators.receipt, code=1)["error"]["reason"] == "result_suspended"
    words = [raised["id"], "--revoke", "--ledger", export(world)]
    case(world, "evaluator", "file", case(world, "arbiter", "resolve", *words)["events"])
    assert verify(world, evaluators.receipt)["verified"]
