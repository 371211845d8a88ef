"""What a party's steps tell its ledger."""

from pydantic import Field

from orchestrator.ledger.book import Ledger
from orchestrator.ledger.counting import Files, Tally
from orchestrator.protocol.attempt import Counted
from orchestrator.protocol.dataset import DESCRIPTION
from orchestrator.protocol.encoding import Hex32
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.manifest import Manifest
from orchestrator.protocol.roles import Role
from orchestrator.review.files import indexed
from orchestrator.session.collecting import Result
from orchestrator.session.inputs import Inputs
from orchestrator.session.sources import Source
from orchestrator.session.workspace import Record, Sealed, Workspace


class Hashed(Record):
    """The digest of each of a bundle's files, so that `run` need not read what `check` has."""

    fingerprint: Hex32
    sha256: dict[str, Hex32] = Field(repr=False)


class Counter:
    def __init__(self, role: Role, inputs: Inputs, workspace: Workspace) -> None:
        self._role, self._inputs, self._workspace = role, inputs, workspace

    def before_launch(self, sources: list[Source]) -> Tally:
        """Weights take too long to read twice, so an owner's own quarantine shows only later."""
        files = {s.bundle: self._digests(s) for s in sources if self._role is Role.EVALUATOR}
        with Ledger(self._inputs.key_path) as ledger:
            return ledger.tally(self._inputs.plan, self._role, None, _data_of(files))

    def before_approval(self, manifest: Manifest) -> Tally:
        with Ledger(self._inputs.key_path) as ledger:
            return ledger.tally(self._inputs.plan, self._role, manifest, self._sent())

    def count(self, manifest: Manifest) -> Counted | None:
        """The proof for the approval. An owner's count is nobody else's business."""
        key, plan = self._inputs.key, self._inputs.plan
        with Ledger(self._inputs.key_path) as ledger:
            counted = ledger.count(key, plan, self._role, manifest, self._sent())
        return counted if self._role is Role.EVALUATOR else None

    def record_ending(self, result: Result) -> None:
        plan = self._inputs.plan
        with Ledger(self._inputs.key_path) as ledger:
            if ledger.attempt(plan.digest) and not ledger.outcome(plan.digest):
                ledger.record_ending(self._inputs.key, plan, result.outcome, result.metrics)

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
