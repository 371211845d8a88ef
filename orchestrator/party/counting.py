"""What a party's steps tell its ledger."""

from pydantic import Field

from orchestrator.confined.dataset import DESCRIPTION
from orchestrator.ledger.book import Ledger
from orchestrator.ledger.counting import Files, Lifetime, Tally
from orchestrator.ledger.recovery import require_counted
from orchestrator.party.inputs import Inputs
from orchestrator.party.results import Result
from orchestrator.party.sources import Source
from orchestrator.party.traces import Tallied, traces_near
from orchestrator.protocol.attempt import Counted
from orchestrator.protocol.encoding import Hex32
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.manifest import Manifest
from orchestrator.protocol.parties import Role
from orchestrator.protocol.slots import Bundle
from orchestrator.receipt.file import read_receipt
from orchestrator.review.files import indexed
from orchestrator.storage.workspace import Record, Reviewed, Sampled, Sealed, Workspace


class Hashed(Record):
    """The digest of each of a bundle's files, so that `run` need not read what `check` has."""

    FILE = "hashed"
    fingerprint: Hex32
    sha256: dict[str, Hex32] = Field(repr=False)


class Counter:
    def __init__(self, role: Role, inputs: Inputs, workspace: Workspace) -> None:
        self._role, self._inputs, self._workspace = role, inputs, workspace

    def bits_spent(self) -> float:
        """All bits of this party's secret that are charged so far, without this plan's attempt.

        An evaluator's secret is the plan's benchmark. An owner's is the weights that it has sent
        or, before it has reviewed a manifest, those on its disk.
        """
        files: Files = {}
        samples: tuple[str, ...] = ()
        if self._role is Role.OWNER and self._workspace.load(Reviewed):
            files, samples = self._sent(), self._sent_samples()
        elif self._role is Role.OWNER:
            files, samples = self._at_home(self._inputs.sources())
        with Ledger(self._inputs.key_path) as ledger:
            return ledger.bits_spent(self._inputs.plan, self._role, files, samples)

    def before_launch(self, sources: list[Source], lifetime_bits: float | None = None) -> Tally:
        files, samples = self._at_home(sources)
        lifetime = Lifetime(lifetime_bits, samples)
        with Ledger(self._inputs.key_path) as ledger:
            self._require_up_to_date(ledger)
            return ledger.tally(self._inputs.plan, self._role, None, files, lifetime)

    def before_approval(self, manifest: Manifest, lifetime_bits: float | None = None) -> Tally:
        lifetime = Lifetime(lifetime_bits, self._sent_samples())
        with Ledger(self._inputs.key_path) as ledger:
            return ledger.tally(self._inputs.plan, self._role, manifest, self._sent(), lifetime)

    def count(self, manifest: Manifest, lifetime_bits: float | None = None) -> Counted | None:
        """The proof for the approval. An owner's count is nobody else's business."""
        key, plan = self._inputs.key, self._inputs.plan
        lifetime = Lifetime(lifetime_bits, self._sent_samples())
        with Ledger(self._inputs.key_path) as ledger:
            self._require_up_to_date(ledger)
            counted = ledger.count(key, plan, self._role, manifest, self._sent(), lifetime)
        self._workspace.save(Tallied(plan=plan, manifest=manifest, counted=counted))
        return counted if self._role is Role.EVALUATOR else None

    def record_ending(self, result: Result) -> None:
        plan = self._inputs.plan
        with Ledger(self._inputs.key_path) as ledger:
            if ledger.attempt(plan.digest) and not ledger.outcome(plan.digest):
                key, receipt = self._inputs.key, read_receipt(result.receipt)
                ledger.record_ending(key, plan, result.outcome, result.metrics, receipt)

    def _require_up_to_date(self, ledger: Ledger) -> None:
        """On another machine, only these can show that the ledger is an old backup."""
        places = [self._workspace.folder.parent, ledger.store.path.parent]
        require_counted(ledger.store, traces_near(ledger.store.checkpoint.keeper, places))

    def _at_home(self, sources: list[Source]) -> tuple[Files, tuple[str, ...]]:
        """Weights take too long to read twice, so their digests are known only once sealed."""
        if self._role is Role.EVALUATOR:
            return _data_of({source.bundle: self._digests(source) for source in sources}), ()
        weights, sealed = sources[0], self._workspace.load(Sealed, Bundle.WEIGHTS)
        index = sealed.index if sealed and sealed.fingerprint == weights.fingerprint else None
        files = {Bundle.WEIGHTS: {file.path: file.sha256 for file in index.files}} if index else {}
        return _data_of(files), weights.samples()

    def _sent_samples(self) -> tuple[str, ...]:
        sampled = self._workspace.load(Sampled)
        return sampled.samples if sampled else ()

    def _digests(self, source: Source) -> dict[str, str]:
        hashed = self._workspace.load(Hashed, source.bundle)
        if hashed is None or hashed.fingerprint != source.fingerprint:
            sha256 = {file.name: indexed(file.name, file.path).sha256 for file in source.files}
            hashed = Hashed(fingerprint=source.fingerprint, sha256=sha256)
            self._workspace.save(hashed, source.bundle)
        return hashed.sha256

    def _sent(self) -> Files:
        files = {}
        for bundle in self._inputs.plan.bundles(self._role):
            sealed = self._workspace.load(Sealed, bundle)
            if not (sealed and sealed.index):
                problem = f"this workspace has not sent the {bundle.words}"
                raise Refused("out_of_order", problem, "Run `upload` first.")
            files[bundle] = {file.path: file.sha256 for file in sealed.index.files}
        return _data_of(files)


def _data_of(files: Files) -> Files:
    """The same files are the same artefact, whatever a PySyft dataset calls them."""
    return {
        bundle: {path: sha256 for path, sha256 in digests.items() if path != DESCRIPTION}
        for bundle, digests in files.items()
    }
