"""The cases in the keeper's own ledger: filing them, finding them, and what they forbid.

The other party can change what it uploads, so a measure stops all work between the two parties of
its case. It reaches the keeper's work with others only if the keeper signed it, or they name the
same arbiter: the case's own arbiter may be the other party's second key.
"""

from collections.abc import Iterable

from orchestrator.ledger.accounts import known_peer
from orchestrator.ledger.cases import events
from orchestrator.ledger.cases.events import Filed, Opened, Quarantined, ScorerHeld, Suspended
from orchestrator.ledger.cases.rules import Case, State
from orchestrator.ledger.entries import Sent, keepers_role, others_key
from orchestrator.ledger.store import Ledger
from orchestrator.protocol.attempt import Entry, Terms
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.parties import ARBITER

# A refusal's reason and its words for each measure, from the gravest.
_OBJECTIONS = [
    (Suspended, "identity_suspended", "the {0.role} is suspended"),
    (Quarantined, "artefact_quarantined", "the upload of the {0.bundle.words} is quarantined"),
    (ScorerHeld, "scorer_held", "the scorer is held"),
]


def cases_of(ledger: Ledger, names: Iterable[str] = ("opened",)) -> list[Case]:
    """All of them, or those that have an event under any of these names."""
    found = (filed for name in names for filed in ledger.find(Filed, name))
    ids = dict.fromkeys(filed.event.case for filed in found)
    return [case for each in ids if (case := _load_case(ledger, each))]


def file_events(ledger: Ledger, *signed: events.SignedEvent) -> Case:
    """File all the events or none, and return the case of the last."""
    with ledger.writing():
        return [_file_event(ledger, each) for each in signed][-1]


def case_names(ledger: Ledger, entry: Entry) -> list[str]:
    """The names under which a case's event is indexed. Any other entry has none."""
    if not isinstance(entry, Filed):
        return []
    event = entry.event
    if isinstance(event, Opened):
        return [event.case, "opened", f"opened {entry.series}"]
    case = _load_case(ledger, event.case) if isinstance(event, events.Measure) else None
    barred = _barred_by(ledger, case, event) if case else []
    return [event.case, *(f"bars {each}" for each in barred)]


def _load_case(ledger: Ledger, case_id: str) -> Case | None:
    filed = ledger.find(Filed, case_id)
    if filed and isinstance(opened := filed[0].event, Opened):
        return _replay(ledger, opened, filed)
    return None


def _replay(ledger: Ledger, opened: Opened, filed: list[Filed]) -> Case:
    advice = "A case is about a run that this key approved."
    attempt = ledger.require_attempt(opened.plan_digest, advice)
    return Case.replay(attempt, ledger.outcome(opened.plan_digest), filed)


def _file_event(ledger: Ledger, signed: events.SignedEvent) -> Case:
    """An event that the case already has changes nothing."""
    event, case = signed.event, _load_case(ledger, signed.event.case)
    if case is None:
        if not isinstance(event, Opened):
            problem = f"this ledger has no case {event.case}"
            raise Refused("unknown_case", problem, "File the event that opens it first.")
        case = _replay(ledger, event, [])
    elif isinstance(event, Opened) or event in (each.event for each in case.events):
        case.who_signed(signed)
        return case
    holds_scorer = any(isinstance(each, ScorerHeld) for each in (*case.measures, event))
    reach = case.reach if holds_scorer and isinstance(event, ScorerHeld | events.Resolved) else None
    filed = Filed(clock=ledger.now(), series=case.attempt.series, signed=signed, reach=reach)
    case = case.after(filed)
    if isinstance(event, Opened):
        _require_first_dispute(ledger, case)
    ledger.append(filed, case_names(ledger, filed))
    return case


def _require_first_dispute(ledger: Ledger, case: Case) -> None:
    """Otherwise a loser could open the next dispute as each one lapsed."""
    if case.lapses_at is None or ARBITER in case.raised_by:
        return
    for earlier in cases_of(ledger, [f"opened {case.attempt.series}"]):
        if earlier.attempt == case.attempt and set(case.raised_by) <= set(earlier.raised_by):
            raiser = case.title(case.raised_by[0])
            problem = f"the {raiser} has already disputed this result, in {earlier.id}"
            raise Refused("already_disputed", problem, "Add to that case, or ask the arbiter.")


def require_no_case(ledger: Ledger, terms: Terms, other: str, series: str, uses: set[str]) -> None:
    """Refuses a run with the gravest thing that stands in its way, and names them all.

    `other` is the other party's key. `uses` has the keeper's key, contents and scorer.
    """
    now, uses = ledger.now(), uses | set(terms.commitments.values())
    with_measures = cases_of(ledger, ledger.names(Filed, "bars "))
    binding = [case for case in with_measures if case.measures_bind(now)]
    found = [
        (reason, f"{words.format(filed.event)} by case {case.id}")
        for kind, reason, words in _OBJECTIONS
        for case in binding
        for filed in case.events
        if isinstance(filed.event, kind)
        if _is_with(ledger, case, other) or _reaches(ledger, case, filed, terms, uses)
    ]
    found += [
        ("case_open", f"case {case.id} about attempt {case.attempt.number} is open")
        for case in cases_of(ledger, [f"opened {series}"])
        if case.state(now) is State.SUSPENDED
    ]
    if found:
        problem = "; ".join(dict.fromkeys(words for _, words in found))
        advice = (
            "A new upload or plan changes nothing between the case's parties. The arbiter, or both "
            "parties together, can end it: see `blindeval case resolve`."
        )
        raise Refused(found[0][0], problem, advice)
    if not known_peer(ledger, other):
        _require_nobody_barred(binding)


def _barred_by(ledger: Ledger, case: Case, measure: events.Event) -> list[str]:
    """The commitment and content, the key or the scorer that a measure is about."""
    terms = case.attempt.terms
    if isinstance(measure, Quarantined):
        bundle, sent = case.upload(measure.bundle), ledger.latest(Sent, terms.plan_digest)
        content = sent.contents.get(bundle) if sent else None
        return [terms.commitments[bundle], *([content] if content else [])]
    if isinstance(measure, Suspended):
        return [key for party, key in terms.keys.items() if terms.role_of(party) is measure.role]
    return [case.attempt.scorer]


def _is_with(ledger: Ledger, case: Case, key: str) -> bool:
    """Whether this is any key of the case's other party."""
    first, second = known_peer(ledger, others_key(case.attempt)), known_peer(ledger, key)
    return first is not None and second is not None and first.account == second.account


def _reaches(ledger: Ledger, case: Case, filed: Filed, terms: Terms, uses: set[str]) -> bool:
    """Whether a measure forbids a run with a third party."""
    keeper = case.attempt.terms.keys[case.attempt.keeper]
    is_accepted = not filed.signed.signers.isdisjoint({keeper, terms.arbiter})
    is_about_it = not uses.isdisjoint(_barred_by(ledger, case, filed.event))
    return is_about_it and (is_accepted or _is_on_the_other(case, filed.event))


def _is_on_the_other(case: Case, measure: events.Event) -> bool:
    if isinstance(measure, Quarantined):
        return measure.bundle.kind.role is not keepers_role(case.attempt)
    return isinstance(measure, Suspended) and measure.role is not keepers_role(case.attempt)


def _require_nobody_barred(binding: list[Case]) -> None:
    """Only the keeper can tell a newcomer from a barred party with a new key and a new name."""
    for case in binding:
        if any(_is_on_the_other(case, measure) for measure in case.measures):
            raise Refused(
                "unknown_party",
                f"the ledger has never seen this key, and case {case.id} holds a party that "
                "could return under a new one",
                "Find out whose it is. Then run `blindeval ledger add-party NEW.pub` with "
                "--distinct, or with --same-as OLD.pub.",
            )
