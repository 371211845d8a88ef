"""Brings a ledger that was restored from a backup up to date."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from orchestrator.ledger.attempts import Candidate, Proposal, record_ending
from orchestrator.ledger.cases.docket import case_names
from orchestrator.ledger.history import decode_entry
from orchestrator.ledger.store import CATCH_UP, Ledger
from orchestrator.protocol.attempt import Attempt
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.release import Value


@dataclass(frozen=True)
class Trace:
    """What a receipt or a workspace shows of an attempt that the key has signed for."""

    place: Path
    proposal: Proposal
    clock: int
    # The lost entry itself, which an owner's receipt lacks.
    attempt: Attempt | None
    ending: tuple[Outcome, Mapping[str, Value | None]] | None = None


@dataclass(frozen=True)
class Recovery:
    """`uncounted` is how many attempts the traces' own numbers show to be missing still."""

    entries_restored: int
    forked: bool
    recounted: list[Path]
    uncounted: int


def require_counted(ledger: Ledger, traces: Iterable[Trace]) -> None:
    for trace in _lacking(ledger, traces):
        shown = f"{trace.place} shows an attempt that this key approved"
        raise Refused("ledger_shortened", f"{shown}, and {ledger.path} lacks it", CATCH_UP)


def catch_up(ledger: Ledger, traces: Collection[Trace], accept_fork: bool) -> Recovery:
    """`ledger` must have been opened with `is_behind`. Writes all of it, or nothing."""
    with ledger.writing():
        restored = _copy_from_mirror(ledger)
        lost = _lacking(ledger, traces)
        forked = bool(lost or ledger.histories_left())
        if forked and not accept_fork:
            raise Refused(
                "ledger_forked",
                f"no copy here has all the entries that {ledger.path} has lost. {len(lost):,} lost "
                "attempt(s) can be counted again from receipts and workspaces",
                "Put back a later copy of the ledger if there is one. Otherwise name every "
                "receipt and workspace since the backup, and pass --accept-fork. Readers will then "
                "see that the ledger does not continue those receipts.",
            )
        short: dict[str, int] = {}
        # These have happened, so no budget or case can refuse them.
        for trace in lost:
            scorer = trace.attempt.scorer if trace.attempt else None
            counted = Candidate(ledger, trace.proposal).append(scorer)
            if trace.ending:
                record_ending(ledger, trace.proposal.plan, *trace.ending)
            short[counted.series] = (trace.attempt or counted).number - counted.number
    if (seen := ledger.mirror.checkpoint) and not ledger.continues(seen):
        ledger.mirror.set_aside()
        ledger.witness()
    uncounted = sum(max(0, each) for each in short.values())
    return Recovery(restored, forked, [trace.place for trace in lost], uncounted)


def _lacking(ledger: Ledger, traces: Iterable[Trace]) -> list[Trace]:
    """One for each plan, the fullest, in the order of their approvals."""
    fullest = sorted(traces, key=lambda trace: (bool(trace.proposal.files), bool(trace.ending)))
    by_plan = {trace.proposal.plan.digest: trace for trace in fullest}
    lost = (trace for plan_digest, trace in by_plan.items() if not ledger.attempt(plan_digest))
    return sorted(lost, key=lambda each: (each.clock, each.attempt.number if each.attempt else 0))


def _copy_from_mirror(ledger: Ledger) -> int:
    """Puts back the same entries, so nothing forks. The mirror's checkpoint vouches for them."""
    seen, own = ledger.mirror.checkpoint, ledger.checkpoint
    if seen is None or seen.ledger != own.ledger or seen.size <= own.size:
        return 0
    seen.verify()
    ledger.require_keeper(seen.keeper)
    ours = zip(ledger.rows(own.size), ledger.mirror.entries(0, own.size), strict=False)
    if any(entry != theirs for (_, entry), theirs in ours):
        return 0
    for data in ledger.mirror.entries(own.size, seen.size):
        entry = decode_entry(data)
        ledger.append(entry, case_names(ledger, entry))
    if not ledger.continues(seen):
        problem = f"the entries in {ledger.mirror.path} are not those of its checkpoint"
        raise Refused("ledger_damaged", problem, "Move it away, and repeat the command.")
    return seen.size - own.size
