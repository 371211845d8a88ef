"""Files and finds cases in a ledger."""

from orchestrator.ledger.cases.events import (
    Opened,
    Quarantined,
    Resolved,
    ScorerHeld,
    SignedEvent,
    Suspended,
)
from orchestrator.ledger.cases.rules import ARBITER, Case
from orchestrator.ledger.entries import Ended, Filed, Sent
from orchestrator.ledger.store import Store
from orchestrator.protocol.attempt import Attempt
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.outcomes import Outcome


def load_case(store: Store, case_id: str) -> Case | None:
    events = [filed for _, filed in store.find(Filed, case_id)]
    if not events or not isinstance(opened := events[0].signed.event, Opened):
        return None
    return Case.replay(_attempt(store, opened), outcome_of(store, opened.plan_digest), events)


def cases_named(store: Store, name: str) -> list[Case]:
    ids = dict.fromkeys(filed.signed.event.case for _, filed in store.find(Filed, name))
    return [case for each in ids if (case := load_case(store, each))]


def file_event(store: Store, signed: SignedEvent) -> Case:
    """Called while writing. An event that the case already has changes nothing."""
    event, case = signed.event, load_case(store, signed.event.case)
    if case is None:
        if not isinstance(event, Opened):
            problem = f"this ledger has no case {event.case}"
            raise Refused("unknown_case", problem, "File the event that opens it first.")
        case = Case(_attempt(store, event), outcome_of(store, event.plan_digest), ())
    elif isinstance(event, Opened) or event in (each.signed.event for each in case.events):
        case.who_signed(signed)
        return case
    holds_scorer = any(isinstance(each, ScorerHeld) for each in (*case.measures, event))
    reaches = holds_scorer and isinstance(event, ScorerHeld | Resolved)
    filed = Filed(
        clock=store.now(),
        series=case.attempt.series,
        signed=signed,
        reach=case.reach if reaches else None,
    )
    case = case.after(filed)
    if isinstance(event, Opened):
        _require_first_dispute(store, case)
    store.append(filed, barred_by(store, case.attempt, event))
    return case


def cases_with_measures(store: Store) -> list[Case]:
    found = (case for name in store.names(Filed, "bars ") for case in cases_named(store, name))
    return list({case.id: case for case in found}.values())


def barred_by(store: Store, attempt: Attempt, event: object) -> list[str]:
    """The names under which a measure is indexed: one for each thing that it is about."""
    match event:
        case Quarantined(bundle=bundle):
            sent = store.latest(Sent, attempt.terms.plan_digest)
            names = [attempt.terms.commitments[bundle], sent and sent.contents.get(bundle)]
        case Suspended(role=role):
            names = [attempt.terms.keys[role]]
        case ScorerHeld():
            names = [attempt.scorer]
        case _:
            names = []
    return [f"bars {name}" for name in names if name]


def _require_first_dispute(store: Store, case: Case) -> None:
    """Otherwise a loser could open the next dispute as each one lapsed."""
    if case.lapses_at is None or ARBITER in case.raised_by:
        return
    for earlier in cases_named(store, f"opened {case.attempt.series}"):
        if earlier.attempt == case.attempt and set(case.raised_by) <= set(earlier.raised_by):
            problem = f"the {case.raised_by[0]} has already disputed this result, in {earlier.id}"
            raise Refused("already_disputed", problem, "Add to that case, or ask the arbiter.")


def _attempt(store: Store, opened: Opened) -> Attempt:
    if attempt := store.latest(Attempt, opened.plan_digest):
        return attempt
    problem = f"{store.path} has no attempt under plan {opened.plan_digest[:16]}"
    raise Refused("unknown_attempt", problem, "A case is about a run that this key approved.")


def outcome_of(store: Store, plan_digest: str) -> Outcome | None:
    ended = store.latest(Ended, plan_digest)
    return ended.outcome if ended else None
