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


def found(keeper, case):
    return find_case(case, keeper.key_path("evaluator"), None)


def rule(keeper, case, *judges, verdict="upheld", lift=False):
    """As `case resolve` signs it, from the case as it now stands."""
    first = keeper.signer(judges[0])
    (signed,) = first.resolve(found(keeper, case), verdict, lift, "", None).to_send
    keeper.file(signed.event, *judges)


def unguarded(keeper, run):
    """The hold's state if every ruling that the keeper filed were believed."""
    history = keeper.history(run)
    (hold,) = holds_in(history.about(run.counted.attempt.scorer), history.checkpoint.keeper)
    return hold.state(keeper.now)


@pytest.mark.parametrize(
    ("outcome", "state"), [(Outcome.HELD, State.SUSPENDED), (Outcome.COMPLETED, State.DISPUTED)]
)
def test_a_hold_on_a_scorer_reaches_every_result_that_it_produced(keeper, outcome, state):
    reached = [keeper.run(plan=keeper.plan("rival"), sent=files(prompts="edited")), keeper.run()]
    others = [files(program="other"), files(**{"judge/judge.toml": "a judge"})]
    spared = [keeper.run(sent=each) for each in others]
    case = keeper.open_case(keeper.run(outcome))
    keeper.say(case, ev.ScorerHeld)
    assert [standing(keeper, run).state for run in reached + spared] == [state, state, None, None]
    with refusal("scorer_held"):
        keeper.count(keeper.plan("rival"))
    rule(keeper, case, "arbiter", lift=True)
    later = keeper.run(plan=keeper.plan("rival"))
    assert [standing(keeper, run).state for run in (reached[0], later)] == [State.UPHELD, None]
    export = keeper.export(later)
    assert case in export
    assert keeper.public("owner") not in export
    assert "gamed_grader" not in export


def test_a_hold_that_nobody_upholds_cannot_stall_a_released_result_for_ever(keeper):
    rivals = keeper.run(plan=keeper.plan("rival", alerts={"dispute_seconds": DAY}))
    unreleased = keeper.run(Outcome.HELD, keeper.plan("rival"))
    case = keeper.open_case(keeper.run(Outcome.ABORTED))
    keeper.say(case, ev.ScorerHeld)
    keeper.now += DAY - 1
    with refusal("result_suspended", case):
        standing(keeper, rivals).require_stands()
    keeper.now += 1
    assert standing(keeper, rivals).state is State.LAPSED
    assert standing(keeper, unreleased).state is State.SUSPENDED
    rule(keeper, case, "arbiter")
    assert standing(keeper, rivals).state is State.UPHELD


def test_a_keeper_cannot_name_itself_as_the_arbiter_of_a_hold(keeper):
    rivals, case = (
        keeper.run(plan=keeper.plan("rival")),
        find_case(keeper.open_case(keeper.run()), keeper.key_path("evaluator"), None),
    )
    reach = case.reach.model_copy(update={"arbiter": keeper.public("evaluator")})
    facts = {"case": case.id, "clock": 1}
    with keeper.ledger.writing():
        for event in (ev.ScorerHeld(**facts), ev.Resolved(verdict="upheld", **facts)):
            signed = ev.sign(event, keeper.key())
            filed = Filed(clock=keeper.now, series=case.attempt.series, signed=signed, reach=reach)
            keeper.ledger.append(filed)
    with refusal("not_entitled"):
        standing(keeper, rivals)


@pytest.mark.parametrize("judges", [["second key"], ["third key", "evaluator"]], ids=str)
@pytest.mark.parametrize("arbiter", ["arbiter", None])
def test_the_evaluator_cannot_strike_a_result_from_a_case_of_its_own_making(
    keeper, judges, arbiter
):
    victims = keeper.run(plan=keeper.plan(arbiter=arbiter))
    case = keeper.open_case(
        keeper.run(Outcome.ABORTED, keeper.plan("third key", arbiter="second key"))
    )
    keeper.say(case, ev.ScorerHeld)
    rule(keeper, case, *judges)
    assert unguarded(keeper, victims) is State.UPHELD
    standing(keeper, victims).require_stands()
    (hold,) = standing(keeper, victims).holds
    assert hold.state(keeper.now) is State.DISPUTED
    assert case_fields(hold, keeper.now)["on_evaluators_word"]
    assert "changes nothing here" in case_lines(hold, keeper.now)[-1]
    keeper.now += 14 * DAY
    assert standing(keeper, victims).state is State.LAPSED


def test_the_evaluator_cannot_revoke_a_hold_or_end_it_early_with_a_key_of_its_own(keeper):
    rivals, case = (
        keeper.run(plan=keeper.plan("rival")),
        found(keeper, keeper.open_case(keeper.run())),
    )
    lie = case.reach.model_copy(update={"arbiter": keeper.public("second key"), "lapses_at": 1})
    hold = ev.sign(ev.ScorerHeld(case=case.id, clock=1), keeper.key("arbiter"))
    ruling = ev.sign(
        ev.Resolved(case=case.id, clock=1, verdict="revoked"), keeper.key("second key")
    )
    with keeper.ledger.writing():
        for signed in (hold.countersigned(keeper.key()), ruling):
            filed = Filed(clock=keeper.now, series=case.attempt.series, signed=signed, reach=lie)
            keeper.ledger.append(filed)
    assert unguarded(keeper, rivals) is State.REVOKED
    assert standing(keeper, rivals).state is State.DISPUTED


@pytest.mark.parametrize("hidden", [False, True], ids=["added later", "hidden from the arbiter"])
def test_a_ruling_that_was_not_about_the_scorer_strikes_no_other_result(keeper, hidden):
    rivals, case = keeper.run(plan=keeper.plan("rival")), keeper.open_case(keeper.run())
    arbiter = keeper.signer("arbiter")
    (ruling,) = arbiter.resolve(found(keeper, case), "upheld", False, "", None).to_send
    hold = ev.sign(ev.ScorerHeld(case=case, clock=keeper.now), keeper.key())
    file_events(keeper.ledger, *((hold, ruling) if hidden else (ruling, hold)))
    assert (unguarded(keeper, rivals), standing(keeper, rivals).state) == (
        State.UPHELD,
        State.DISPUTED,
    )
    rule(keeper, case, "arbiter")  # This time it sees the hold.
    keeper.now += 999 * DAY
    assert standing(keeper, rivals).state is State.UPHELD
    revoke(keeper, case, round=3)
    assert standing(keeper, rivals).state is State.REVOKED


@pytest.mark.parametrize(("version", "state"), [(1, State.UPHELD), (2, State.DISPUTED)])
def test_a_version_1_ruling_reaches_only_results_of_its_own_time(keeper, version, state):
    rivals = keeper.run(plan=keeper.plan("rival", version=version))
    case = keeper.open_case(keeper.run())
    keeper.say(case, ev.ScorerHeld)
    keeper.say(case, ev.Resolved, "arbiter", verdict="upheld")
    assert standing(keeper, rivals).state is state


def test_both_parties_rule_for_their_own_results_and_for_no_rivals(keeper):
    rivals, ours = keeper.run(plan=keeper.plan("rival")), keeper.run()
    case = keeper.open_case(keeper.run())
    keeper.say(case, ev.ScorerHeld)
    rule(keeper, case, "evaluator", "owner")
    assert [standing(keeper, run).state for run in (ours, rivals)] == [State.UPHELD, State.DISPUTED]


def test_an_owner_does_not_countersign_a_hold_that_it_has_not_seen(keeper):
    unheld = found(keeper, keeper.open_case(keeper.run()))
    held = keeper.say(unheld.id, ev.ScorerHeld)
    evaluator, owner = keeper.signer("evaluator"), keeper.signer("owner")
    (half,) = evaluator.resolve(held, "upheld", False, "", None).to_send
    with refusal("other_ruling", "your other results"):
        owner.resolve(unheld, "upheld", False, "", half)
    (both,) = owner.resolve(held, "upheld", False, "", half).to_send
    assert both.signers == {keeper.public("owner"), keeper.public("evaluator")}
