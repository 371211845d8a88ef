"""Who may say what in a case, and how a result stands."""

import pytest

from orchestrator.cli.case import find_case
from orchestrator.ledger.attempts import record_ending
from orchestrator.ledger.cases import events as ev
from orchestrator.ledger.cases.descriptions import case_fields, case_lines
from orchestrator.ledger.cases.docket import cases_of, file_events
from orchestrator.ledger.cases.events import Filed
from orchestrator.ledger.cases.rules import State
from orchestrator.ledger.results import standing_of
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import Role
from tests.orchestrator.ledger.support import (
    DAY,
    Run,
    random_hex,
    revoke,
    standing,
    write,
)
from tests.support import refusal


def found(keeper, prefix):
    return find_case(prefix, keeper.ledger.path.with_suffix(""), None)


def test_an_open_case_suspends_the_result_and_blocks_a_rerun_until_it_is_revoked(keeper):
    earlier, run = keeper.run(), keeper.run(Outcome.HELD)
    case = keeper.open_case(run, "tripwire", signer="evaluator")
    keeper.now += 999 * DAY
    with refusal("result_suspended", case):
        standing(keeper, run).require_stands()
    with refusal("case_open", case):
        keeper.count()
    assert standing(keeper, earlier).state is None
    assert keeper.number(keeper.plan("rival")) == 1
    revoke(keeper, case)
    standing(keeper, run).require_stands()
    assert keeper.number() == 3


def test_a_case_records_its_provenance(keeper):
    run, receipt = keeper.run(Outcome.HELD), random_hex()
    case = keeper.open_case(run, "owner")
    keeper.say(case, ev.Contained, containment_ms=42)
    keeper.say(case, ev.Contained, receipt=receipt)
    proof = {"evidence": random_hex(), "findings": random_hex()}
    keeper.say(case, ev.Rescored, "arbiter", scorer="exact", agrees=False, **proof)
    (seen,) = keeper.history(run).cases()
    assert seen == found(keeper, case[:6])
    assert {
        "raised_by": ["owner"],
        "opened_at": keeper.now,
        "reason": "gamed_grader",
        "containment_ms": 42,
        "receipt": receipt,
        "commitments": run.counted.attempt.terms.commitments,
        "scorer": run.counted.attempt.scorer,
    }.items() <= case_fields(seen, keeper.now).items()
    assert "contained within 42 ms" in case_lines(seen, keeper.now)[3]


def test_a_dispute_hides_nothing_blocks_nothing_and_lapses(keeper):
    run = keeper.run()
    case = keeper.open_case(run, "owner")
    keeper.now += 14 * DAY - 1
    old_export = keeper.history(run)
    standing(keeper, run).require_stands()
    assert (standing(keeper, run).state, keeper.number()) == (State.DISPUTED, 2)
    keeper.now += 1
    assert standing(keeper, run).state is State.LAPSED
    # An older export cannot show that it was not upheld in its last second.
    assert standing_of(old_export, run, keeper.now).state is State.DISPUTED
    with refusal("case_closed"):
        keeper.say(case, ev.Resolved, "arbiter", verdict="upheld")
    with refusal("already_disputed"):
        keeper.open_case(run, "owner")
    for _ in range(2):
        keeper.open_case(run, "arbiter")


def test_the_raisers_clock_cannot_prolong_a_dispute(keeper):
    run = keeper.run()
    facts = {"source": "owner", "reason": "other", "alert": random_hex()}
    opened = ev.Opened(plan_digest=run.plan.digest, clock=keeper.now + 999 * DAY, **facts)
    assert keeper.file(opened, "owner").lapses_at == keeper.now + 14 * DAY


def test_a_keeper_that_omits_the_ending_cannot_hide_a_released_score(keeper):
    plan = keeper.plan()
    run = Run(plan, keeper.count(plan), Outcome.COMPLETED)
    assert found(keeper, keeper.open_case(run)).state(keeper.now) is State.SUSPENDED
    assert standing(keeper, run).state is State.DISPUTED


@pytest.mark.parametrize("judges", [["arbiter"], ["owner", "evaluator"]], ids=str)
def test_only_the_arbiter_or_both_parties_can_rule(keeper, judges):
    run = keeper.run()
    case = keeper.open_case(run)
    for signers in (["owner"], ["evaluator"], ["evaluator", "evaluator"], ["evaluator", "rival"]):
        with refusal("not_entitled"):
            keeper.say(case, ev.Resolved, *signers, verdict="upheld")
    keeper.say(case, ev.Resolved, *judges, verdict="upheld")
    keeper.now += 999 * DAY
    with refusal("result_struck", case):
        standing(keeper, run).require_stands()


def test_a_signature_cannot_be_moved_to_another_event(keeper):
    case = keeper.open_case(keeper.run())
    signed = ev.sign(ev.Resolved(case=case, clock=1, verdict="revoked"), keeper.key("arbiter"))
    changed = signed.model_copy(update={"event": ev.Resolved(case=case, clock=1, verdict="upheld")})
    with refusal("bad_signature"):
        file_events(keeper.ledger, changed)
    assert file_events(keeper.ledger, signed).state(keeper.now) is State.REVOKED


@pytest.mark.parametrize("of_scorer", [False, True])
def test_a_reader_refuses_a_ruling_that_the_keeper_wrote_alone(keeper, of_scorer):
    rivals, run = keeper.run(plan=keeper.plan("rival")), keeper.run(Outcome.HELD)
    case = keeper.say(keeper.open_case(run), ev.ScorerHeld)
    signed = ev.sign(ev.Resolved(case=case.id, clock=1, verdict="revoked"), keeper.key())
    with keeper.ledger.writing():
        forged = Filed(clock=1, series=case.attempt.series, signed=signed, reach=case.reach)
        keeper.ledger.append(forged)
    with refusal("not_entitled"):
        standing(keeper, rivals if of_scorer else run)


def test_the_parties_cannot_overturn_the_arbiter_and_rulings_come_in_order(keeper):
    case = keeper.open_case(keeper.run())
    keeper.say(case, ev.Resolved, "arbiter", verdict="upheld")
    with refusal("not_entitled"):
        keeper.say(case, ev.Resolved, "owner", "evaluator", verdict="revoked", round=2)
    with refusal("wrong_round"):
        revoke(keeper, case)
    assert revoke(keeper, case, round=2).state(keeper.now) is State.REVOKED
    with refusal("case_closed"):
        keeper.say(case, ev.Resolved, "arbiter", verdict="upheld", round=3)


def test_each_event_needs_its_own_signer(keeper):
    run = keeper.run(Outcome.HELD)
    for source, signer in [("owner", "evaluator"), ("arbiter", "owner"), ("tripwire", "owner")]:
        with refusal("not_entitled"):
            keeper.open_case(run, source, signer)
    case = keeper.open_case(run, "owner")
    rescore = {"scorer": "exact", "evidence": random_hex(), "findings": random_hex()}
    for kind, wrong, fields in [
        (ev.ScorerHeld, "owner", {}),
        (ev.Suspended, "owner", {"role": Role.EVALUATOR}),
        (ev.Contained, "owner", {"receipt": random_hex()}),
        (ev.Rescored, "evaluator", rescore),
        (ev.Noted, "rival", {"note": ""}),
    ]:
        with refusal("not_entitled"):
            keeper.say(case, kind, wrong, **fields)
        assert isinstance(keeper.say(case, kind, "arbiter", **fields).events[-1].signed.event, kind)


def test_events_are_filed_together_or_not_at_all_and_never_twice(keeper):
    facts = {"source": "evaluator", "reason": "other", "alert": random_hex(), "clock": 1}
    with refusal("unknown_attempt"):
        keeper.file(ev.Opened(plan_digest=random_hex(), **facts), "evaluator")
    opened = ev.Opened(plan_digest=keeper.run().plan.digest, **facts)
    hold = ev.ScorerHeld(case=opened.case, clock=1)
    with refusal("not_entitled"):
        file_events(
            keeper.ledger, ev.sign(opened, keeper.key()), ev.sign(hold, keeper.key("owner"))
        )
    assert cases_of(keeper.ledger) == []
    for _ in range(2):
        file_events(keeper.ledger, ev.sign(opened, keeper.key()), ev.sign(hold, keeper.key()))
    assert [len(case.events) for case in cases_of(keeper.ledger)] == [2]


def test_an_ending_recorded_late_does_not_undo_a_ruling(keeper):
    plan = keeper.plan()
    run = Run(plan, keeper.count(plan), Outcome.COMPLETED)
    case = keeper.open_case(run)
    keeper.now += 99 * DAY
    keeper.say(case, ev.Resolved, "arbiter", verdict="upheld")
    write(keeper.ledger, record_ending, plan, run.outcome, {})
    assert found(keeper, case).state(keeper.now) is standing(keeper, run).state is State.UPHELD
