"""A ledger knows parties by key and uploads by content, whatever ids a plan gives them."""

import pytest

from orchestrator.ledger.cases import events as ev
from orchestrator.ledger.cases.descriptions import case_fields, case_lines
from orchestrator.ledger.cases.signer import Actions
from orchestrator.ledger.counts import counts_in_export, counts_in_ledger
from orchestrator.ledger.history import audit
from orchestrator.ledger.store import Ledger
from orchestrator.plan.capacity import exposure_bits
from orchestrator.protocol.outcomes import Outcome, Reason
from tests.orchestrator.ledger.support import count_in, files, manifest_for, standing
from tests.support import refusal

OWN = ("acme-labs", "aisi", "llama", "quiz")
SWAPPED = ("aisi", "acme-labs", "quiz", "llama")
EVERY = (None, OWN, SWAPPED)
WEIGHTS = {"weights": {"model.safetensors": "a"}}


def test_new_ids_restart_no_count_and_change_no_pseudonym(keeper):
    sent = files(**{"judge/judge.toml": "a judge"})
    runs = [keeper.run(plan=keeper.plan(ids=ids), sent=sent) for ids in EVERY]
    attempts = [run.counted.attempt for run in runs]
    assert [each.number for each in attempts] == [1, 2, 3]
    assert len({(each.series, each.scorer) for each in attempts}) == 1
    for other in (files(), files(program="edited", **{"judge/judge.toml": "a judge"})):
        assert keeper.count(keeper.plan(ids=OWN), sent=other).attempt.scorer != attempts[0].scorer
    (own,), (exported,) = counts_in_ledger(keeper.ledger), counts_in_export(audit(keeper.ledger))
    assert own.totals == exported.totals
    assert (own.fields()["role"], own.fields()["key"]) == ("owner", keeper.public("owner"))
    assert standing(keeper, runs[1]).attempts == 5


def test_new_ids_do_not_hide_a_renamed_benchmark(keeper):
    keeper.count(keeper.plan(ids=OWN))
    with refusal("benchmark_renamed"):
        keeper.count(keeper.plan(ids=SWAPPED, benchmark="other"))


@pytest.mark.parametrize("who", ["owner", "evaluator"])
def test_new_ids_restart_no_lifetime(keeper, who):
    def approve(ids, runs):
        plan = keeper.plan(ids=ids)
        slot, sent = (plan.model, WEIGHTS) if who == "owner" else (plan.evaluation, files())
        bits = runs * exposure_bits(plan, slot.party)
        return count_in(ledger, plan, slot, manifest_for(plan), sent, bits).attempt.number

    with Ledger(keeper.key_path(who)) as ledger:
        assert [approve(ids, 2.5) for ids in (OWN, None)] == [1, 2]
        with refusal("over_lifetime_bits"):
            approve(SWAPPED, 2.5)
        assert approve(SWAPPED, 3.5) == 3


@pytest.mark.parametrize("first", [None, OWN], ids=str)
@pytest.mark.parametrize(
    ("actions", "reason"),
    [
        (Actions(quarantine=["weights"]), "artefact_quarantined"),
        (Actions(quarantine=["prompts"]), "artefact_quarantined"),
        (Actions(suspend=["owner"]), "identity_suspended"),
        (Actions(suspend=["evaluator"]), "identity_suspended"),
        (Actions(hold_scorer=True), "scorer_held"),
    ],
)
def test_new_ids_escape_no_measure(keeper, first, actions, reason):
    def approve(owner, ids):
        plan = keeper.plan(owner, ids=ids)
        return keeper.number(plan, manifest_for(plan, weights="11" * 32))

    approve("rival", None)
    plan = keeper.plan(ids=first)
    keeper.run(plan=plan, manifest=manifest_for(plan, weights="11" * 32))
    case = keeper.signer("evaluator").open(plan, Reason.OTHER, actions).case
    # A rival sends the same weights here, so only the owner's own suspension spares it.
    for owner in ["owner"] if "owner" in actions.suspend else ["owner", "rival"]:
        for ids in EVERY:
            with refusal(reason, case):
                approve(owner, ids)
    audit(keeper.ledger).disclosed_series()
    keeper.say(case, ev.Resolved, "arbiter", verdict="revoked")
    assert approve("owner", SWAPPED) == 2


def test_a_case_holds_ids_and_tells_people_the_roles(keeper):
    run = keeper.run(Outcome.HELD, keeper.plan(ids=OWN))
    for source in ("acme-labs", "owner"):
        with refusal("not_entitled", "only the owner can"):
            keeper.open_case(run, source, signer="evaluator")
    case = keeper.open_case(run, "acme-labs", signer="owner")
    with refusal("not_entitled"):
        keeper.say(case, ev.Resolved, "evaluator", verdict="upheld")
    keeper.say(case, ev.Resolved, "owner", "evaluator", verdict="upheld")
    (seen,) = standing(keeper, run).cases
    fields, text = case_fields(seen, keeper.now), "\n".join(case_lines(seen, keeper.now))
    assert (fields["state"], fields["source"], fields["raised_by"]) == ("upheld", OWN[0], [OWN[0]])
    assert "signed by the owner: alert from the owner" in text
    assert "signed by the evaluator and the owner" in text
