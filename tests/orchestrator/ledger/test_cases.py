"""Who may say what in a case, what it then forbids, and how a result stands."""

import pytest

from orchestrator.cases.desk import find_case
from orchestrator.ledger import events as ev
from orchestrator.ledger.cases import State
from orchestrator.ledger.entries import Filed
from orchestrator.ledger.standing import standing_of
from orchestrator.ledger.wording import case_fields, case_lines
from orchestrator.protocol.roles import Bundle, Outcome, Role
from tests.orchestrator.ledger.support import DAY, Run, files, manifest_for, random_hex
from tests.support import refusal


def found(desk, prefix):
    return find_case(prefix, desk.ledger.store.path.with_suffix(""), None)


def standing(desk, run):
    return standing_of(desk.history(run), run, desk.now)


def revoke(desk, case, **fields):
    return desk.say(case, ev.Resolved, "arbiter", verdict="revoked", **fields)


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
        desk.ledger.file(desk.key(), changed)
    assert desk.ledger.file(desk.key(), signed).state(desk.now) is State.REVOKED


@pytest.mark.parametrize("of_scorer", [False, True])
def test_a_reader_refuses_a_ruling_that_the_keeper_wrote_alone(desk, of_scorer):
    rivals, run = desk.run(plan=desk.plan("rival")), desk.run(Outcome.HELD)
    case = desk.say(desk.open_case(run), ev.ScorerHeld)
    signed = ev.sign(ev.Resolved(case=case.id, clock=1, verdict="revoked"), desk.key())
    with desk.ledger.store.writing(desk.key()):
        forged = Filed(clock=1, series=case.attempt.series, signed=signed, reach=case.reach)
        desk.ledger.store.append(forged)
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
        desk.ledger.file(desk.key(), ev.sign(opened, desk.key()), ev.sign(hold, desk.key("owner")))
    assert desk.ledger.cases() == []
    for _ in range(2):
        desk.ledger.file(desk.key(), ev.sign(opened, desk.key()), ev.sign(hold, desk.key()))
    assert [len(case.events) for case in desk.ledger.cases()] == [2]


def test_quarantined_weights_are_refused_from_anyone_until_the_measure_is_lifted(desk):
    run, plan = desk.run(), desk.plan("rival")
    case = desk.open_case(run)
    desk.say(case, ev.Quarantined, bundle=Bundle.WEIGHTS)
    desk.say(case, ev.Resolved, "arbiter", verdict="upheld")
    same = manifest_for(plan, weights=run.counted.attempt.terms.commitments[Bundle.WEIGHTS])
    with refusal("artefact_quarantined", case):
        desk.count(plan, same)
    assert desk.number() == 2
    desk.say(case, ev.Resolved, "arbiter", verdict="upheld", lift=True, round=2)
    assert (desk.number(plan, same), standing(desk, run).state) == (1, State.UPHELD)


def test_the_keepers_own_upload_stays_quarantined_under_a_new_salt(desk):
    desk.say(desk.open_case(desk.run()), ev.Quarantined, bundle=Bundle.PROMPTS)
    with refusal("artefact_quarantined"):
        desk.count()
    assert desk.number(sent=files(prompts="repaired")) == 2


def test_a_suspension_covers_every_benchmark_and_key_and_ends_with_its_case(desk):
    desk.say(desk.open_case(desk.run()), ev.Suspended, role=Role.OWNER)
    desk.ledger.add_benchmark(desk.key(), "other")
    desk.ledger.add_party(desk.key(), desk.public("new"), "new", desk.public("owner"))
    plan, sent = desk.plan("new", benchmark="other"), files(prompts="other")
    with refusal("identity_suspended"):
        desk.count(plan, sent=sent)
    desk.now += 14 * DAY
    assert desk.number(plan, sent=sent) == 1


@pytest.mark.parametrize(
    ("outcome", "state"), [(Outcome.HELD, State.SUSPENDED), (Outcome.COMPLETED, State.DISPUTED)]
)
def test_a_hold_on_a_scorer_reaches_every_result_that_it_produced(desk, outcome, state):
    reached = [desk.run(plan=desk.plan("rival"), sent=files(prompts="edited")), desk.run()]
    others = [files(program="other"), files(**{"judge/judge.toml": "a judge"})]
    spared = [desk.run(sent=each) for each in others]
    case = desk.open_case(desk.run(outcome))
    desk.say(case, ev.ScorerHeld)
    assert [standing(desk, run).state for run in reached + spared] == [state, state, None, None]
    with refusal("scorer_held"):
        desk.count(desk.plan("rival"))
    desk.say(case, ev.Resolved, "arbiter", verdict="upheld", lift=True)
    later = desk.run(plan=desk.plan("rival"))
    assert [standing(desk, run).state for run in (reached[0], later)] == [State.UPHELD, None]
    export = desk.export(later)
    assert case in export
    assert desk.public("owner") not in export
    assert "gamed_grader" not in export


def test_a_hold_placed_after_the_ruling_strikes_other_results_for_good(desk):
    rivals, case = desk.run(plan=desk.plan("rival")), desk.open_case(desk.run())
    desk.say(case, ev.Resolved, "arbiter", verdict="upheld")
    desk.say(case, ev.ScorerHeld, "arbiter")
    desk.now += 999 * DAY
    assert standing(desk, rivals).state is State.UPHELD
    revoke(desk, case, round=2)
    assert standing(desk, rivals).state is State.REVOKED


def test_an_ending_recorded_late_does_not_undo_a_ruling(desk):
    plan = desk.plan()
    run = Run(plan, desk.count(plan), Outcome.COMPLETED)
    case = desk.open_case(run)
    desk.now += 99 * DAY
    desk.say(case, ev.Resolved, "arbiter", verdict="upheld")
    desk.ledger.record_ending(desk.key(), plan, run.outcome, {})
    assert found(desk, case).state(desk.now) is standing(desk, run).state is State.UPHELD


def test_a_hold_that_nobody_upholds_cannot_stall_a_released_result_for_ever(desk):
    rivals = desk.run(plan=desk.plan("rival", alerts={"dispute_seconds": DAY}))
    unreleased = desk.run(Outcome.HELD, desk.plan("rival"))
    case = desk.open_case(desk.run(Outcome.ABORTED))
    desk.say(case, ev.ScorerHeld)
    desk.now += DAY - 1
    with refusal("result_suspended", case):
        standing(desk, rivals).require_stands()
    desk.now += 1
    assert standing(desk, rivals).state is State.LAPSED
    assert standing(desk, unreleased).state is State.SUSPENDED
    desk.say(case, ev.Resolved, "arbiter", verdict="upheld")
    assert standing(desk, rivals).state is State.UPHELD


@pytest.mark.parametrize("judges", [["arbiter"], ["owner", "evaluator"]], ids=str)
def test_a_reader_is_told_when_its_plan_does_not_name_those_who_ruled_on_a_hold(desk, judges):
    rivals, ours = desk.run(plan=desk.plan("rival")), desk.run()
    case = desk.open_case(desk.run())
    desk.say(case, ev.ScorerHeld)
    desk.say(case, ev.Resolved, *judges, verdict="upheld")
    for run, strangers in [(ours, False), (rivals, judges != ["arbiter"])]:
        (hold,) = standing(desk, run).holds
        assert case_fields(hold, desk.now)["on_evaluators_word"] is strangers
        assert ("evaluator's word" in case_lines(hold, desk.now)[-1]) is strangers


def test_a_keeper_cannot_name_itself_as_the_arbiter_of_a_hold(desk):
    rivals, case = desk.run(plan=desk.plan("rival")), found(desk, desk.open_case(desk.run()))
    reach = case.reach.model_copy(update={"arbiter": desk.public("evaluator")})
    facts = {"case": case.id, "clock": 1}
    with desk.ledger.store.writing(desk.key()):
        for event in (ev.ScorerHeld(**facts), ev.Resolved(verdict="upheld", **facts)):
            signed = ev.sign(event, desk.key())
            filed = Filed(clock=desk.now, series=case.attempt.series, signed=signed, reach=reach)
            desk.ledger.store.append(filed)
    with refusal("not_entitled"):
        standing(desk, rivals)
