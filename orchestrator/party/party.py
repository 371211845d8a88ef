"""The steps that need the enclave. Each can be repeated, from this process or a new one."""

import contextlib
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

from orchestrator.party import attesting, collecting
from orchestrator.party.attesting import Attestation
from orchestrator.party.collecting import Result
from orchestrator.party.collector import Collector
from orchestrator.party.connection import Connection, instance_of, reach_certificate
from orchestrator.party.contents import differs_from_sent
from orchestrator.party.link import Link
from orchestrator.party.load_failure import fetch_load_failure
from orchestrator.party.outage import BRIEFLY, Unreachable
from orchestrator.party.preparing import Preparation
from orchestrator.party.reviewing import Review
from orchestrator.party.sealed_copy import discard_copies
from orchestrator.party.status import Status
from orchestrator.protocol.errors import BadInput, BlindevalError, Refused
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Phase, Step
from orchestrator.protocol.manifest import Approval
from orchestrator.protocol.parties import Role
from orchestrator.protocol.slots import Bundle
from orchestrator.receipt.file import read_receipt
from orchestrator.storage.files import PathLike
from orchestrator.storage.workspace import Attested, Reviewed, Sealed


class Party(Preparation):
    """One party in one evaluation. `orchestrator.party.client` says what each step does."""

    @cached_property
    def _link(self) -> Link:
        return Link(self.role, self._inputs, self._workspace, self._observer)

    def attest(self) -> Attestation:
        inputs, policy = self._inputs, self.plan.attestation
        key, address = inputs.key, inputs.enclave
        self._leave_an_unapproved_ending()
        certificate = self._link.certificate()
        self._approvals.require_free_or(instance_of(certificate))
        simulated, patience = inputs.setup.allow_simulated, self._link.patience
        record, checks = attesting.attest(
            self.plan, self.role, key, address, certificate, simulated, patience
        )
        inputs.remember()
        self._workspace.save(record)
        confinement = record.exchange.transcript.confinement
        attestation = Attestation(policy.simulated, policy.measurement, checks, confinement)
        self._observer.attested(attestation)
        return attestation

    def upload(self) -> dict[Bundle, str]:
        transcript = self._link.attested().exchange.transcript
        attesting.require_accepted(self.plan, self._inputs.setup.allow_simulated)
        # Open code and a weak enclave do their harm before anyone approves.
        self._consent()
        self._require_mended()
        outgoing, observer, commitments = self._outgoing(), self._observer, {}
        with self._link.connect() as connection:
            for each in outgoing:
                commitments[each.bundle] = each.upload(connection, transcript, observer.uploading)
                observer.uploaded(each.bundle, commitments[each.bundle])
        return commitments

    def review(self, *, wait: bool = False, since: str | None = None) -> Review:
        transcript = self._link.attested().exchange.transcript
        with self._link.connect() as connection:
            state = self._link.wait(
                connection, lambda status: wait and status.next_verb == "review"
            )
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
        state = self._link.state()
        if self.role in state.approved:
            return self._link.status_of(state)
        self._link.require_phase(state, Step.APPROVE)
        reviewed = self._workspace.load(Reviewed)
        if reviewed is None or reviewed.manifest.encode() != state.manifest:
            cause = (
                "the manifest has changed since your review" if reviewed else "review is missing"
            )
            raise Refused("out_of_order", f"cannot approve now: {cause}", "Run `review` first.")
        lifetime_bits = self._consent()
        clock = self._refresh_evidence()
        manifest, exchange = reviewed.manifest, self._link.attested().exchange
        with self._link.connect() as connection:
            self._approvals.require_free_or(connection.instance)
            counted = self._counter.count(manifest, lifetime_bits)
            approval = Approval.sign(self._inputs.key, manifest, exchange, clock, counted)
            self._approvals.record(connection.instance, approval)
            self._reviewer.remember_approval(reviewed.manifest)
            state = self._send_approval(connection, approval)
        discard_copies(self._workspace)
        self._observer.approved(approval)
        return self._link.status_of(state)

    def collect(self, *, wait: bool = False, file: PathLike | None = None) -> Result:
        collector = Collector(self.role, self._inputs, self._workspace, self._link, self._observer)
        result = collector.collect(wait, Path(file) if file else None)
        discard_copies(self._workspace)
        try:
            self._counter.record_ending(result)
        except BlindevalError as error:
            # Whoever lost a workspace may have lost the ledger too, and would think all lost.
            error.advice += (
                f" Your result is verified and safe in {result.view}, with the receipt beside it."
                " Repeat `collect` afterwards, to enter it in the ledger."
            )
            raise
        from orchestrator.ledger.cases.at_collection import follow_up

        return follow_up(self._inputs, result)

    def status(self) -> Status:
        if collecting.stored_result(self._workspace, self.role):
            return Status("collected", None)
        if self._workspace.load(Attested) is None:
            return Status("not_attested", "attest")
        return self._link.status_of(self._link.state(BRIEFLY))

    def abort(self) -> Status:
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
        self._inputs.require_all()
        attesting.require_accepted(self.plan, self._inputs.setup.allow_simulated)
        self._observer.began(self.plan)
        self._leave_an_unapproved_ending()
        if collecting.stored_result(self._workspace, self.role):
            self._require_same_inputs()
            self._observer.already_collected()
        else:
            if not self._link.is_attested():
                self._prepare(mock, rehearse)
                self.attest()
            self._run_until_released(approve, mock, rehearse)
        return self.collect(wait=True)

    def require_room_in(self, folder: Path) -> None:
        """Where the result is to be copied. Better learnt before an attempt is spent than after."""
        if not collecting.stored_result(self._workspace, self.role):
            collecting.require_no_view(folder, self.role, self._workspace)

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
        """The same files would fail again, and use up the plan's reloads."""
        if self.role is Role.OWNER and self._link.state().phase == Phase.LOAD_FAILED:
            with self._link.connect() as connection:
                failure = fetch_load_failure(connection, self._workspace)
            # A new workspace cannot tell what failed, and must be able to send anything.
            sent = [self._workspace.load(Sealed, each) for each in self.plan.bundles(self.role)]
            if all(sent) and not self._changed_since_sent():
                raise failure

    def _changed_since_sent(self) -> list[Bundle]:
        return [
            source.bundle
            for source in self._inputs.sources()
            if differs_from_sent(self._workspace, source)
        ]

    def _run_until_released(
        self, approve: Callable[[Review], bool], mock: PathLike | None, rehearse: bool
    ) -> None:
        phase = self._link.state().phase
        if rehearse and (self.role, phase) == (Role.OWNER, Phase.LOAD_FAILED):
            # Reloads are few, so none goes to a mistake that shows at home.
            with _unless_overtaken():
                self._require_mended()
            self._require_rehearsed(self._checked_sources(), mock)
        if phase in (Phase.UPLOADING, Phase.APPROVING, Phase.LOAD_FAILED):
            with _unless_overtaken():
                self.upload()
        else:
            self._require_same_inputs()
        while True:
            with self._link.connect() as connection:
                state = self._link.wait(connection, lambda each: each.phase != Phase.RELEASING)
            status = self._link.status_of(state)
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

    def _leave_an_unapproved_ending(self) -> None:
        """An enclave that ended before we approved spent nothing, so another may replace it."""
        result = collecting.stored_result(self._workspace, self.role)
        if result is None or self._inputs.setup.enclave is None:
            return
        receipt = read_receipt(result.receipt)
        if self.role in receipt.approvals:
            return
        try:
            instance = instance_of(reach_certificate(self._inputs.enclave))
        except Unreachable:
            if self._link.is_address_known:
                return
            raise
        if instance.hex() != receipt.exchanges[self.role].transcript.tls_certificate_sha256:
            self._approvals.require_free_or(instance)
            self._workspace.remove(Reviewed)
            self._observer.set_aside(collecting.set_aside(self._workspace, self.role))

    def _send_approval(self, connection: Connection, approval: Approval) -> pb.State:
        try:
            return connection.call("Approve", approval.encode(), pb.State)
        except Refused as refusal:
            # If only the reply was lost, the run has begun, and the repeat came too late.
            if (
                refusal.reason == "out_of_order"
                and self.role in (state := self._link.state()).approved
            ):
                return state
            raise

    def _refresh_evidence(self) -> int:
        """Readers judge the evidence at the approval's clock, and a token can expire before it."""
        clock = int(time.time())
        try:
            self._link.attested().exchange.verify(
                self.plan, clock, self._inputs.setup.allow_simulated
            )
        except Refused:
            self.attest()
            return int(time.time())
        return clock


@contextlib.contextmanager
def _unless_overtaken() -> Iterator[None]:
    """The other party may upload or abort between two of our calls. `run` then looks again."""
    try:
        yield
    except Refused as refusal:
        if refusal.reason != "out_of_order":
            raise
