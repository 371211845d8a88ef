"""Files and finds cases in a ledger, and says what they forbid."""

from collections.abc import Iterator, Mapping

from orchestrator.ledger.cases import ARBITER, Case, State
from orchestrator.ledger.entries import Ended, Filed, Peer, Sent
from orchestrator.ledger.events import (
    Opened,
    Quarantined,
    Resolved,
    ScorerHeld,
    SignedEvent,
    Suspended,
)
from orchestrator.ledger.store import Store
from orchestrator.protocol.attempt import Attempt, Terms
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.roles import Bundle, Outcome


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


def require_no_case(
    store: Store, terms: Terms, series: str, scorer: str | None, contents: Mapping[Bundle, str]
) -> None:
    """Refuses with the first thing that stands in the way, and names them all."""
    now = store.now()
    found = [
        (reason, f"{words} by case {case.id}")
        for reason, words, name in _subjects(store, terms, scorer, contents)
        for case in cases_named(store, f"bars {name}")
        if case.measures_bind(now)
    ]
    found += [
        ("case_open", f"case {case.id} about attempt {case.attempt.number} is open")
        for case in cases_named(store, f"opened {series}")
        if case.state(now) is State.SUSPENDED
    ]
    if found:
        problem = "; ".join(dict.fromkeys(words for _, words in found))
        advice = "The arbiter, or both parties together, can resolve it: see `blindeval case`."
        raise Refused(found[0][0], problem, advice)


def _subjects(
    store: Store, terms: Terms, scorer: str | None, contents: Mapping[Bundle, str]
) -> Iterator[tuple[str, str, str]]:
    for role, key in terms.keys.items():
        peer = store.latest(Peer, f"key {key}")
        known = store.find(Peer, f"account {peer.account}") if peer else []
        for each in {key, *(other.key for _, other in known)}:
            yield "identity_suspended", f"the {role} is suspended", each
    for bundle, name in (*terms.commitments.items(), *contents.items()):
        yield "artefact_quarantined", f"the upload of the {bundle.words} is quarantined", name
    if scorer:
        yield "scorer_held", "the scorer is held", scorer


def barred_by(store: Store, attempt: Attempt, event: object) -> list[str]:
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
