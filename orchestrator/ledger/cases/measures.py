"""Which approvals a ledger's cases forbid.

An upload is known only by what its party chose to send, so a measure stops all work between the
two parties of its case. It reaches the keeper's work with others only if the keeper signed it, or
they name the same arbiter: the case's own arbiter may be the other party's second key.
"""

from collections.abc import Iterator, Mapping

from orchestrator.ledger import accounts
from orchestrator.ledger.cases import casework
from orchestrator.ledger.cases.events import Measure, Quarantined, ScorerHeld, Suspended
from orchestrator.ledger.cases.rules import Case, State
from orchestrator.ledger.entries import Filed
from orchestrator.ledger.store import Store
from orchestrator.protocol.attempt import Terms
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.parties import Role
from orchestrator.protocol.slots import Bundle

# From the gravest.
_REASONS: dict[type[Measure], str] = {
    Suspended: "identity_suspended",
    Quarantined: "artefact_quarantined",
    ScorerHeld: "scorer_held",
}


def require_no_case(
    store: Store,
    terms: Terms,
    keeper: Role,
    series: str,
    scorer: str,
    contents: Mapping[Bundle, str],
) -> None:
    """Refuses with the first thing that stands in the way, and names them all."""
    now, other = store.now(), terms.keys[keeper.other]
    binding = [case for case in casework.cases_with_measures(store) if case.measures_bind(now)]
    things = {terms.keys[keeper], *terms.commitments.values(), *contents.values(), scorer}
    found = [
        (reason, f"{_words(measure)} by case {case.id}")
        for kind, reason in _REASONS.items()
        for case in binding
        for measure, filed in _measures(case)
        if isinstance(measure, kind)
        if _is_with(store, case, other) or _reaches(store, case, measure, filed, terms, things)
    ]
    found += [
        ("case_open", f"case {case.id} about attempt {case.attempt.number} is open")
        for case in casework.cases_named(store, f"opened {series}")
        if case.state(now) is State.SUSPENDED
    ]
    if found:
        problem = "; ".join(dict.fromkeys(words for _, words in found))
        advice = (
            "A new upload or plan changes nothing between the case's parties. The arbiter, or both "
            "parties together, can end it: see `blindeval case resolve`."
        )
        raise Refused(found[0][0], problem, advice)
    _require_no_stranger(store, other, binding)


def _measures(case: Case) -> Iterator[tuple[Measure, Filed]]:
    return ((e, filed) for filed in case.events if isinstance(e := filed.signed.event, Measure))


def _is_with(store: Store, case: Case, key: str) -> bool:
    """Whether this is any key of the case's other party."""
    theirs = case.attempt.terms.keys[case.attempt.keeper.other]
    first, second = (accounts.known_peer(store, each) for each in (theirs, key))
    return first is not None and second is not None and first.account == second.account


def _reaches(
    store: Store, case: Case, measure: Measure, filed: Filed, terms: Terms, things: set[str]
) -> bool:
    """Whether a measure forbids a run with a third party, which would use `things`."""
    names = casework.barred_by(store, case.attempt, measure)
    keeper = case.attempt.terms.keys[case.attempt.keeper]
    is_accepted = not filed.signed.signers.isdisjoint({keeper, terms.arbiter})
    is_about_it = any(f"bars {thing}" in names for thing in things)
    return is_about_it and (is_accepted or _is_on_the_other(case, measure))


def _is_on_the_other(case: Case, measure: Measure) -> bool:
    other = case.attempt.keeper.other
    if isinstance(measure, Quarantined):
        return measure.bundle in (other.asset, other.program)
    return isinstance(measure, Suspended) and measure.role is other


def _require_no_stranger(store: Store, key: str, binding: list[Case]) -> None:
    """Only the keeper can tell a newcomer from a held party with a new key and a new name."""
    if accounts.known_peer(store, key):
        return
    for case in binding:
        if any(_is_on_the_other(case, measure) for measure in case.measures):
            raise Refused(
                "unknown_party",
                f"the ledger has never seen this key, and case {case.id} holds a party that "
                "could return under a new one",
                "Find out whose it is. Then run `blindeval ledger add-party NEW.pub` with "
                "--distinct, or with --same-as OLD.pub.",
            )


def _words(measure: Measure) -> str:
    if isinstance(measure, Quarantined):
        return f"the upload of the {measure.bundle.words} is quarantined"
    return (
        f"the {measure.role} is suspended"
        if isinstance(measure, Suspended)
        else "the scorer is held"
    )
