"""A case in plain words, and as fields for `--json`."""

from typing import Any

from orchestrator.ledger.cases import events
from orchestrator.ledger.cases.rules import Case, Hold, State
from orchestrator.ledger.entries import moment
from orchestrator.protocol.outcomes import Source

_AGREES = {True: "agrees", False: "disagrees", None: "is with the arbiter"}
_IGNORED = (
    "The evaluator filed a ruling that {} it. That changes nothing here: this plan's arbiter, or "
    "both its parties, did not sign it about this scorer."
)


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
    heading = f"Case {case.id}: {state_words(case, at)}."
    if isinstance(case, Hold):
        return [
            heading,
            f"It is about another attempt, and has held this scorer since {moment(case.held_at)}.",
            *(_IGNORED.format(each.event.verdict) for each in case.ignored[-1:]),
        ]
    attempt = case.attempt
    return [
        heading,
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
        has_ended = any(isinstance(each.event, events.Contained) for each in case.events)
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
                **filed.event.model_dump(mode="json"),
                "filed_at": filed.clock,
                "signed_by": case.who_signed(filed.signed),
            }
            for filed in case.events
        ],
    }


def _event_line(case: Case, filed: events.Filed) -> str:
    who = " and the ".join(sorted(map(case.title, case.who_signed(filed.signed))))
    note = f' Note: "{text}"' if (text := getattr(filed.event, "note", "")) else ""
    return f"{moment(filed.clock)}, signed by the {who}: {_event_words(case, filed.event)}.{note}"


def _event_words(case: Case, event: events.Event) -> str:
    match event:
        case events.Opened():
            return f"alert from the {case.title(event.source)}, for {event.reason}"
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
