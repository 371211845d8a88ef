"""The seven steps as methods. Each can be repeated, from this process or a new one."""

import contextlib
import hashlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

from attestation.errors import Check
from orchestrator.files import PathLike, write_new_file
from orchestrator.protocol.encoding import digest
from orchestrator.protocol.errors import BadInput, BlindevalError, Refused
from orchestrator.protocol.exchange import Confinement
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Phase, Step, advance
from orchestrator.protocol.manifest import Approval
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.roles import Bundle, Role
from orchestrator.review.program import ShownProgram
from orchestrator.session import attesting, collecting, rehearsing
from orchestrator.session.approvals import ApprovalBook
from orchestrator.session.collecting import Result
from orchestrator.session.connection import Connection, fetch_certificate, instance_of, retrying
from orchestrator.session.inputs import GivenInputs, Inputs
from orchestrator.session.rehearsing import Rehearsal
from orchestrator.session.reviewing import Review, Reviewer
from orchestrator.session.sealed_copy import discard_copies
from orchestrator.session.showing import shown_facts
from orchestrator.session.sources import Source
from orchestrator.session.status import Status, status_of
from orchestrator.session.uploading import Outgoing
from orchestrator.session.workspace import Attested, Checked, Rehearsed, Reviewed, Sealed, Workspace

if TYPE_CHECKING:
    from orchestrator.ledger.counting import Tally
    from orchestrator.session.counting import Counter

_MOCK_NAMES = {Role.OWNER: "mock-interface.json", Role.EVALUATOR: "mock-prompts.jsonl"}


@dataclass(frozen=True)
class Attestation:
    simulated: bool
    measurement: str
    checks: tuple[Check, ...]
    confinement: tuple[Confinement, ...]


class Observer:
    """Hears how the steps are going. Override what you want to show."""

    def checked(self, facts: dict[str, Any]) -> None: ...
    def rehearsed(self, rehearsal: Rehearsal) -> None: ...
    def sealing(self, bundle: Bundle, done: int, total: int) -> None: ...
    def attested(self, attestation: Attestation) -> None: ...
    def uploading(self, bundle: Bundle, done: int, total: int) -> None: ...
    def uploaded(self, bundle: Bundle, commitment: str) -> None: ...
    def reviewed(self, review: Review) -> None: ...
    def tallied(self, tally: "Tally") -> None: ...
    def approved(self, approval: Approval) -> None: ...
    def waiting(self, status: Status) -> None: ...


class PartyOptions(GivenInputs, total=False):
    observer: Observer


class Party(ABC):
    """One party in one evaluation. Its workspace folder remembers whatever it is given."""

    role: ClassVar[Role]

    def __init__(
        self, workspace: PathLike | None, asset: PathLike | None, **options: Unpack[PartyOptions]
    ) -> None:
        if unknown := options.keys() - PartyOptions.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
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

    def check(self) -> dict[str, Any]:
        """Find, before launch, what can be found without running anything. Returns facts.

        Before there is a plan, the asset is checked for the usual stock program.
        """
        if self._inputs.setup.plan is None:
            return self._inputs.check_without_a_plan()
        facts = self._check_files()
        if not self._inputs.setup.key:
            return facts | {"ledger": "not checked for budgets and cases: pass --key"}
        return facts | {"attempt": self._check_ledger().number}

    def _check_ledger(self) -> "Tally":
        self._observer.tallied(tally := self._counter.before_launch())
        return tally

    def _check_files(self) -> dict[str, Any]:
        sources = self._inputs.sources()
        facts: dict[str, Any] = {"files": len(sources[0].files), "bytes": sources[0].size}
        if len(sources) > 1:
            facts |= shown_facts(self.plan.program(self.role), sources[1], self._workspace)
        self._check_key()
        if check := self._inputs.hooks.check:
            facts |= check(self._inputs.asset_path, self.plan.program_context(self.role))
        self._inputs.remember()
        self._workspace.save(Checked(fingerprint=self._fingerprint()))
        self._observer.checked(facts)
        return facts

    def mock(self, out: PathLike | None = None) -> Path:
        """Step 1: write the public mock that the other party rehearses against.

        That is a file or, for a PySyft dataset, a folder that holds its mock half.
        """
        name = _MOCK_NAMES[self.role]
        self._check_key()
        draft = self._workspace.write(f".{name}", b"")
        self._write_mock(draft)
        path = draft.replace(draft.with_name(name))
        self._inputs.remember()
        if self._inputs.dataset:
            return self._inputs.publish_dataset(path, out)
        if out and not (Path(out).is_file() and Path(out).read_bytes() == path.read_bytes()):
            write_new_file(Path(out), path.read_bytes(), private=False)
        return Path(out or path)

    def write_dataset(self, name: PathLike, mock_half: PathLike | None = None) -> Path:
        """Pair your asset with a mock, by default `mock`'s, as the dataset `syft://EMAIL/NAME`."""
        return self._inputs.create_dataset(name, Path(mock_half or self.mock()))

    def rehearse(self, mock: PathLike | None = None) -> Rehearsal:
        """Step 1: run your program here, confined and with logs, against the other party's mock."""
        self._check_once()
        theirs = self._inputs.others_mock(mock) if mock else None
        sources = self._inputs.rehearsal_sources() + (self._others_mock(theirs) if theirs else [])
        rehearsal = rehearsing.rehearse(self.plan, self.role, self._workspace, sources)
        if rehearsal.succeeded:
            self._workspace.save(Rehearsed(fingerprint=self._fingerprint()))
        self._observer.rehearsed(rehearsal)
        return rehearsal

    def seal(self) -> dict[Bundle, str]:
        """Before launch, hash and seal your files into the workspace. Returns their commitments.

        `upload` then only carries bytes. The sealed copy takes as much room as the files.
        """
        if self._workspace.load(Reviewed) or collecting.stored_result(self._workspace, self.role):
            problem = f"the workspace {self._workspace.folder} is past its uploads"
            advice = "`upload` seals as it sends. For a new plan, use a new --workspace."
            raise Refused("out_of_order", problem, advice)
        commitments = {each.bundle: each.seal(self._observer.sealing) for each in self._outgoing()}
        self._inputs.remember()
        return commitments

    def attest(self) -> Attestation:
        """Step 2: make the enclave prove what it is, and pin its certificate."""
        inputs, policy = self._inputs, self.plan.attestation
        key, address = inputs.key, inputs.enclave
        certificate = fetch_certificate(address)
        self._approvals.require_free_or(instance_of(certificate))
        record, checks = attesting.attest(
            self.plan, self.role, key, address, certificate, inputs.setup.allow_simulated
        )
        inputs.remember()
        self._workspace.save(record)
        confinement = record.exchange.transcript.confinement
        attestation = Attestation(policy.simulated, policy.measurement, checks, confinement)
        self._observer.attested(attestation)
        return attestation

    def upload(self) -> dict[Bundle, str]:
        """Step 3 or 4: seal and send your asset and your program. Returns their commitments."""
        transcript = self._attested().exchange.transcript
        outgoing, observer, commitments = self._outgoing(), self._observer, {}
        with self._connect() as connection:
            for each in outgoing:
                commitments[each.bundle] = each.upload(connection, transcript, observer.uploading)
                observer.uploaded(each.bundle, commitments[each.bundle])
        return commitments

    def _outgoing(self) -> list[Outgoing]:
        self._check_once()
        salts = {self.role.asset: self._inputs.salt()}
        sources = self._inputs.sources()
        return [Outgoing(self._workspace, each, salts.get(each.bundle)) for each in sources]

    def review_ahead(self, program: PathLike, *, since: str | None = None) -> ShownProgram:
        """Before launch, read the copy of its program that the other party has sent you."""
        return self._reviewer.review_ahead(Path(program), since)

    def approve_ahead(self) -> str:
        """Record that copy as approved, so that `review` knows it. Returns its digest."""
        return self._reviewer.approve_ahead()

    def review(self, *, wait: bool = False, since: str | None = None) -> Review:
        """Step 5: check the manifest and fetch the other party's program, unless it is sealed.

        `since` is the digest of the approved version to compare it with. Default: the latest.
        """
        transcript = self._attested().exchange.transcript
        with self._connect() as connection:
            state = self._wait(connection, lambda status: wait and status.next_verb == "review")
            self._require_phase(state, Step.REVIEW)
            review = self._reviewer.review(connection, transcript, state.manifest, since)
        self._workspace.save(Reviewed(manifest=review.manifest))
        self._observer.reviewed(review)
        with contextlib.suppress(BlindevalError):  # `approve` will refuse, and say why.
            self._observer.tallied(self._counter.before_approval(review.manifest))
        return review

    def approve(self) -> Status:
        """Step 5: sign the manifest that you last reviewed. The run starts once both have."""
        with self._connect() as connection:
            state = _state(connection)
        if self.role in state.approved:
            return self._status_of(state)
        self._require_phase(state, Step.APPROVE)
        reviewed = self._workspace.load(Reviewed)
        if reviewed is None or reviewed.manifest.encode() != state.manifest:
            cause = (
                "the manifest has changed since your review" if reviewed else "review is missing"
            )
            raise Refused("out_of_order", f"cannot approve now: {cause}", "Run `review` first.")
        clock = self._refresh_evidence()
        manifest, exchange = reviewed.manifest, self._attested().exchange
        with self._connect() as connection:
            self._approvals.require_free_or(connection.instance)
            counted = self._counter.count(manifest)
            approval = Approval.sign(self._inputs.key, manifest, exchange, clock, counted)
            self._approvals.record(connection.instance, approval)
            self._reviewer.remember_approval(reviewed.manifest)
            state = connection.call("Approve", approval.encode(), pb.State)
        self._observer.approved(approval)
        return self._status_of(state)

    def collect(self, *, wait: bool = False) -> Result:
        """Steps 6 and 7: wait out the run, then store your view and the receipt.

        With `wait`, also wait for the other party to approve or to collect first.
        """
        if not collecting.stored_result(self._workspace, self.role):
            self._take_delivery(wait)
        result = collecting.stored_result(self._workspace, self.role)
        assert result is not None
        # The result is safe on disk, and the enclave may have exited since an earlier collection.
        with contextlib.suppress(BlindevalError), self._connect() as connection:
            body = hashlib.sha256(result.receipt.read_bytes()).digest()
            connection.call("Acknowledge", body, pb.State)
        discard_copies(self._workspace)
        self._counter.record_ending(result)
        from orchestrator.cases.at_collection import follow_up

        return follow_up(self._inputs, result)

    def status(self) -> Status:
        """Say whose turn it is and which step comes next."""
        if collecting.stored_result(self._workspace, self.role):
            return Status("collected", None)
        if self._workspace.load(Attested) is None:
            return Status("not_attested", "attest")
        with self._connect() as connection:
            return self._status_of(_state(connection))

    def abort(self) -> Status:
        """End the evaluation. Both parties can then collect a receipt that says so."""
        with self._connect() as connection:
            return self._status_of(connection.call("Abort", b"", pb.State))

    def run(
        self,
        approve: Callable[[Review], bool],
        *,
        mock: PathLike | None = None,
        rehearse: bool = True,
    ) -> Result:
        """Do every step that is left. `approve` is asked about each manifest."""
        if collecting.stored_result(self._workspace, self.role):
            self._require_same_inputs()
        else:
            if not self._is_attested():
                self._prepare(mock, rehearse)
                self.attest()
            self._run_until_released(approve)
        return self.collect(wait=True)

    def _require_same_inputs(self) -> None:
        """Once it is too late to upload, the old result must not pass for that of new files."""
        sent = [
            (self._workspace.load(Sealed, each.bundle), each) for each in self._inputs.sources()
        ]
        if any(record and record.fingerprint != source.fingerprint for record, source in sent):
            raise Refused(
                "already_evaluated",
                "this plan's one run was not on these files as they are now",
                "`collect` gives that run's result. New files need a new plan and --workspace.",
            )

    def _prepare(self, mock: PathLike | None, rehearse: bool) -> None:
        # Writing a mock reads the whole benchmark, and the enclave is already being paid for.
        is_written = (self._workspace.folder / _MOCK_NAMES[self.role]).exists()
        if not (is_written and self._has_passed(Checked)):
            self.mock()
        self._check_once()
        self._check_ledger()
        if rehearse and (mock or not self._has_passed(Rehearsed)):
            self.rehearse(mock).require_success()

    def _check_key(self) -> None:
        """A wrong key, or nowhere to record an approval, would otherwise show only after launch."""
        if self._inputs.setup.key:
            try:
                self._inputs.key.public_key()
            except BadInput as error:
                if error.reason != "passphrase_needed":
                    raise
            self._approvals.require_writable()

    def _check_once(self) -> None:
        if not self._has_passed(Checked):
            self._check_files()

    def _has_passed(self, kind: type[Checked | Rehearsed]) -> bool:
        """Whether the plan and the files are as they were when that step last succeeded."""
        record = self._workspace.load(kind)
        return record is not None and record.fingerprint == self._fingerprint()

    def _run_until_released(self, approve: Callable[[Review], bool]) -> None:
        if self.status().phase in (Phase.UPLOADING, Phase.APPROVING):
            with _unless_overtaken():
                self.upload()
        else:
            self._require_same_inputs()
        while True:
            with self._connect() as connection:
                status = self._status_of(self._wait(connection, lambda _: True))
            if status.next_verb == "collect":
                return
            with _unless_overtaken():
                if status.next_verb == "upload":
                    self.upload()
                elif approve(self.review()):
                    self.approve()
                else:
                    advice = "Repeat `run` to review it again, or end it with `abort`."
                    raise Refused("declined", "you did not approve the manifest", advice)

    def _take_delivery(self, wait: bool) -> None:
        attested = self._attested()
        with self._connect() as connection:
            under_way = (Phase.RUNNING, Phase.WIPING)
            state = self._wait(
                connection,
                lambda status: (
                    status.phase in under_way or (wait and status.next_verb == "collect")
                ),
            )
            self._require_phase(state, Step.COLLECT)
            delivery = connection.call("Collect", b"", pb.Delivery)
        simulated = self._inputs.setup.allow_simulated
        collecting.store(self._workspace, self.plan, attested, delivery, simulated)

    def _refresh_evidence(self) -> int:
        """Readers judge the evidence at the approval's clock, and a token can expire before it."""
        clock = int(time.time())
        try:
            self._attested().exchange.verify(self.plan, clock, self._inputs.setup.allow_simulated)
        except Refused:
            self.attest()
            return int(time.time())
        return clock

    def _is_attested(self) -> bool:
        attested = self._workspace.load(Attested)
        if attested is None:
            return False
        return attested.certificate == retrying(lambda: fetch_certificate(self._inputs.enclave))

    def _attested(self) -> Attested:
        attested = self._workspace.load(Attested)
        if attested is None:
            problem = f"the workspace {self._workspace.folder} has not attested an enclave"
            raise Refused("out_of_order", problem, "Run `attest` first.")
        return attested

    @contextlib.contextmanager
    def _connect(self) -> Iterator[Connection]:
        attested, inputs = self._attested(), self._inputs
        connection = Connection(
            inputs.enclave, attested.certificate, self.plan.digest, self.role, inputs.key
        )
        connection.exchange = attested.exchange.transcript.digest
        with contextlib.closing(connection):
            yield connection
        inputs.remember()

    def _wait(self, connection: Connection, patient: Callable[[Status], bool]) -> pb.State:
        """Follow the state for as long as someone else must act and `patient` agrees to wait."""
        state = _state(connection)
        while (status := self._status_of(state)).waiting_for and patient(status):
            self._observer.waiting(status)
            state = _state(connection, seen=state)
        return state

    def _require_phase(self, state: pb.State, step: Step) -> None:
        try:
            advance(Phase(state.phase), step)
        except Refused as refusal:
            raise Refused(
                refusal.reason, refusal.message, self._status_of(state).describe()
            ) from None

    def _status_of(self, state: pb.State) -> Status:
        reviewed = self._workspace.load(Reviewed)
        return status_of(
            self.plan, self.role, state, reviewed.manifest.encode() if reviewed else b""
        )

    @property
    def _approvals(self) -> ApprovalBook:
        return ApprovalBook(self._inputs.key_path, self.plan.digest)

    @property
    def _counter(self) -> "Counter":
        from orchestrator.session.counting import Counter

        return Counter(self.role, self._inputs, self._workspace)

    def _fingerprint(self) -> str:
        parts = [self.plan.digest, *(source.fingerprint for source in self._inputs.sources())]
        return digest("inputs", *(part.encode() for part in parts)).hex()


def _state(connection: Connection, seen: pb.State | None = None) -> pb.State:
    return connection.call("Status", pb.StatusQuery(seen=seen), pb.State)


@contextlib.contextmanager
def _unless_overtaken() -> Iterator[None]:
    """The other party may upload or abort between two of our calls. `run` then looks again."""
    try:
        yield
    except Refused as refusal:
        if refusal.reason != "out_of_order":
            raise
