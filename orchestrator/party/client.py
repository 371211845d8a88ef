"""One party's steps. The commands and the public Python API are both this class."""

import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from orchestrator.confined.stock import StockEvaluation
from orchestrator.ledger.attempts import Tally
from orchestrator.party.approval import ApprovalBook, Reviewer, shown_facts, sign_approval
from orchestrator.party.connection import Connection, instance_of, reach_certificate, unless_refused
from orchestrator.party.counter import Counter
from orchestrator.party.datasets import INTERFACE_FILE, create_dataset, others_mock
from orchestrator.party.inputs import InputOptions, Inputs
from orchestrator.party.link import Attestation, Link, LinkObserver, Status, require_accepted
from orchestrator.party.outage import BRIEFLY, Unreachable
from orchestrator.party.rehearsal import Rehearsal, run_rehearsal
from orchestrator.party.results import Collector, Result, fetch_load_failure, require_no_view
from orchestrator.party.sources import Source, differs_from_sent
from orchestrator.party.uploads import Outgoing, discard_copies
from orchestrator.plan.appraisal import verify_exchange
from orchestrator.plan.policy import require_consent
from orchestrator.protocol.encoding import digest
from orchestrator.protocol.errors import BadInput, BlindevalError, Refused
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Phase, Step
from orchestrator.protocol.manifest import Approval
from orchestrator.protocol.parties import Party
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.slots import Bundle, Kind, Slot
from orchestrator.receipt.verification import read_receipt
from orchestrator.review.program import Review, ReviewedProgram
from orchestrator.storage.files import PathLike, write_new_file
from orchestrator.storage.keys import salt_in
from orchestrator.storage.workspace import Attested, Checked, Rehearsed, Reviewed, Sealed, Workspace

_MOCK_FILES = {Kind.MODEL: INTERFACE_FILE, Kind.EVALUATION: "mock-prompts.jsonl"}


class Observer(LinkObserver):
    """Hears how the steps are going. Override what you want to show."""

    def began(self, plan: Plan, other: Party) -> None: ...
    def already_collected(self) -> None: ...
    def checked(self, facts: dict[str, Any]) -> None: ...
    def rehearsed(self, rehearsal: Rehearsal) -> None: ...
    def hashing(self, bundle: Bundle, done: int, total: int) -> None: ...
    def sealing(self, bundle: Bundle, done: int, total: int) -> None: ...
    def attested(self, attestation: Attestation) -> None: ...
    def uploading(self, bundle: Bundle, done: int, total: int) -> None: ...
    def uploaded(self, bundle: Bundle, commitment: str) -> None: ...
    def reviewed(self, review: Review) -> None: ...
    def outdated(self, bundle: Bundle) -> None: ...
    def tallied(self, tally: Tally) -> None: ...
    def approved(self, approval: Approval) -> None: ...
    def kept(self, others_result: Path) -> None: ...
    def set_aside(self, folder: Path) -> None: ...


class Options(InputOptions, total=False):
    observer: Observer


class Client(ABC):
    """Each step blocks until it is done, and can be repeated from this process or a new one.

    A step lists the party's files once, as `sources`, and records what it did for that list.
    """

    # The kind of slot that this party fills.
    kind: ClassVar[Kind]

    def __init__(
        self, workspace: PathLike | None, asset: PathLike | None, options: Options
    ) -> None:
        for name in options.keys() - Options.__optional_keys__:
            raise TypeError(f"{type(self).__name__}() got an unexpected keyword argument {name!r}")
        self._workspace = Workspace(Path(workspace or f"{self.kind.role}.workspace").absolute())
        self._inputs = Inputs(self.kind, self._workspace, asset, options)
        self._observer = options.get("observer") or Observer()
        self._link = Link(self._inputs, self._observer)
        self._reviewer = Reviewer(self._inputs)
        self._counter = Counter(self._inputs)
        self._collector = Collector(self._inputs, self._link)

    @property
    def plan(self) -> Plan:
        return self._inputs.plan

    @property
    def party(self) -> Party:
        return self._inputs.party

    @property
    def slot(self) -> Slot:
        return self._inputs.slot

    # Before launch, while no enclave is being paid for.

    def check(self, *, show_text: bool = False) -> dict[str, Any]:
        """Find, before launch, what can be found without running anything. Returns facts.

        With no plan yet, the asset is checked for the usual stock program.
        With `show_text`, the fact `examples` says how one item of each kind will be asked.
        """
        inputs = self._inputs
        if inputs.setup.plan is None:
            assert inputs.stock is not None
            facts = inputs.stock.check(inputs.asset_path, inputs.context)
        else:
            sources = inputs.sources()
            facts = self._check_files(sources)
            if inputs.setup.key:
                facts = facts | {"attempt": self._check_ledger(sources, self._consent()).number}
            else:
                facts = facts | {"ledger": "not checked for policy, budgets and cases: pass --key"}
        if show_text and isinstance(stock := inputs.stock, StockEvaluation) and stock.examples:
            facts = facts | {"examples": dict(stock.examples(inputs.asset_path, inputs.context))}
        return facts

    def mock(self, out: PathLike | None = None) -> Path:
        """Step 1: write the public mock that the other party rehearses against.

        That is a file or, for a PySyft dataset, a folder that holds its mock half.
        """
        name = _MOCK_FILES[self.kind]
        self._check_key()
        draft = self._workspace.write(f".{name}", b"")
        self._write_mock(draft)
        path = draft.replace(draft.with_name(name))
        self._inputs.remember()
        if dataset := self._inputs.dataset:
            interface = path if self.kind is Kind.MODEL else None
            return dataset.publish(self._inputs.asset(), interface, Path(out) if out else None)
        if out and not (Path(out).is_file() and Path(out).read_bytes() == path.read_bytes()):
            write_new_file(Path(out), path.read_bytes(), private=False)
        return Path(out or path)

    def write_dataset(self, name: PathLike, mock_half: PathLike | None = None) -> Path:
        """Pair your asset with a mock, by default `mock`'s, as the dataset `syft://EMAIL/NAME`."""
        path = create_dataset(name, self._inputs.asset(), Path(mock_half or self.mock()))
        self._inputs.remember()
        return path

    def rehearse(self, mock: PathLike | None = None) -> Rehearsal:
        """Step 1: run your program here, confined and with logs, against the other party's mock."""
        return self._rehearse(self._checked_sources(), mock)

    def seal(self) -> dict[str, str]:
        """Before launch, hash and seal your files into the workspace. Returns their commitments.

        `upload` then only carries bytes. The sealed copy takes as much room as the files.
        """
        if self._workspace.load(Reviewed) or self._collector.stored():
            problem = f"the workspace {self._workspace.folder} is past its uploads"
            advice = "`upload` seals as it sends. For a new plan, use a new --workspace."
            raise Refused("out_of_order", problem, advice)
        outgoing = self._outgoing()
        for each in outgoing:
            each.seal(self._observer.sealing)
        self._inputs.remember()
        return {str(each.bundle): each.commitment for each in outgoing}

    def review_ahead(self, program: PathLike, *, since: str | None = None) -> ReviewedProgram:
        """Before launch, read the copy of its program that the other party has sent you."""
        return self._reviewer.review_ahead(Path(program), since)

    def approve_ahead(self) -> str:
        """Record that copy as approved, so that `review` knows it. Returns its digest."""
        return self._reviewer.approve_ahead()

    # With the enclave.

    def attest(self) -> Attestation:
        """Step 2: make the enclave prove what it is, and pin its certificate."""
        self._inputs.key.public_key()  # A wrong key shows before any wait for the network.
        self._leave_an_unapproved_ending()
        certificate = self._link.certificate()
        self._approvals.require_free_or(instance_of(certificate))
        self._observer.attested(attestation := self._link.attest(certificate))
        return attestation

    def upload(self) -> dict[str, str]:
        """Step 3 or 4: seal and send your asset and your program. Returns their commitments."""
        transcript = self._link.attested().exchange.transcript
        require_accepted(self.plan, self._inputs.setup.allow_simulated)
        # Open code and a weak enclave do their harm before anyone approves.
        self._consent()
        self._require_mended()
        outgoing = self._outgoing()
        with self._link.connect() as connection:
            for each in outgoing:
                each.upload(connection, transcript, self._observer.uploading)
                self._observer.uploaded(each.bundle, each.commitment)
        return {str(each.bundle): each.commitment for each in outgoing}

    def review(self, *, wait: bool = False, since: str | None = None) -> Review:
        """Step 5: check the manifest and fetch the other party's program, unless it is hidden.

        `since` is the digest of the approved version to compare it with. Default: the latest.
        """
        transcript = self._link.attested().exchange.transcript
        with self._link.connect() as connection:
            state = self._link.wait(connection, lambda each: wait and each.next_verb == "review")
            self._link.require_phase(state, Step.REVIEW)
            review = connection.retrying(
                lambda: self._reviewer.review(connection, transcript, state.manifest, since)
            )
        self._workspace.save(Reviewed(manifest=review.manifest))
        self._observer.reviewed(review)
        with contextlib.suppress(BadInput):  # Files that have been sent need not be kept.
            for bundle in self._changed_since_sent():
                self._observer.outdated(bundle)
        with contextlib.suppress(BlindevalError):  # `approve` will refuse, and say why.
            self._observer.tallied(self._counter.before_approval(review.manifest, self._consent()))
        return review

    def approve(self) -> Status:
        """Step 5: sign the manifest that you last reviewed. The run starts once both have."""
        state = self._link.state()
        if self.party.id in state.approved:
            return self._link.status_of(state)
        self._link.require_phase(state, Step.APPROVE)
        reviewed = self._workspace.load(Reviewed)
        if reviewed is None or reviewed.manifest.encode() != state.manifest:
            why = "the manifest has changed since your review" if reviewed else "review is missing"
            raise Refused("out_of_order", f"cannot approve now: {why}", "Run `review` first.")
        lifetime_bits = self._consent()
        clock = self._refresh_evidence()
        manifest, exchange = reviewed.manifest, self._link.attested().exchange
        with self._link.connect() as connection:
            self._approvals.require_free_or(connection.instance)
            counted = self._counter.count(manifest, lifetime_bits)
            approval = sign_approval(self._inputs.key, manifest, exchange, clock, counted)
            self._approvals.record(connection.instance, approval)
            self._reviewer.remember_approval(manifest)
            state = self._send_approval(connection, approval)
        discard_copies(self._workspace)
        self._observer.approved(approval)
        return self._link.status_of(state)

    def collect(self, *, wait: bool = False, file: PathLike | None = None) -> Result:
        """Steps 6 and 7: wait out the run, then store your view and the receipt.

        With `wait`, also wait for the other party to approve or to collect first.
        With `file`, open the sealed result that the other party or the host kept for you.
        """
        result = self._collector.collect(wait, file, self._observer.kept)
        discard_copies(self._workspace)
        try:
            self._counter.record_ending(result)
        except BlindevalError as error:
            # A party that has lost its ledger must not think that it has lost its result too.
            error.advice += (
                f" Your result is verified and safe in {result.view}, with the receipt beside it."
                " Repeat `collect` afterwards, to enter it in the ledger."
            )
            raise
        return self._counter.follow_up(result)

    def status(self) -> Status:
        """Say whose turn it is and which step comes next."""
        if self._collector.stored():
            return Status("collected", None)
        if self._workspace.load(Attested) is None:
            return Status("not_attested", "attest")
        return self._link.status_of(self._link.state(BRIEFLY))

    def abort(self) -> Status:
        """End the evaluation. Both parties can then collect a receipt that says so."""
        with self._link.connect(BRIEFLY) as connection:
            state = connection.call("Abort", b"", pb.State)
        discard_copies(self._workspace)
        return self._link.status_of(state)

    def run(
        self,
        approve: Callable[[Review], bool],
        *,
        mock: PathLike | None = None,
        rehearse: bool = True,
    ) -> Result:
        """Do every step that is left. `approve` is asked about each manifest."""
        self._inputs.require_all()
        require_accepted(self.plan, self._inputs.setup.allow_simulated)
        self._observer.began(self.plan, self._inputs.other.party)
        self._leave_an_unapproved_ending()
        if self._collector.stored():
            self._require_same_inputs()
            self._observer.already_collected()
        else:
            if not self._link.is_attested():
                self._prepare(mock, rehearse)
                self.attest()
            self._run_until_released(approve, mock, rehearse)
        return self.collect(wait=True)

    def require_room_in(self, folder: Path) -> None:
        """Refuse, before an attempt is spent, a folder that the result could not be copied to."""
        if not self._collector.stored():
            require_no_view(folder, self.party, self._workspace)

    @abstractmethod
    def _write_mock(self, path: Path) -> None: ...

    @abstractmethod
    def _others_mock(self, path: Path) -> list[Source]:
        """Check the other party's mock, and return the files that a rehearsal needs of it."""

    @property
    def _approvals(self) -> ApprovalBook:
        return ApprovalBook(self._inputs.key_path, self.plan.digest)

    def _consent(self) -> int | None:
        """Refuses a plan that the standing policy does not admit. Returns its lifetime limit."""
        return require_consent(self._inputs.key_path, self.plan, self.party)

    def _prepare(self, mock: PathLike | None, rehearse: bool) -> None:
        """Does only what has not passed for these files, as the enclave is now being paid for."""
        lifetime_bits = self._consent()
        sources = self._inputs.sources()
        is_checked = self._has_passed(Checked, sources)
        if not (is_checked and (self._workspace.folder / _MOCK_FILES[self.kind]).exists()):
            self.mock()
        if not is_checked:
            self._check_files(sources)
        self._check_ledger(sources, lifetime_bits)
        if rehearse:
            self._require_rehearsed(sources, mock)

    def _checked_sources(self) -> list[Source]:
        sources = self._inputs.sources()
        if not self._has_passed(Checked, sources):
            self._check_files(sources)
        return sources

    def _check_files(self, sources: list[Source]) -> dict[str, Any]:
        facts: dict[str, Any] = {"files": len(sources[0].files), "bytes": sources[0].size}
        if len(sources) > 1:
            facts |= shown_facts(self.slot.program, sources[1], self._workspace)
        self._check_key()
        if stock := self._inputs.stock:
            if stock.settings:
                stock.settings.of(self.slot.program.settings)
            facts |= stock.check(self._inputs.asset_path, self._inputs.context)
        self._inputs.remember()
        self._workspace.save(Checked(fingerprint=self._fingerprint(sources)))
        self._observer.checked(facts)
        return facts

    def _check_key(self) -> None:
        """A wrong key, or nowhere to record an approval, would otherwise show only after launch."""
        if self._inputs.setup.key:
            with unless_refused("passphrase_needed"):
                self._inputs.key.public_key()
            self._approvals.require_writable()

    def _check_ledger(self, sources: list[Source], lifetime_bits: int | None) -> Tally:
        self._observer.tallied(tally := self._counter.before_launch(sources, lifetime_bits))
        return tally

    def _require_rehearsed(self, sources: list[Source], mock: PathLike | None) -> None:
        if mock or not self._has_passed(Rehearsed, sources):
            self._rehearse(sources, mock).require_success()

    def _rehearse(self, sources: list[Source], mock: PathLike | None) -> Rehearsal:
        asset, *rest = sources
        if (dataset := self._inputs.dataset) and self.slot.program.runs_party_code:
            asset = dataset.with_mock_half(asset)
        if mock and (theirs := others_mock(self.plan, self.slot, Path(mock), self._workspace)):
            rest += self._others_mock(theirs)
        rehearsal = run_rehearsal(self.plan, self.slot, self._workspace, [asset, *rest])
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

    def _outgoing(self) -> list[Outgoing]:
        sources, salt_file = self._checked_sources(), self._inputs.setup.salt
        salts = {self.slot.asset: salt_in(Path(salt_file))} if salt_file else {}
        hashing = self._observer.hashing
        return [Outgoing(self._workspace, e, salts.get(e.bundle), hashing) for e in sources]

    def _changed_since_sent(self) -> list[Bundle]:
        sources = self._inputs.sources()
        return [each.bundle for each in sources if differs_from_sent(self._workspace, each)]

    def _require_same_inputs(self) -> None:
        """Once it is too late to upload, the old result must not pass for that of new files."""
        if self._changed_since_sent():
            raise Refused(
                "already_evaluated",
                "this plan's one run was not on these files as they are now",
                "`collect` gives that run's result. "
                "New files need `blindeval plan renew` and a new --workspace.",
            )

    def _require_mended(self) -> None:
        """After a failed load, the same files would fail again and use up the plan's reloads."""
        if self.kind is Kind.MODEL and self._link.state().phase == Phase.LOAD_FAILED:
            with self._link.connect() as connection:
                failure = fetch_load_failure(connection, self._workspace)
            # A new workspace cannot tell what failed, and must be able to send anything.
            sent = [self._workspace.load(Sealed, each) for each in self.slot.bundles]
            if all(sent) and not self._changed_since_sent():
                raise failure

    def _run_until_released(
        self, approve: Callable[[Review], bool], mock: PathLike | None, rehearse: bool
    ) -> None:
        """The other party may upload or abort between two of our calls. We then look again."""
        phase = self._link.state().phase
        if rehearse and self.kind is Kind.MODEL and phase == Phase.LOAD_FAILED:
            # Reloads are few, so none goes to a mistake that shows at home.
            with unless_refused("out_of_order"):
                self._require_mended()
            self._require_rehearsed(self._checked_sources(), mock)
        if phase in (Phase.UPLOADING, Phase.APPROVING, Phase.LOAD_FAILED):
            with unless_refused("out_of_order"):
                self.upload()
        else:
            self._require_same_inputs()
        while True:
            with self._link.connect() as connection:
                state = self._link.wait(connection, lambda each: each.phase != Phase.RELEASING)
            status = self._link.status_of(state)
            if status.next_verb == "collect":
                return
            with unless_refused("out_of_order"):
                if status.next_verb == "upload":
                    self.upload()
                elif approve(self.review()):
                    self.approve()
                else:
                    advice = "Repeat `run` to review it again, or end it with `abort`."
                    raise Refused("declined", "you did not approve the manifest", advice)

    def _leave_an_unapproved_ending(self) -> None:
        """An enclave that ended before we approved spent nothing, so another may replace it."""
        result = self._collector.stored()
        if result is None or self._inputs.setup.enclave is None:
            return
        receipt = read_receipt(result.receipt)
        if self.party.id in receipt.approvals:
            return
        try:
            instance = instance_of(reach_certificate(self._inputs.enclave))
        except Unreachable:
            if self._link.is_address_known:
                return
            raise
        if instance.hex() != receipt.exchanges[self.party.id].transcript.tls_certificate_sha256:
            self._approvals.require_free_or(instance)
            self._workspace.remove(Reviewed)
            self._observer.set_aside(self._collector.set_aside(result, receipt))

    def _send_approval(self, connection: Connection, approval: Approval) -> pb.State:
        try:
            return connection.call("Approve", approval.encode(), pb.State)
        except Refused as refusal:
            # If only the reply was lost, the run has begun, and the repeat came too late.
            is_late = refusal.reason == "out_of_order"
            if is_late and self.party.id in (state := self._link.state()).approved:
                return state
            raise

    def _refresh_evidence(self) -> int:
        """Readers judge the evidence at the approval's clock, and a token can expire before it."""
        clock, exchange = int(time.time()), self._link.attested().exchange
        try:
            verify_exchange(exchange, self.plan, clock, self._inputs.setup.allow_simulated)
        except Refused:
            self.attest()
            return int(time.time())
        return clock
