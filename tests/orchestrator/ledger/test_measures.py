"""A measure binds its party whatever it sends next, and locks nobody out of other work."""

from unittest import mock

import pytest

from orchestrator.ledger.accounts import add_benchmark, add_peer
from orchestrator.ledger.cases import events as ev
from orchestrator.ledger.cases.docket import file_events
from orchestrator.ledger.cases.rules import State
from orchestrator.ledger.store import Ledger
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import Role
from orchestrator.protocol.slots import Bundle
from tests.orchestrator.ledger.support import (
    DAY,
    count_in,
    files,
    manifest_for,
    random_hex,
    revoke,
    standing,
    write,
)
from tests.support import refusal

MEASURES = [
    (ev.Quarantined, {"bundle": Bundle("weights")}, "artefact_quarantined"),
    (ev.Quarantined, {"bundle": Bundle("prompts")}, "artefact_quarantined"),
    (ev.Quarantined, {"bundle": Bundle("evaluation_program")}, "artefact_quarantined"),
    (ev.ScorerHeld, {}, "scorer_held"),
]
AGAINST_THE_OWNER = [MEASURES[0], (ev.Suspended, {"role": Role.OWNER}, "identity_suspended")]
AGAINST_THE_EVALUATOR = [
    *MEASURES[1:],
    (ev.Suspended, {"role": Role.EVALUATOR}, "identity_suspended"),
]


def upheld(keeper, kind, signer="evaluator", run=None, **fields):
    case = keeper.open_case(run or keeper.run())
    keeper.say(case, kind, signer, **fields)
    keeper.say(case, ev.Resolved, "arbiter", verdict="upheld")
    return case


def lift(keeper, case):
    keeper.say(case, ev.Resolved, "arbiter", verdict="upheld", lift=True, round=2)


@pytest.mark.parametrize(("kind", "fields", "reason"), MEASURES)
def test_a_measure_binds_its_party_whatever_it_uploads_next(keeper, kind, fields, reason):
    case = upheld(keeper, kind, **fields)
    keeper.now += 999 * DAY
    write(keeper.ledger, add_benchmark, "other")
    write(keeper.ledger, add_peer, keeper.public("second"), "Second", keeper.public("owner"))
    changed = files(prompts="one byte changed", program="one byte changed")
    # Each manifest has new commitments, as a new salt or a changed byte would give.
    for plan in (
        keeper.plan(),
        keeper.plan(name="A new name"),
        keeper.plan("second", arbiter="a friend"),
        keeper.plan(arbiter=None),
    ):
        with refusal(reason, case):
            keeper.count(plan, sent=changed)
    with refusal(reason, case):
        keeper.count(keeper.plan(benchmark="other"), sent=files(prompts="other", program="other"))
    with refusal(reason, case):
        keeper.tally(keeper.plan())  # before launch
    with mock.patch("orchestrator.ledger.cases.docket._is_with", return_value=False):
        assert keeper.number(sent=changed) == 2
    lift(keeper, case)
    assert keeper.number() == 3


@pytest.mark.parametrize(("kind", "fields", "reason"), AGAINST_THE_OWNER)
def test_a_held_party_cannot_return_under_a_new_key(keeper, kind, fields, reason):
    keeper.count(keeper.plan("known"))
    case = upheld(keeper, kind, **fields)
    with refusal("key_changed"):
        keeper.count(keeper.plan("new", name="Owner"))
    with refusal("unknown_party", case):
        keeper.count(keeper.plan("new", name="Another name"))
    with mock.patch("orchestrator.ledger.cases.docket._require_nobody_barred"):
        assert keeper.number(keeper.plan("unasked")) == 1
    write(keeper.ledger, add_peer, keeper.public("new"), "Another name", keeper.public("owner"))
    with refusal(reason, case):
        keeper.count(keeper.plan("new", name="Another name"))
    # The keeper alone lets a newcomer in, and those it knows go on as before.
    write(keeper.ledger, add_peer, keeper.public("newcomer"), "newcomer")
    assert [keeper.number(keeper.plan(who)) for who in ("newcomer", "known")] == [1, 2]


def test_quarantined_weights_are_refused_from_anyone_until_the_measure_is_lifted(keeper):
    keeper.count(keeper.plan("rival"))
    run, plan = keeper.run(), keeper.plan("rival", arbiter=None)
    case = upheld(keeper, ev.Quarantined, "arbiter", run, bundle=Bundle("weights"))
    same = manifest_for(plan, weights=run.counted.attempt.terms.commitments[Bundle("weights")])
    with refusal("artefact_quarantined", case):
        keeper.count(plan, same)
    lift(keeper, case)
    assert (keeper.number(plan, same), standing(keeper, run).state) == (2, State.UPHELD)


def test_what_the_keeper_quarantined_of_its_own_is_sent_to_nobody_under_a_new_salt(keeper):
    case = keeper.open_case(keeper.run())
    keeper.say(case, ev.Quarantined, bundle=Bundle("prompts"))
    with refusal("artefact_quarantined"):
        keeper.count(keeper.plan("rival", arbiter=None))
    assert keeper.number(keeper.plan("rival"), sent=files(prompts="repaired")) == 1
    revoke(keeper, case)
    assert keeper.number() == 2


@pytest.mark.parametrize(("kind", "fields", "reason"), AGAINST_THE_EVALUATOR)
def test_an_owners_own_arbiter_cannot_stop_the_evaluators_other_work(keeper, kind, fields, reason):
    run = keeper.run(Outcome.HELD)
    case = upheld(keeper, kind, "arbiter", run, **fields)
    for plan in (keeper.plan(arbiter=None), keeper.plan("one who names that arbiter")):
        with refusal(reason, case):
            keeper.count(plan)
    assert keeper.number(keeper.plan("rival", arbiter=None)) == 1
    assert keeper.number(keeper.plan("rival", arbiter="an honest arbiter")) == 2


@pytest.mark.parametrize(("kind", "fields", "reason"), [*AGAINST_THE_OWNER, MEASURES[-1]])
def test_an_evaluators_own_arbiter_cannot_stop_the_owners_other_work(keeper, kind, fields, reason):
    def approve(plan):
        manifest = manifest_for(plan, weights="11" * 32, evaluation_program="22" * 32)
        sent = {Bundle("weights"): {"model": "a"}}
        return count_in(ledger, plan, plan.model, manifest, sent).attempt.number

    with Ledger(keeper.key_path("owner")) as ledger:
        approve(plan := keeper.plan())
        facts = {"source": "arbiter", "reason": "other", "alert": random_hex(), "clock": 1}
        opened = ev.Opened(plan_digest=plan.digest, **facts)
        said = (opened, kind(case=opened.case, clock=1, **fields))
        file_events(ledger, *(ev.sign(each, keeper.key("arbiter")) for each in said))
        with refusal(reason):
            approve(keeper.plan(arbiter=None, benchmark="renamed"))
        with refusal(reason):
            approve(keeper.plan(evaluator="another"))
        assert approve(keeper.plan(evaluator="another", arbiter=None)) == 1


def test_a_suspension_covers_every_benchmark_and_key_and_ends_with_its_case(keeper):
    keeper.say(keeper.open_case(keeper.run()), ev.Suspended, role=Role.OWNER)
    write(keeper.ledger, add_benchmark, "other")
    write(keeper.ledger, add_peer, keeper.public("new"), "new", keeper.public("owner"))
    plan, sent = keeper.plan("new", benchmark="other"), files(prompts="other")
    with refusal("identity_suspended"):
        keeper.count(plan, sent=sent)
    keeper.now += 14 * DAY
    assert keeper.number(plan, sent=sent) == 1
