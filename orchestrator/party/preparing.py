"""All that a party can do before launch, while no enclave is being paid for."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

from orchestrator.confined.stock import StockEvaluation
from orchestrator.party import collecting, rehearsing
from orchestrator.party.approvals import ApprovalBook
from orchestrator.party.datasets import INTERFACE_FILE, create_dataset_of, others_mock
from orchestrator.party.inputs import GivenInputs, Inputs
from orchestrator.party.observer import Observer
from orchestrator.party.rehearsing import Rehearsal
from orchestrator.party.reviewing import Reviewer
from orchestrator.party.showing import shown_facts
from orchestrator.party.sources import Source
from orchestrator.party.uploading import Outgoing
from orchestrator.plan.objections import require_consent
from orchestrator.protocol.encoding import digest
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.slots import Bundle
from orchestrator.review.program import ShownProgram
from orchestrator.storage.files import PathLike, write_new_file
from orchestrator.storage.salt import salt_in
from orchestrator.storage.workspace import Checked, Rehearsed, Reviewed, Workspace

if TYPE_CHECKING:
    from orchestrator.ledger.counting import Tally
    from orchestrator.party.counting import Counter

_MOCK_NAMES = {Role.OWNER: INTERFACE_FILE, Role.EVALUATOR: "mock-prompts.jsonl"}


class PartyOptions(GivenInputs, total=False):
    observer: Observer


class Preparation(ABC):
    """A step lists the party's files once, as `sources`, and records what it did for that list."""

    role: ClassVar[Role]

    def __init__(
        self, workspace: PathLike | None, asset: PathLike | None, **options: Unpack[PartyOptions]
    ) -> None:
        self._workspace = Workspace(Path(workspace or f"{self.role}.workspace").absolute())
        self._inputs = Inputs(self.role, self._workspace, asset, options)
        self._reviewer = Reviewer(self.role, self._inputs, self._workspace)
        self._observer = options.get("observer") or Observer()

    @property
    def plan(self) -> Plan:
        return self._inputs.plan

    @abstractmethod
    def _write_mock(self, path: Path) -> None: ...

    @abstractmethod
    def _others_mock(self, path: Path) -> list[Source]:
        """Check the other party's mock, and return the files that a rehearsal needs of it."""

    def check(self, *, show_text: bool = False) -> dict[str, Any]:
        """Before there is a plan, the asset is checked for the usual stock program."""
        inputs = self._inputs
        if inputs.setup.plan is None:
            assert inputs.stock is not None
            facts = inputs.stock.check(inputs.asset_path, inputs.context)
        else:
            sources = inputs.sources()
            facts = self._check_files(sources)
            if inputs.setup.key:
                facts = facts | {"attempt": self._check_ledger(sources).number}
            else:
                facts = facts | {"ledger": "not checked for policy, budgets and cases: pass --key"}
        if show_text and isinstance(stock := inputs.stock, StockEvaluation) and stock.examples:
            facts = facts | {"examples": dict(stock.examples(inputs.asset_path, inputs.context))}
        return facts

    def mock(self, out: PathLike | None = None) -> Path:
        name = _MOCK_NAMES[self.role]
        self._check_key()
        draft = self._workspace.write(f".{name}", b"")
        self._write_mock(draft)
        path = draft.replace(draft.with_name(name))
        self._inputs.remember()
        if dataset := self._inputs.dataset:
            interface = path if self.role is Role.OWNER else None
            return dataset.publish(self._inputs.asset(), interface, Path(out) if out else None)
        if out and not (Path(out).is_file() and Path(out).read_bytes() == path.read_bytes()):
            write_new_file(Path(out), path.read_bytes(), private=False)
        return Path(out or path)

    def write_dataset(self, name: PathLike, mock_half: PathLike | None = None) -> Path:
        path = create_dataset_of(self._inputs.asset(), name, Path(mock_half or self.mock()))
        self._inputs.remember()
        return path

    def rehearse(self, mock: PathLike | None = None) -> Rehearsal:
        return self._rehearse(self._checked_sources(), mock)

    def seal(self) -> dict[Bundle, str]:
        if self._workspace.load(Reviewed) or collecting.stored_result(self._workspace, self.role):
            problem = f"the workspace {self._workspace.folder} is past its uploads"
            advice = "`upload` seals as it sends. For a new plan, use a new --workspace."
            raise Refused("out_of_order", problem, advice)
        commitments = {each.bundle: each.seal(self._observer.sealing) for each in self._outgoing()}
        self._inputs.remember()
        return commitments

    def review_ahead(self, program: PathLike, *, since: str | None = None) -> ShownProgram:
        return self._reviewer.review_ahead(Path(program), since)

    def approve_ahead(self) -> str:
        return self._reviewer.approve_ahead()

    def _prepare(self, mock: PathLike | None, rehearse: bool) -> None:
        """Does only what has not passed for these files, as the enclave is now being paid for."""
        self._consent()
        sources = self._inputs.sources()
        is_checked = self._has_passed(Checked, sources)
        if not (is_checked and (self._workspace.folder / _MOCK_NAMES[self.role]).exists()):
            self.mock()
        if not is_checked:
            self._check_files(sources)
        self._check_ledger(sources)
        if rehearse:
            self._require_rehearsed(sources, mock)

    def _require_rehearsed(self, sources: list[Source], mock: PathLike | None) -> None:
        if mock or not self._has_passed(Rehearsed, sources):
            self._rehearse(sources, mock).require_success()

    def _outgoing(self) -> list[Outgoing]:
        sources, salt_file = self._checked_sources(), self._inputs.setup.salt
        salts = {self.role.asset: salt_in(Path(salt_file))} if salt_file else {}
        hashing = self._observer.hashing
        return [Outgoing(self._workspace, e, salts.get(e.bundle), hashing) for e in sources]

    def _checked_sources(self) -> list[Source]:
        sources = self._inputs.sources()
        if not self._has_passed(Checked, sources):
            self._check_files(sources)
        return sources

    def _check_files(self, sources: list[Source]) -> dict[str, Any]:
        facts: dict[str, Any] = {"files": len(sources[0].files), "bytes": sources[0].size}
        if len(sources) > 1:
            facts |= shown_facts(self.plan.program(self.role), sources[1], self._workspace)
        self._check_key()
        if stock := self._inputs.stock:
            facts |= stock.check(self._inputs.asset_path, self._inputs.context)
        self._inputs.remember()
        self._workspace.save(Checked(fingerprint=self._fingerprint(sources)))
        self._observer.checked(facts)
        return facts

    def _check_key(self) -> None:
        """A wrong key, or nowhere to record an approval, would otherwise show only after launch."""
        if self._inputs.setup.key:
            try:
                self._inputs.key.public_key()
            except BadInput as error:
                if error.reason != "passphrase_needed":
                    raise
            self._approvals.require_writable()

    def _consent(self) -> int | None:
        """Refuses a plan that the standing policy does not admit. Returns its lifetime limit."""
        return require_consent(self._inputs.key_path, self.plan, self.role)

    def _check_ledger(self, sources: list[Source]) -> "Tally":
        self._observer.tallied(tally := self._counter.before_launch(sources, self._consent()))
        return tally

    def _rehearse(self, sources: list[Source], mock: PathLike | None) -> Rehearsal:
        asset, *rest = sources
        if (dataset := self._inputs.dataset) and self.plan.program(self.role).runs_party_code:
            asset = dataset.with_mock_half(asset)
        if mock and (theirs := others_mock(self.plan, self.role, Path(mock), self._workspace)):
            rest += self._others_mock(theirs)
        rehearsal = rehearsing.rehearse(self.plan, self.role, self._workspace, [asset, *rest])
        if rehearsal.succeeded:
            self._workspace.save(Rehearsed(fingerprint=self._fingerprint(sources)))
        self._observer.rehearsed(rehearsal)
        return rehearsal

    def _has_passed(self, kind: type[Checked | Rehearsed], sources: list[Source]) -> bool:
        """Whether the plan and the files are as they were when that step last succeeded."""
        record = self._workspace.load(kind)
        return record is not None and record.fingerprint == self._fingerprint(sources)

    def _fingerprint(self, sources: list[Source]) -> str:
        parts = [self.plan.digest, *(source.fingerprint for source in sources)]
        return digest("inputs", *(part.encode() for part in parts)).hex()

    @property
    def _approvals(self) -> ApprovalBook:
        return ApprovalBook(self._inputs.key_path, self.plan.digest)

    @property
    def _counter(self) -> "Counter":
        from orchestrator.party.counting import Counter

        return Counter(self.role, self._inputs, self._workspace)
