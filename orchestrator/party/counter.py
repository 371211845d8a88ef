"""What a party's steps tell its ledger, and what its workspaces and receipts show of attempts.

Those files outlive a ledger that is restored from a backup, so they show what it has lost.
"""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from orchestrator.confined.dataset import DESCRIPTION
from orchestrator.ledger import attempts
from orchestrator.ledger.attempts import Proposal, Tally
from orchestrator.ledger.cases.docket import cases_of
from orchestrator.ledger.cases.notices import Notifier
from orchestrator.ledger.cases.signer import open_from_receipt
from orchestrator.ledger.recovery import Trace, require_counted
from orchestrator.ledger.store import Ledger
from orchestrator.party.inputs import Inputs
from orchestrator.party.results import Result, stored_result
from orchestrator.party.sources import Source, contents_of
from orchestrator.plan.appraisal import require_manifest_for
from orchestrator.protocol.attempt import Counted
from orchestrator.protocol.errors import BadInput, BlindevalError, Refused
from orchestrator.protocol.index import IndexedFile
from orchestrator.protocol.manifest import Manifest
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.receipt.verification import read_receipt
from orchestrator.storage import stored
from orchestrator.storage.workspace import RECEIPT, Record, Sampled, Sealed, Workspace


class Tallied(Record):
    """The ledger's proof of this workspace's attempt, for a run that may leave no receipt."""

    FILE = "tallied"
    plan: Plan
    manifest: Manifest
    counted: Counted


class Counter:
    def __init__(self, inputs: Inputs) -> None:
        self._inputs, self._workspace = inputs, inputs.workspace

    def before_launch(self, sources: list[Source], lifetime_bits: float | None = None) -> Tally:
        proposal = self._at_home(sources)
        with self._ledger() as ledger:
            self._require_up_to_date(ledger)
            return attempts.tally(ledger, proposal, lifetime_bits)

    def before_approval(self, manifest: Manifest, lifetime_bits: float | None = None) -> Tally:
        with self._ledger() as ledger:
            return attempts.tally(ledger, self._sent(manifest), lifetime_bits)

    def count(self, manifest: Manifest, lifetime_bits: float | None = None) -> Counted | None:
        """The proof for the evaluator's approval. An owner shows its count to nobody."""
        with self._ledger() as ledger:
            self._require_up_to_date(ledger)
            counted = attempts.count(ledger, self._sent(manifest), lifetime_bits)
        self._workspace.save(Tallied(plan=self._inputs.plan, manifest=manifest, counted=counted))
        return counted if self._inputs.party.role is Role.EVALUATOR else None

    def record_ending(self, result: Result) -> None:
        """The ending of another launch, which this key did not approve, is not the attempt's."""
        plan, receipt = self._inputs.plan, read_receipt(result.receipt)
        with self._ledger() as ledger:
            attempt = None if ledger.outcome(plan.digest) else ledger.attempt(plan.digest)
            if attempt and attempt.instance_key == receipt.instance_key:
                with ledger.writing():
                    attempts.record_ending(ledger, plan, result.outcome, result.metrics, receipt)

    def follow_up(self, result: Result) -> Result:
        """Opens the case for any alert in the receipt, and sends the notices that are due."""
        notifier = Notifier(self._inputs.key_path)
        if result.outcome is Outcome.COMPLETED and notifier.settings is None:
            return result
        with self._ledger() as ledger:
            case, cases = open_from_receipt(ledger, read_receipt(result.receipt)), cases_of(ledger)
        return replace(result, case=case, undelivered=tuple(notifier.sweep(cases).undelivered))

    def _ledger(self) -> Ledger:
        return Ledger(self._inputs.key_path, lambda: self._inputs.key)

    def _require_up_to_date(self, ledger: Ledger) -> None:
        """On another machine, only these files can show that the ledger is an old backup."""
        places = [self._workspace.folder.parent, ledger.path.parent]
        require_counted(ledger, _traces_near(ledger.checkpoint.keeper, places))

    def _at_home(self, sources: list[Source]) -> Proposal:
        """Weights take too long to read twice, so their digests are known only once sealed."""
        plan, party = self._inputs.plan, self._inputs.party
        if party.role is Role.EVALUATOR:
            files = {each.bundle: _digests(contents_of(self._workspace, each)) for each in sources}
            return Proposal(plan, party, None, files)
        weights, sealed = sources[0], self._workspace.load(Sealed, sources[0].bundle)
        index = sealed.index if sealed and sealed.fingerprint == weights.fingerprint else None
        files = {weights.bundle: _digests(index.files)} if index else {}
        return Proposal(plan, party, None, files, weights.samples())

    def _sent(self, manifest: Manifest | None = None) -> Proposal:
        files = {}
        for bundle in self._inputs.slot.bundles:
            if not (index := self._workspace.index_of(bundle)):
                problem = f"this workspace has not sent the {bundle.words}"
                raise Refused("out_of_order", problem, "Run `upload` first.")
            files[bundle] = _digests(index.files)
        samples = _samples_in(self._workspace)
        return Proposal(self._inputs.plan, self._inputs.party, manifest, files, samples)


def _digests(files: Iterable[IndexedFile]) -> dict[str, str]:
    """The same files are the same asset, whatever a PySyft dataset's description calls them."""
    return {file.path: file.sha256 for file in files if file.path != DESCRIPTION}


def _samples_in(workspace: Workspace) -> tuple[str, ...]:
    sampled = workspace.load(Sampled)
    return sampled.samples if sampled else ()


def lost_attempts(ledger: Ledger, named: Iterable[Path]) -> list[Trace]:
    """Those that the ledger lacks: here, beside the key, and in the named files and folders."""
    keeper = ledger.checkpoint.keeper
    traces = list(_traces_near(keeper, [Path(), ledger.path.parent]))
    for path in named:
        found = list(_traces_near(keeper, [path]) if path.is_dir() else _in_receipt(keeper, path))
        if not found:
            problem = f"{path} shows no attempt that this key approved"
            raise BadInput("unknown_attempt", problem, "Name a receipt or a workspace of this key.")
        traces += found
    lost = (trace for trace in traces if not ledger.attempt(trace.proposal.plan.digest))
    return [_with_its_folder(trace) for trace in lost]


def _traces_near(keeper: str, places: Iterable[Path]) -> Iterator[Trace]:
    """In each place, and in the folders directly inside it. Others' files are passed over."""
    for place in {each.resolve() for each in places}:
        with contextlib.suppress(OSError):
            for folder in (place, *sorted(place.iterdir())):
                for name, read in ((f"{Tallied.FILE}.json", _in_record), (RECEIPT, _in_receipt)):
                    with contextlib.suppress(OSError, BlindevalError, stored.Damaged):
                        if (folder / name).is_file():
                            yield from read(keeper, folder / name)


def _in_record(keeper: str, path: Path) -> Iterator[Trace]:
    record = stored.load(path, Tallied)
    if record and record.counted.checkpoint.keeper == keeper:
        plan, manifest, attempt = record.plan, record.manifest, record.counted.attempt
        party = plan.party(attempt.keeper)
        record.counted.verify(plan, manifest.instance_key, manifest.commitments, party)
        yield Trace(path, Proposal(plan, party, manifest), attempt.clock, attempt)


def _in_receipt(keeper: str, path: Path) -> Iterator[Trace]:
    """Only the key's own approval is believed, so the enclave's evidence need not be judged."""
    receipt = read_receipt(path)
    plan, manifest = receipt.plan, receipt.manifest
    for party in plan.parties:
        approval, exchange = receipt.approvals.get(party.id), receipt.exchanges.get(party.id)
        if party.public_key == keeper and manifest and approval and exchange:
            require_manifest_for(manifest, plan, receipt.instance_key)
            approval.verify(plan, manifest, exchange)
            attempt = approval.counted.attempt if approval.counted else None
            yield Trace(path, Proposal(plan, party, manifest), approval.clock, attempt)


def _with_its_folder(trace: Trace) -> Trace:
    """Adds what was sent and how the run ended, as far as the files beside it say."""
    workspace, run, files = Workspace(trace.place.parent), trace.proposal, {}
    for bundle in run.plan.slot_of(run.keeper).bundles:
        index = workspace.index_of(bundle)
        if index and index.commitment(bundle) == run.terms.commitments.get(bundle):
            files[bundle] = _digests(index.files)
    samples = _samples_in(workspace) if files else ()
    result = stored_result(workspace, run.plan, run.keeper)
    if result and read_receipt(result.receipt).plan == run.plan:
        trace = replace(trace, ending=(result.outcome, result.metrics))
    return replace(trace, proposal=replace(run, files=files, samples=samples))
