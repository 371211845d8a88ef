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


def found(desk, prefix):
    return find_case(prefix, desk.ledger.path.with_suffix(""), None)


def test_an_open_case_suspends_the_result_and_blocks_a_rerun_until_it_is_revoked(desk):
    earlier, run = desk.run(), desk.run(Outcome.HELD)
    case = desk.open_case(run, "tripwire", signer="evaluator")
    desk.now += 999 * DAY
    with refusal("result_suspended", case):
        standing(desk, run).require_stands()
    with refusal("case_open", case):
        desk.count()
    assert standing(desk, earlier).state is None
    assert desk.number(desk.plan("rival")) == 1
    revoke(desk, case)
    standing(desk, run).require_stands()
    assert desk.number() == 3


def test_a_case_records_its_provenance(desk):
    run, receipt = desk.run(Outcome.HELD), random_hex()
    case = desk.open_case(run, "owner")
    desk.say(case, ev.Contained, containment_ms=42)
    desk.say(case, ev.Contained, receipt=receipt)
    proof = {"evidence": random_hex(), "findings": random_hex()}
    desk.say(case, ev.Rescored, "arbiter", scorer="exact", agrees=False, **proof)
    (seen,) = desk.history(run).cases()
    assert seen == found(desk, case[:6])
    assert {
        "raised_by": ["owner"],
        "opened_at": desk.now,
        "reason": "gamed_grader",
        "containment_ms": 42,
        "receipt": receipt,
        "commitments": run.counted.attempt.terms.commitments,
        "scorer": run.counted.attempt.scorer,
    }.items() <= case_fields(seen, desk.now).items()
    assert "contained within 42 ms" in case_lines(seen, desk.now)[3]


def test_a_dispute_hides_nothing_blocks_nothing_and_lapses(desk):
    run = desk.run()
    case = desk.open_case(run, "owner")
    desk.now += 14 * DAY - 1
    old_export = desk.history(run)
    standing(desk, run).require_stands()
    assert (standing(desk, run).state, desk.number()) == (State.DISPUTED, 2)
    desk.now += 1
    assert standing(desk, run).state is State.LAPSED
    # An older export cannot show that it was not upheld in its last second.
    assert standing_of(old_export, run, desk.now).state is State.DISPUTED
    with refusal("case_closed"):
        desk.say(case, ev.Resolved, "arbiter", verdict="upheld")
    with refusal("already_disputed"):
        desk.open_case(run, "owner")
    for _ in range(2):
        desk.open_case(run, "arbiter")


def test_the_raisers_clock_cannot_prolong_a_dispute(desk):
    run = desk.run()
    facts = {"source": "owner", "reason": "other", "alert": random_hex()}
    opened = ev.Opened(plan_digest=run.plan.digest, clock=desk.now + 999 * DAY, **facts)
    assert desk.file(opened, "owner").lapses_at == desk.now + 14 * DAY


def test_a_keeper_that_omits_the_ending_cannot_hide_a_released_score(desk):
    plan = desk.plan()
    run = Run(plan, desk.count(plan), Outcome.COMPLETED)
    assert found(desk, desk.open_case(run)).state(desk.now) is State.SUSPENDED
    assert standing(desk, run).state is State.DISPUTED


@pytest.mark.parametrize("judges", [["arbiter"], ["owner", "evaluator"]], ids=str)
def test_only_the_arbiter_or_both_parties_can_rule(desk, judges):
    run = desk.run()
    case = desk.open_case(run)
    for signers in (["owner"], ["evaluator"], ["evaluator", "evaluator"], ["evaluator", "rival"]):
        with refusal("not_entitled"):
            desk.say(case, ev.Resolved, *signers, verdict="upheld")
    desk.say(case, ev.Resolved, *judges, verdict="upheld")
    desk.now += 999 * DAY
    with refusal("result_struck", case):
        standing(desk, run).require_stands()


def test_a_signature_cannot_be_moved_to_another_event(desk):
    case = desk.open_case(desk.run())
    signed = ev.sign(ev.Resolved(case=case, clock=1, verdict="revoked"), desk.key("arbiter"))
    changed = signed.model_copy(update={"event": ev.Resolved(case=case, clock=1, verdict="upheld")})
    with refusal("bad_signature"):
        file_events(desk.ledger, changed)
    assert file_events(desk.ledger, signed).state(desk.now) is State.REVOKED


@pytest.mark.parametrize("of_scorer", [False, True])
def test_a_reader_refuses_a_ruling_that_the_keeper_wrote_alone(desk, of_scorer):
    rivals, run = desk.run(plan=desk.plan("rival")), desk.run(Outcome.HELD)
    case = desk.say(desk.open_case(run), ev.ScorerHeld)
    signed = ev.sign(ev.Resolved(case=case.id, clock=1, verdict="revoked"), desk.key())
    with desk.ledger.writing():
        forged = Filed(clock=1, series=case.attempt.series, signed=signed, reach=case.reach)
        desk.ledger.append(forged)
    with refusal("not_entitled"):
        standing(desk, rivals if of_scorer else run)


def test_the_parties_cannot_overturn_the_arbiter_and_rulings_come_in_order(desk):
    case = desk.open_case(desk.run())
    desk.say(case, ev.Resolved, "arbiter", verdict="upheld")
    with refusal("not_entitled"):
        desk.say(case, ev.Resolved, "owner", "evaluator", verdict="revoked", round=2)
    with refusal("wrong_round"):
        revoke(desk, case)
    assert revoke(desk, case, round=2).state(desk.now) is State.REVOKED
    with refusal("case_closed"):
        desk.say(case, ev.Resolved, "arbiter", verdict="upheld", round=3)


def test_each_event_needs_its_own_signer(desk):
    run = desk.run(Outcome.HELD)
    for source, signer in [("owner", "evaluator"), ("arbiter", "owner"), ("tripwire", "owner")]:
        with refusal("not_entitled"):
            desk.open_case(run, source, signer)
    case = desk.open_case(run, "owner")
    rescore = {"scorer": "exact", "evidence": random_hex(), "findings": random_hex()}
    for kind, wrong, fields in [
        (ev.ScorerHeld, "owner", {}),
        (ev.Suspended, "owner", {"role": Role.EVALUATOR}),
        (ev.Contained, "owner", {"receipt": random_hex()}),
        (ev.Rescored, "evaluator", rescore),
        (ev.Noted, "rival", {"note": ""}),
    ]:
        with refusal("not_entitled"):
            desk.say(case, kind, wrong, **fields)
        assert isinstance(desk.say(case, kind, "arbiter", **fields).events[-1].signed.event, kind)


def test_events_are_filed_together_or_not_at_all_and_never_twice(desk):
    facts = {"source": "evaluator", "reason": "other", "alert": random_hex(), "clock": 1}
    with refusal("unknown_attempt"):
        desk.file(ev.Opened(plan_digest=random_hex(), **facts), "evaluator")
    opened = ev.Opened(plan_digest=desk.run().plan.digest, **facts)
    hold = ev.ScorerHeld(case=opened.case, clock=1)
    with refusal("not_entitled"):
        file_events(desk.ledger, ev.sign(opened, desk.key()), ev.sign(hold, desk.key("owner")))
    assert cases_of(desk.ledger) == []
    for _ in range(2):
        file_events(desk.ledger, ev.sign(opened, desk.key()), ev.sign(hold, desk.key()))
    assert [len(case.events) for case in cases_of(desk.ledger)] == [2]


def test_an_ending_recorded_late_does_not_undo_a_ruling(desk):
    plan = desk.plan()
    run = Run(plan, desk.count(plan), Outcome.COMPLETED)
    case = desk.open_case(run)
    desk.now += 99 * DAY
    desk.say(case, ev.Resolved, "arbiter", verdict="upheld")
    write(desk.ledger, record_ending, plan, run.outcome, {})
    assert found(desk, case).state(desk.now) is standing(desk, run).state is State.UPHELD
