"""Brings a ledger that was restored from a backup up to date."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from orchestrator.ledger import counting
from orchestrator.ledger.audit import more_names_of
from orchestrator.ledger.entries import decode_entry
from orchestrator.ledger.store import CATCH_UP, Store
from orchestrator.protocol.attempt import Attempt
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.manifest import Manifest
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.release import Value


@dataclass(frozen=True)
class Trace:
    """What a receipt or a workspace shows of an attempt that the key has signed for."""

    place: Path
    plan: Plan
    role: Role
    manifest: Manifest
    clock: int
    # The lost entry itself, which an owner's receipt lacks.
    attempt: Attempt | None
    files: counting.Files
    samples: Collection[str] = ()
    ending: tuple[Outcome, Mapping[str, Value | None]] | None = None


@dataclass(frozen=True)
class Recovery:
    """`uncounted` is how many attempts the traces' own numbers show to be missing still."""

    entries_restored: int
    forked: bool
    recounted: list[Path]
    uncounted: int


def lacks(store: Store, trace: Trace) -> bool:
    return store.latest(Attempt, trace.plan.digest) is None


def require_counted(store: Store, traces: Iterable[Trace]) -> None:
    for trace in _lacking(store, traces):
        problem = (
            f"{trace.place} shows an attempt that this key approved, and {store.path} lacks it"
        )
        raise Refused("ledger_shortened", problem, CATCH_UP)


def catch_up(
    store: Store, key: Ed25519PrivateKey, traces: Collection[Trace], accept_fork: bool
) -> Recovery:
    """`store` must have been opened with `is_behind`. Writes all of it, or nothing."""
    with store.writing(key):
        restored = _copy_from_mirror(store)
        lost = _lacking(store, traces)
        forked = bool(lost or store.histories_left())
        if forked and not accept_fork:
            raise Refused(
                "ledger_forked",
                f"no copy here has all the entries that {store.path} has lost. {len(lost):,} lost "
                "attempt(s) can be counted again from receipts and workspaces",
                "Put back a later copy of the ledger if there is one. Otherwise name every "
                "receipt and workspace since the backup, and pass --accept-fork. Readers will then "
                "see that the ledger does not continue those receipts.",
            )
        short: dict[str, int] = {}
        for trace in lost:
            counted = _count_again(store, trace)
            short[counted.series] = (trace.attempt or counted).number - counted.number
    if (seen := store.mirror.checkpoint) and not store.continues(seen):
        store.mirror.set_aside()
        store.witness()
    uncounted = sum(max(0, each) for each in short.values())
    return Recovery(restored, forked, [trace.place for trace in lost], uncounted)


def _lacking(store: Store, traces: Iterable[Trace]) -> list[Trace]:
    """One for each plan, the fullest, in the order of their approvals."""
    fullest = sorted(traces, key=lambda trace: (bool(trace.files), bool(trace.ending)))
    by_plan = {trace.plan.digest: trace for trace in fullest}
    lost = (trace for trace in by_plan.values() if lacks(store, trace))
    return sorted(lost, key=lambda each: (each.clock, each.attempt.number if each.attempt else 0))


def _copy_from_mirror(store: Store) -> int:
    """The very entries, so nothing forks. The key's signed checkpoint vouches for them."""
    seen, own = store.mirror.checkpoint, store.checkpoint
    if seen is None or seen.ledger != own.ledger or seen.size <= own.size:
        return 0
    seen.verify()
    store.require_keeper(seen.keeper)
    ours = zip(store.rows(own.size), store.mirror.entries(0, own.size), strict=False)
    if any(entry != theirs for (_, entry), theirs in ours):
        return 0
    for data in store.mirror.entries(own.size, seen.size):
        entry = decode_entry(data)
        is_first = isinstance(entry, Attempt) and not store.latest(Attempt, entry.terms.plan_digest)
        store.append(entry, more_names_of(store, entry, is_first))
    if not store.continues(seen):
        problem = f"the entries in {store.mirror.path} are not those of its checkpoint"
        raise Refused("ledger_damaged", problem, "Move it away, and repeat the command.")
    return seen.size - own.size


def _count_again(store: Store, trace: Trace) -> Attempt:
    """It has happened, so no budget or case can refuse it."""
    scorer = trace.attempt.scorer if trace.attempt else None
    counted = counting.record_past_attempt(
        store, trace.plan, trace.role, trace.manifest, trace.files, trace.samples, scorer
    )
    if trace.ending:
        counting.record_ending(store, trace.plan, *trace.ending)
    return counted
