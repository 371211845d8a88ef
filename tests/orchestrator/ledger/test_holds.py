"""A hold on a scorer reaches other results, and only their own judges can rule on it for them."""

import pytest

from orchestrator.cli.case import find_case
from orchestrator.ledger.cases import events as ev
from orchestrator.ledger.cases.descriptions import case_fields, case_lines
from orchestrator.ledger.cases.docket import file_events
from orchestrator.ledger.cases.events import Filed
from orchestrator.ledger.cases.rules import State, holds_in
from orchestrator.protocol.outcomes import Outcome
from tests.orchestrator.ledger.support import DAY, files, revoke, standing
from tests.support import refusal


def found(desk, case):
    return find_case(case, desk.key_path("evaluator"), None)


def rule(desk, case, *judges, verdict="upheld", lift=False):
    """As `case resolve` signs it, from the case as it now stands."""
    first = desk.signer(judges[0])
    (signed,) = first.resolve(found(desk, case), verdict, lift, "", None).to_send
    desk.file(signed.event, *judges)


def unguarded(desk, run):
    """The hold's state if every ruling that the keeper filed were believed."""
    history = desk.history(run)
    (hold,) = holds_in(history.about(run.counted.attempt.scorer), history.checkpoint.keeper)
    return hold.state(desk.now)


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
    rule(desk, case, "arbiter", lift=True)
    later = desk.run(plan=desk.plan("rival"))
    assert [standing(desk, run).state for run in (reached[0], later)] == [State.UPHELD, None]
    export = desk.export(later)
    assert case in export
    assert desk.public("owner") not in export
    assert "gamed_grader" not in export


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
    rule(desk, case, "arbiter")
    assert standing(desk, rivals).state is State.UPHELD


def test_a_keeper_cannot_name_itself_as_the_arbiter_of_a_hold(desk):
    rivals, case = (
        desk.run(plan=desk.plan("rival")),
        find_case(desk.open_case(desk.run()), desk.key_path("evaluator"), None),
    )
    reach = case.reach.model_copy(update={"arbiter": desk.public("evaluator")})
    facts = {"case": case.id, "clock": 1}
    with desk.ledger.writing():
        for event in (ev.ScorerHeld(**facts), ev.Resolved(verdict="upheld", **facts)):
            signed = ev.sign(event, desk.key())
            filed = Filed(clock=desk.now, series=case.attempt.series, signed=signed, reach=reach)
            desk.ledger.append(filed)
    with refusal("not_entitled"):
        standing(desk, rivals)


@pytest.mark.parametrize("judges", [["second key"], ["third key", "evaluator"]], ids=str)
@pytest.mark.parametrize("arbiter", ["arbiter", None])
def test_the_evaluator_cannot_strike_a_result_from_a_case_of_its_own_making(desk, judges, arbiter):
    victims = desk.run(plan=desk.plan(arbiter=arbiter))
    case = desk.open_case(desk.run(Outcome.ABORTED, desk.plan("third key", arbiter="second key")))
    desk.say(case, ev.ScorerHeld)
    rule(desk, case, *judges)
    assert unguarded(desk, victims) is State.UPHELD
    standing(desk, victims).require_stands()
    (hold,) = standing(desk, victims).holds
    assert hold.state(desk.now) is State.DISPUTED
    assert case_fields(hold, desk.now)["on_evaluators_word"]
    assert "changes nothing here" in case_lines(hold, desk.now)[-1]
    desk.now += 14 * DAY
    assert standing(desk, victims).state is State.LAPSED


def test_the_evaluator_cannot_revoke_a_hold_or_end_it_early_with_a_key_of_its_own(desk):
    rivals, case = desk.run(plan=desk.plan("rival")), found(desk, desk.open_case(desk.run()))
    lie = case.reach.model_copy(update={"arbiter": desk.public("second key"), "lapses_at": 1})
    hold = ev.sign(ev.ScorerHeld(case=case.id, clock=1), desk.key("arbiter"))
    ruling = ev.sign(ev.Resolved(case=case.id, clock=1, verdict="revoked"), desk.key("second key"))
    with desk.ledger.writing():
        for signed in (hold.countersigned(desk.key()), ruling):
            filed = Filed(clock=desk.now, series=case.attempt.series, signed=signed, reach=lie)
            desk.ledger.append(filed)
    assert unguarded(desk, rivals) is State.REVOKED
    assert standing(desk, rivals).state is State.DISPUTED


@pytest.mark.parametrize("hidden", [False, True], ids=["added later", "hidden from the arbiter"])
def test_a_ruling_that_was_not_about_the_scorer_strikes_no_other_result(desk, hidden):
    rivals, case = desk.run(plan=desk.plan("rival")), desk.open_case(desk.run())
    arbiter = desk.signer("arbiter")
    (ruling,) = arbiter.resolve(found(desk, case), "upheld", False, "", None).to_send
    hold = ev.sign(ev.ScorerHeld(case=case, clock=desk.now), desk.key())
    file_events(desk.ledger, *((hold, ruling) if hidden else (ruling, hold)))
    assert (unguarded(desk, rivals), standing(desk, rivals).state) == (State.UPHELD, State.DISPUTED)
    rule(desk, case, "arbiter")  # This time it sees the hold.
    desk.now += 999 * DAY
    assert standing(desk, rivals).state is State.UPHELD
    revoke(desk, case, round=3)
    assert standing(desk, rivals).state is State.REVOKED


@pytest.mark.parametrize(("version", "state"), [(1, State.UPHELD), (2, State.DISPUTED)])
def test_a_version_1_ruling_reaches_only_results_of_its_own_time(desk, version, state):
    rivals = desk.run(plan=desk.plan("rival", version=version))
    case = desk.open_case(desk.run())
    desk.say(case, ev.ScorerHeld)
    desk.say(case, ev.Resolved, "arbiter", verdict="upheld")
    assert standing(desk, rivals).state is state


def test_both_parties_rule_for_their_own_results_and_for_no_rivals(desk):
    rivals, ours = desk.run(plan=desk.plan("rival")), desk.run()
    case = desk.open_case(desk.run())
    desk.say(case, ev.ScorerHeld)
    rule(desk, case, "evaluator", "owner")
    assert [standing(desk, run).state for run in (ours, rivals)] == [State.UPHELD, State.DISPUTED]


def test_an_owner_does_not_countersign_a_hold_that_it_has_not_seen(desk):
    unheld = found(desk, desk.open_case(desk.run()))
    held = desk.say(unheld.id, ev.ScorerHeld)
    evaluator, owner = desk.signer("evaluator"), desk.signer("owner")
    (half,) = evaluator.resolve(held, "upheld", False, "", None).to_send
    with refusal("other_ruling", "your other results"):
        owner.resolve(unheld, "upheld", False, "", half)
    (both,) = owner.resolve(held, "upheld", False, "", half).to_send
    assert both.signers == {desk.public("owner"), desk.public("evaluator")}
