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


def upheld(desk, kind, signer="evaluator", run=None, **fields):
    case = desk.open_case(run or desk.run())
    desk.say(case, kind, signer, **fields)
    desk.say(case, ev.Resolved, "arbiter", verdict="upheld")
    return case


def lift(desk, case):
    desk.say(case, ev.Resolved, "arbiter", verdict="upheld", lift=True, round=2)


@pytest.mark.parametrize(("kind", "fields", "reason"), MEASURES)
def test_a_measure_binds_its_party_whatever_it_uploads_next(desk, kind, fields, reason):
    case = upheld(desk, kind, **fields)
    desk.now += 999 * DAY
    write(desk.ledger, add_benchmark, "other")
    write(desk.ledger, add_peer, desk.public("second"), "Second", desk.public("owner"))
    changed = files(prompts="one byte changed", program="one byte changed")
    # Each manifest has new commitments, as a new salt or a changed byte would give.
    for plan in (
        desk.plan(),
        desk.plan(name="A new name"),
        desk.plan("second", arbiter="a friend"),
        desk.plan(arbiter=None),
    ):
        with refusal(reason, case):
            desk.count(plan, sent=changed)
    with refusal(reason, case):
        desk.count(desk.plan(benchmark="other"), sent=files(prompts="other", program="other"))
    with refusal(reason, case):
        desk.tally(desk.plan())  # before launch
    with mock.patch("orchestrator.ledger.cases.docket._is_with", return_value=False):
        assert desk.number(sent=changed) == 2
    lift(desk, case)
    assert desk.number() == 3


@pytest.mark.parametrize(("kind", "fields", "reason"), AGAINST_THE_OWNER)
def test_a_held_party_cannot_return_under_a_new_key(desk, kind, fields, reason):
    desk.count(desk.plan("known"))
    case = upheld(desk, kind, **fields)
    with refusal("key_changed"):
        desk.count(desk.plan("new", name="Owner"))
    with refusal("unknown_party", case):
        desk.count(desk.plan("new", name="Another name"))
    with mock.patch("orchestrator.ledger.cases.docket._require_nobody_barred"):
        assert desk.number(desk.plan("unasked")) == 1
    write(desk.ledger, add_peer, desk.public("new"), "Another name", desk.public("owner"))
    with refusal(reason, case):
        desk.count(desk.plan("new", name="Another name"))
    # The keeper alone lets a newcomer in, and those it knows go on as before.
    write(desk.ledger, add_peer, desk.public("newcomer"), "newcomer")
    assert [desk.number(desk.plan(who)) for who in ("newcomer", "known")] == [1, 2]


def test_quarantined_weights_are_refused_from_anyone_until_the_measure_is_lifted(desk):
    desk.count(desk.plan("rival"))
    run, plan = desk.run(), desk.plan("rival", arbiter=None)
    case = upheld(desk, ev.Quarantined, "arbiter", run, bundle=Bundle("weights"))
    same = manifest_for(plan, weights=run.counted.attempt.terms.commitments[Bundle("weights")])
    with refusal("artefact_quarantined", case):
        desk.count(plan, same)
    lift(desk, case)
    assert (desk.number(plan, same), standing(desk, run).state) == (2, State.UPHELD)


def test_what_the_keeper_quarantined_of_its_own_is_sent_to_nobody_under_a_new_salt(desk):
    case = desk.open_case(desk.run())
    desk.say(case, ev.Quarantined, bundle=Bundle("prompts"))
    with refusal("artefact_quarantined"):
        desk.count(desk.plan("rival", arbiter=None))
    assert desk.number(desk.plan("rival"), sent=files(prompts="repaired")) == 1
    revoke(desk, case)
    assert desk.number() == 2


@pytest.mark.parametrize(("kind", "fields", "reason"), AGAINST_THE_EVALUATOR)
def test_an_owners_own_arbiter_cannot_stop_the_evaluators_other_work(desk, kind, fields, reason):
    run = desk.run(Outcome.HELD)
    case = upheld(desk, kind, "arbiter", run, **fields)
    for plan in (desk.plan(arbiter=None), desk.plan("one who names that arbiter")):
        with refusal(reason, case):
            desk.count(plan)
    assert desk.number(desk.plan("rival", arbiter=None)) == 1
    assert desk.number(desk.plan("rival", arbiter="an honest arbiter")) == 2


@pytest.mark.parametrize(("kind", "fields", "reason"), [*AGAINST_THE_OWNER, MEASURES[-1]])
def test_an_evaluators_own_arbiter_cannot_stop_the_owners_other_work(desk, kind, fields, reason):
    def approve(plan):
        manifest = manifest_for(plan, weights="11" * 32, evaluation_program="22" * 32)
        sent = {Bundle("weights"): {"model": "a"}}
        return count_in(ledger, plan, plan.model, manifest, sent).attempt.number

    with Ledger(desk.key_path("owner")) as ledger:
        approve(plan := desk.plan())
        facts = {"source": "arbiter", "reason": "other", "alert": random_hex(), "clock": 1}
        opened = ev.Opened(plan_digest=plan.digest, **facts)
        said = (opened, kind(case=opened.case, clock=1, **fields))
        file_events(ledger, *(ev.sign(each, desk.key("arbiter")) for each in said))
        with refusal(reason):
            approve(desk.plan(arbiter=None, benchmark="renamed"))
        with refusal(reason):
            approve(desk.plan(evaluator="another"))
        assert approve(desk.plan(evaluator="another", arbiter=None)) == 1


def test_a_suspension_covers_every_benchmark_and_key_and_ends_with_its_case(desk):
    desk.say(desk.open_case(desk.run()), ev.Suspended, role=Role.OWNER)
    write(desk.ledger, add_benchmark, "other")
    write(desk.ledger, add_peer, desk.public("new"), "new", desk.public("owner"))
    plan, sent = desk.plan("new", benchmark="other"), files(prompts="other")
    with refusal("identity_suspended"):
        desk.count(plan, sent=sent)
    desk.now += 14 * DAY
    assert desk.number(plan, sent=sent) == 1
