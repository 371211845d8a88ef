"""Finds a key's attempts in receipts and workspaces, which outlive a restored ledger."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from orchestrator.confined.dataset import DESCRIPTION
from orchestrator.ledger.counting import Files
from orchestrator.ledger.recovery import Trace
from orchestrator.party.results import stored_result
from orchestrator.protocol.attempt import Counted
from orchestrator.protocol.errors import BadInput, BlindevalError
from orchestrator.protocol.manifest import Manifest
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.receipt.file import read_receipt
from orchestrator.storage import stored
from orchestrator.storage.workspace import RECEIPT, Record, Sampled, Sealed, Workspace


class Tallied(Record):
    """The ledger's proof of this workspace's attempt, for a run that may leave no receipt."""

    FILE = "tallied"
    plan: Plan
    manifest: Manifest
    counted: Counted


_TALLIED = "tallied.json"


def traces_near(keeper: str, places: Iterable[Path]) -> Iterator[Trace]:
    """In each place, and in the folders directly inside it. Others' files are passed over."""
    for place in {each.resolve() for each in places}:
        with contextlib.suppress(OSError):
            for folder in (place, *sorted(place.iterdir())):
                for path in (folder / _TALLIED, folder / RECEIPT):
                    with contextlib.suppress(OSError, BlindevalError, stored.Damaged):
                        if path.is_file() and (trace := _trace_in(keeper, path)):
                            yield trace


def traces_named(keeper: str, path: Path) -> list[Trace]:
    if path.is_dir():
        found = list(traces_near(keeper, [path]))
    else:
        found = [trace] if (trace := _in_receipt(keeper, path)) else []
    if not found:
        problem = f"{path} shows no attempt that this key approved"
        raise BadInput("unknown_attempt", problem, "Name a receipt or a workspace of this key.")
    return found


def _trace_in(keeper: str, path: Path) -> Trace | None:
    return _in_record(keeper, path) if path.name == _TALLIED else _in_receipt(keeper, path)


def _in_record(keeper: str, path: Path) -> Trace | None:
    record = stored.load(path, Tallied)
    if record is None or record.counted.checkpoint.keeper != keeper:
        return None
    plan, manifest, attempt = record.plan, record.manifest, record.counted.attempt
    record.counted.verify(
        plan, manifest.instance_key, manifest.commitments, plan.party(attempt.keeper)
    )
    return Trace(path, plan, attempt.keeper, manifest, attempt.clock, attempt, {})


def _in_receipt(keeper: str, path: Path) -> Trace | None:
    """Only the key's own approval is believed, so the enclave's evidence need not be judged."""
    receipt = read_receipt(path)
    plan, manifest = receipt.plan, receipt.manifest
    for role, approval in receipt.approvals.items():
        if manifest and plan.party(role).public_key == keeper and role in receipt.exchanges:
            manifest.require_for(plan, receipt.instance_key)
            approval.verify(plan, manifest, receipt.exchanges[role])
            attempt = approval.counted.attempt if approval.counted else None
            return Trace(path, plan, role, manifest, approval.clock, attempt, {})
    return None


def with_its_folder(trace: Trace) -> Trace:
    """Adds what was sent and how the run ended, as far as the files beside it say."""
    workspace, role = Workspace(trace.place.parent), trace.role
    if (files := _sent(workspace, trace)) and role is Role.OWNER:
        sampled = workspace.load(Sampled)
        trace = replace(trace, samples=sampled.samples if sampled else ())
    result = stored_result(workspace, trace.plan, trace.plan.party(role))
    if result and read_receipt(result.receipt).plan == trace.plan:
        trace = replace(trace, ending=(result.outcome, result.metrics))
    return replace(trace, files=files)


def _sent(workspace: Workspace, trace: Trace) -> Files:
    files = {}
    for bundle in trace.plan.bundles(trace.role):
        index = sealed.index if (sealed := workspace.load(Sealed, bundle)) else None
        if index and index.commitment(bundle) == trace.manifest.commitments.get(bundle):
            files[bundle] = {e.path: e.sha256 for e in index.files if e.path != DESCRIPTION}
    return files
