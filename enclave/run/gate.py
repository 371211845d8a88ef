"""The one way out: turns a run's ending into what the plan lets the parties and arbiter see."""

import math
import secrets
import time
from dataclasses import dataclass, field

from orchestrator.protocol.alerts import CONTAINMENT_MS, RunAlert
from orchestrator.protocol.outcomes import FAILED, OVER_BUDGET, Cause, Outcome, Reason, Source
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.release import Metric, Value
from orchestrator.protocol.sealing import seal_to
from orchestrator.protocol.transcript import Recorder, Summary, transcript_context
from orchestrator.protocol.view import SALT_BYTES, View


@dataclass(frozen=True)
class Ending:
    """How a run ended, in full."""

    outcome: Outcome
    cause: str = field(default="", repr=False)
    scores: dict[str, Value | None] = field(default_factory=dict, repr=False)
    response_lines: bytes = field(default=b"", repr=False)
    alert: Reason | None = None
    diagnosis: Cause | None = field(default=None, repr=False)
    reached_at: float = field(default_factory=time.monotonic, repr=False)
    # When the last process of both programs was gone.
    contained_at: float = field(default=math.inf, repr=False)


def alert_of(ending: Ending) -> RunAlert | None:
    if ending.alert is None:
        return None
    taken_ms = 1000 * (ending.contained_at - ending.reached_at)
    return RunAlert(
        source=Source.EVALUATION_PROGRAM if ending.outcome is Outcome.HELD else Source.TRIPWIRE,
        reason=ending.alert,
        contained_ms=next((bound for bound in CONTAINMENT_MS if taken_ms <= bound), None),
    )


def sealed_transcript(ending: Ending, recorder: Recorder, plan: Plan, instance_key: str) -> bytes:
    """Empty unless the plan keeps one. Its length then depends on the plan alone."""
    if not (plan.arbiter and plan.alerts.transcript_bytes):
        return b""
    summary = Summary(
        outcome=ending.outcome,
        reason=ending.alert,
        cause=ending.cause,
        symbols=tuple(
            each.symbol_for(ending.scores.get(each.name)) for each in plan.release.metrics
        ),
        complete=recorder.complete,
    )
    context = transcript_context(plan.digest, instance_key)
    return seal_to(bytes.fromhex(plan.arbiter.seal_key), recorder.close(summary), context)


def views_of(ending: Ending, plan: Plan) -> dict[Role, View]:
    release, completed = plan.release, ending.outcome is Outcome.COMPLETED
    if not completed:  # The capacity counts one view for each other outcome and cause.
        ending = Ending(ending.outcome, diagnosis=ending.diagnosis)

    def cause(role: Role) -> str | None:
        is_own = ending.outcome in (FAILED[role], OVER_BUDGET[role])
        return None if plan.version == 1 else (is_own and ending.diagnosis) or ""

    def symbol(metric: Metric, role: Role) -> int:
        measured = metric.symbol_for(ending.scores.get(metric.name))
        return metric.shown_to(role, measured) if completed else measured

    return {
        role: View(
            release,
            role,
            salt=secrets.token_bytes(SALT_BYTES),
            symbols=tuple(symbol(metric, role) for metric in release.metrics_for(role)),
            response_lines=ending.response_lines if release.responses_bytes_for(role) else b"",
            cause=cause(role),
        )
        for role in Role
    }
