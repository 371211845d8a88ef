"""Counts and cases in plain words, and as fields for `--json`."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from orchestrator.ledger.cases import events
from orchestrator.ledger.cases.holds import Hold
from orchestrator.ledger.cases.rules import Case, State
from orchestrator.ledger.endings import Ending, Remark, ending_words
from orchestrator.ledger.entries import Filed
from orchestrator.ledger.standing import Standing
from orchestrator.plan.wording import span
from orchestrator.protocol.outcomes import Source

_AGREES = {True: "agrees", False: "disagrees", None: "is with the arbiter"}
_IGNORED = (
    "The evaluator filed a ruling that {} it. That changes nothing here: this plan's arbiter, or "
    "both its parties, did not sign it about this scorer."
)


def moment(clock: int) -> str:
    """By addition, since Windows' own conversion fails after the year 3000."""
    time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=min(clock, 253_402_300_799))
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"


def endings(outcomes: Iterable[Ending]) -> str:
    counts = Counter(outcomes).most_common()
    return ", ".join(f"{n:,} {ending_words(outcome)}" for outcome, n in counts)


def place_words(standing: Standing) -> str:
    if standing.number is None:
        return f"no attempt spent, beside {standing.attempts:,}"
    return f"attempt {standing.number:,} of {standing.attempts:,}"


def all_endings(standing: Standing) -> str:
    return endings([*standing.outcomes, *[Remark.NEVER_LOADED] * standing.unspent])


def standing_words(standing: Standing) -> str:
    return (
        f"{place_words(standing)} by this owner on the "
        f"benchmark {standing.attempt.terms.benchmark} ({all_endings(standing)}), "
        f"in an export signed {span(standing.age)} ago, at {moment(standing.as_of)}"
    )


def cases_words(standing: Standing) -> str:
    if standing.state is State.DISPUTED:
        return "the result is DISPUTED, and stands unless that is upheld"
    return "none is open or upheld" if standing.reaching else "none reaches this result"


def standing_fields(standing: Standing) -> dict[str, Any]:
    return {
        "outcomes": Counter(outcome or "unknown" for outcome in standing.outcomes),
        "never_loaded": standing.unspent,
        "as_of": standing.as_of,
        "age_seconds": standing.age,
        "disputed": standing.state is State.DISPUTED,
        "cases": [case_fields(case, standing.as_of) for case in standing.reaching],
    }


def state_words(case: Case | Hold, at: int) -> str:
    state, lapses = case.state(at), moment(case.lapses_at or 0)
    unless = f"; it lapses at {lapses} unless upheld" * (case.lapses_at is not None)
    return {
        State.UPHELD: "upheld, so the result is struck",
        State.SUSPENDED: f"open, so the result is suspended{unless}",
        State.DISPUTED: f"open, so the result is disputed{unless}",
        State.LAPSED: f"lapsed at {lapses} without being upheld",
        State.REVOKED: "revoked",
    }[state]


def case_lines(case: Case | Hold, at: int) -> list[str]:
    """A heading, then its details."""
    if isinstance(case, Hold):
        return [
            f"Case {case.id}: {state_words(case, at)}.",
            f"It is about another attempt, and has held this scorer since {moment(case.held_at)}.",
            *(_IGNORED.format(each.event.verdict) for each in case.ignored[-1:]),
        ]
    attempt = case.attempt
    return [
        f"Case {case.id}: {state_words(case, at)}.",
        f"It is about attempt {attempt.number} on the benchmark {attempt.terms.benchmark}"
        f"{' (SIMULATED)' * attempt.terms.simulated}.",
        *(_event_line(case, filed) for filed in case.events),
        f"Time to containment: {_containment_words(case)}.",
    ]


def _containment_words(case: Case) -> str:
    """Says whose clock gave the figure, or why there is none."""
    taken = case.containment_ms
    if case.opened.source in (Source.EVALUATION_PROGRAM, Source.TRIPWIRE):
        if taken is not None:
            return f"at most {taken:,} ms, by the enclave's clock"
        has_ended = any(isinstance(each.signed.event, events.Contained) for each in case.events)
        return "over a second, by the enclave's clock" if has_ended else "not recorded"
    if taken is not None:
        return f"{taken:,} ms, by its signer's own clock"
    if case.opened.signed_alert:
        return "not recorded until the raiser's file is, since only the raiser times it"
    if case.opened.receipt:
        return "none, since the run had already ended"
    return "none, since no enclave was seen to take this alert"


def case_fields(case: Case | Hold, at: int) -> dict[str, Any]:
    fields = {"id": case.id, "state": case.state(at), "lapses_at": case.lapses_at}
    if isinstance(case, Hold):
        return {
            **fields,
            "holds_scorer": case.reach.scorer,
            "held_at": case.held_at,
            "ruled_by": sorted(case.signers),
            "on_evaluators_word": bool(case.ignored),
        }
    terms = case.attempt.terms
    return {
        **fields,
        "simulated": terms.simulated,
        "source": case.opened.source,
        "reason": case.opened.reason,
        "raised_by": case.raised_by,
        "raised_at": case.opened.clock,
        "opened_at": case.opened_at,
        "containment_ms": case.containment_ms,
        "containment": _containment_words(case),
        "plan_digest": terms.plan_digest,
        "benchmark": terms.benchmark,
        "attempt": case.attempt.number,
        "outcome": case.outcome,
        "commitments": dict(terms.commitments),
        "scorer": case.attempt.scorer,
        "receipt": case.receipt,
        "evidence": case.evidence,
        "measures_bind": bool(case.measures) and case.measures_bind(at),
        "events": [
            {
                **filed.signed.event.model_dump(mode="json"),
                "filed_at": filed.clock,
                "signed_by": case.who_signed(filed.signed),
            }
            for filed in case.events
        ],
    }


def _event_line(case: Case, filed: Filed) -> str:
    event, who = filed.signed.event, " and the ".join(case.who_signed(filed.signed))
    note = f' Note: "{text}"' if (text := getattr(event, "note", "")) else ""
    return f"{moment(filed.clock)}, signed by the {who}: {_event_words(event)}.{note}"


def _event_words(event: events.Event) -> str:
    match event:
        case events.Opened():
            return f"alert from the {event.source.replace('_', ' ')}, for {event.reason}"
        case events.Contained(containment_ms=None):
            return "the run has ended"
        case events.Contained():
            return f"contained within {event.containment_ms:,} ms"
        case events.Quarantined():
            return f"quarantined the {event.bundle.words}"
        case events.Suspended():
            return f"suspended the {event.role}"
        case events.ScorerHeld():
            return "held the scorer, and every result that it produced"
        case events.Noted():
            return "added a note"
        case events.Rescored():
            return f"re-scored the evidence with {event.scorer}; the result {_AGREES[event.agrees]}"
        case events.Resolved():
            scorer = " and the hold on the scorer" * bool(event.scorers)
            return f"{event.verdict} the alert{scorer}{', and lifted its measures' * event.lift}"
