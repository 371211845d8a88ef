"""The one way out: turns a run's ending into what the plan lets the parties and arbiter see."""

import heapq
import math
import secrets
import time
from dataclasses import dataclass, field

from orchestrator.protocol.alerts import CONTAINMENT_MS, RunAlert
from orchestrator.protocol.generated import broker_pb2 as pb
from orchestrator.protocol.limits import KIB
from orchestrator.protocol.outcomes import FAILED, OVER_BUDGET, Cause, Outcome, Reason, Source
from orchestrator.protocol.parties import PartyId
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.release import SALT_BYTES, Release, Reply, Value, View, omitted_line
from orchestrator.protocol.sealing import seal_to
from orchestrator.protocol.slots import Kind
from orchestrator.protocol.transcript import Recorder, Summary, transcript_context

_ITEM_CHARACTERS = KIB // 4
_COUNT_BYTES = len(omitted_line(2**32))


@dataclass(eq=False)
class Ending:
    """How a run ended, in full."""

    outcome: Outcome
    # Free text, which only a rehearsal and the arbiter's transcript show.
    detail: str = field(default="", repr=False)
    # A plain crash raises none.
    alert: Reason | None = None
    # For the party whose program failed.
    cause: Cause | None = field(default=None, repr=False)
    scores: dict[str, Value | None] = field(default_factory=dict, repr=False)
    response_lines: bytes = field(default=b"", repr=False)
    reached_at: float = field(default_factory=time.monotonic, repr=False)
    # When the last process of every program was gone.
    contained_at: float = field(default=math.inf, repr=False)


class ProgramFault(Ending, Exception):
    """An ending that a program brought about. The broker raises it."""


def over_budget(kind: Kind, budget: Cause, how: str = "") -> ProgramFault:
    detail = f"it went over the plan's {budget}{how and ': '}{how}"
    return ProgramFault(OVER_BUDGET[kind], detail, Reason.BROKEN_BUDGET, budget)


class Responses:
    """Keeps the replies that the plan releases: the benchmark's first ones, as many as fit."""

    def __init__(self, release: Release) -> None:
        self._cap = release.responses_bytes
        self._with_thinking = "evaluator" in release.thinking_to
        self._room = self._cap - _COUNT_BYTES
        self._seen = 0
        # Negated positions and numbers, so the benchmark's last reply is the first to go.
        self._kept: list[tuple[int, int, bytes]] = []
        self._omitted_from = math.inf

    def keep(self, places: list[tuple[int, str]], replies: pb.Generations) -> None:
        """`places` has the position and the item of each request."""
        for (position, item), reply in zip(places, replies.items, strict=False):
            self._seen += 1
            if position >= self._omitted_from:
                continue
            line = Reply(
                item[:_ITEM_CHARACTERS] or f"request {self._seen}",
                reply.text,
                reply.stop_reason,
                reply.thinking if self._with_thinking else "",
            ).line()
            heapq.heappush(self._kept, (-position, -self._seen, line))
            self._room -= len(line)
            while self._room < 0 and self._kept:
                negated, _, line = heapq.heappop(self._kept)
                self._omitted_from, self._room = -negated, self._room + len(line)

    def lines(self) -> bytes:
        kept = (line for _, _, line in sorted(self._kept, reverse=True))
        lines = b"".join(kept) + omitted_line(self._seen - len(self._kept))
        return lines if len(lines) <= self._cap else b""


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
        cause=ending.detail,
        symbols=tuple(
            each.symbol_for(ending.scores.get(each.name)) for each in plan.release.metrics
        ),
        complete=recorder.complete,
    )
    context = transcript_context(plan.digest, instance_key)
    return seal_to(bytes.fromhex(plan.arbiter.seal_key), recorder.close(summary), context)


def views_of(ending: Ending, plan: Plan) -> dict[PartyId, View]:
    release, views = plan.release, {}
    # The bit count allows one view for each other outcome and cause.
    completed = ending.outcome is Outcome.COMPLETED
    for party in plan.parties:
        symbols = tuple(
            metric.shown_to(party, metric.symbol_for(ending.scores.get(metric.name)))
            if completed
            else metric.symbol_for(None)
            for metric in release.metrics_for(party)
        )
        size = release.responses_bytes_for(party)
        # Padded here, so that the front has the same amount to read whatever the programs did.
        lines = (ending.response_lines if completed and size else b"").ljust(size, b"\0")
        kind = plan.slot_of(party).kind
        is_own_failure = ending.outcome in (FAILED[kind], OVER_BUDGET[kind])
        cause = None if plan.version == 1 else (is_own_failure and ending.cause) or ""
        salt = secrets.token_bytes(SALT_BYTES)
        views[party.id] = View(release, party, salt, symbols, lines, cause)
    return views
