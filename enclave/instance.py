"""One evaluation, from the first upload to the last collection.

Everything here runs on the event loop, so a check and the change that follows it are one step
unless an `await` lies between them.
"""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from enclave.alarm import Alarm
from enclave.gate import Ending, alert_of, sealed_transcript, views_of
from enclave.identity import Identity
from enclave.intake import Intake
from enclave.run import Run
from enclave.sandbox.selftest import Sandbox
from enclave.sessions import Session, Sessions
from enclave.upload import Upload
from enclave.vault import Vault
from orchestrator.protocol import limits, rpc
from orchestrator.protocol.alerts import SignedAlert
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.exchange import Exchange
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Phase, Step, advance
from orchestrator.protocol.manifest import Approval, Manifest
from orchestrator.protocol.receipt import AlertAnswer, Receipt, Teardown, sign_receipt
from orchestrator.protocol.roles import Outcome, Role
from orchestrator.protocol.sealing import seal_to, view_context
from orchestrator.protocol.view import View

_DISK_THREADS = 4
_BEFORE_THE_RUN = (Phase.UPLOADING, Phase.APPROVING)


class Instance:
    def __init__(
        self,
        sessions: Sessions,
        identity: Identity,
        vault: Vault,
        sandbox: Sandbox,
        announce: Callable[[Phase], None],
    ) -> None:
        self._plan = sessions.plan
        self._sessions = sessions
        self._identity = identity
        self._vault = vault
        self._announce = announce
        self._intake = Intake(self._plan, vault, sandbox)
        self._run = Run(self._plan, sandbox)
        self._alarm = Alarm()
        self._disk = ThreadPoolExecutor(_DISK_THREADS)
        self._disk_work: set[asyncio.Future[None]] = set()
        self.overran = False
        self._changed = asyncio.Event()
        self.phase = Phase.UPLOADING
        self._uploaded: list[str] = []
        self._manifest: Manifest | None = None
        self._approvals: dict[Role, tuple[Approval, Exchange]] = {}
        self._progress = 0
        self._receipt = self._transcript = b""
        self._views: dict[Role, View] = {}
        self._may_collect: set[Role] = set()
        self._collected: set[Role] = set()

    # What a party can see.

    def state(self, role: Role) -> pb.State:
        return pb.State(
            phase=self.phase,
            uploaded=self._uploaded,
            manifest=self._manifest.encode() if self._manifest else b"",
            approved=sorted(self._approvals),
            progress=self._progress if self._plan.release.progress_steps_for(role) else 0,
            may_collect=sorted(self._may_collect),
            collected=sorted(self._collected),
        )

    async def until(self, condition: Callable[[], bool], seconds: float | None = None) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._changed.wait()
        return condition()

    def _take(self, step: Step) -> None:
        before, self.phase = self.phase, advance(self.phase, step)
        if self.phase is not before:
            self._announce(self.phase)
        self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    # What a party can ask for.

    async def status(self, session: Session, body: bytes) -> pb.State:
        seen = rpc.parse(pb.StatusQuery, body).seen
        await self.until(lambda: self.state(session.role) != seen, limits.STATUS_WAIT_SECONDS)
        return self.state(session.role)

    async def begin_upload(self, session: Session, body: bytes) -> pb.UploadProgress:
        advance(self.phase, Step.UPLOAD)
        opening = rpc.parse(pb.UploadOpening, body)
        cipher = self._intake.unwrap(session, opening)
        held = self._intake.held(cipher.bundle)
        if held and held.cipher == cipher:
            return _progress_of(held)
        upload = self._intake.replace(cipher, list(opening.sizes))
        self._uploaded = [bundle for bundle in self._uploaded if bundle != cipher.bundle]
        self._manifest = None
        self._approvals.clear()
        self._take(Step.UPLOAD)
        await self._on_disk(self._intake.discard_replaced)
        return _progress_of(upload)

    async def receive_segments(
        self, session: Session, body: bytes, segments: AsyncIterator[pb.Segment]
    ) -> pb.UploadProgress:
        upload = self._upload_named(session, rpc.parse(pb.UploadName, body))
        left = limits.SEGMENT_REPEATS * max(upload.segment_count, 1)
        async for segment in segments:
            advance(self.phase, Step.UPLOAD)
            if (left := left - 1) < 0:
                raise Refused("too_many_segments", "the stream repeats its segments too often")
            await self._on_disk(partial(upload.accept, segment))
        advance(self.phase, Step.UPLOAD)
        return _progress_of(upload)

    async def _on_disk(self, work: Callable[[], None]) -> None:
        """`conclude` waits for this work before any program starts.

        An answer that was still being worked out during the run could tell when the wipe came.
        """

        def unless_too_late() -> None:
            advance(self.phase, Step.UPLOAD)
            work()

        pending = asyncio.get_running_loop().run_in_executor(self._disk, unless_too_late)
        self._disk_work.add(pending)
        pending.add_done_callback(self._disk_work.discard)
        await asyncio.shield(pending)

    def _upload_named(self, session: Session, name: pb.UploadName) -> Upload:
        advance(self.phase, Step.UPLOAD)
        return self._intake.find(session.role, name)

    async def finish_upload(self, session: Session, body: bytes) -> pb.State:
        closing = rpc.parse(pb.UploadClosing, body)
        upload = self._upload_named(session, closing.name)
        role = session.role
        require_wanted = partial(self._upload_named, session, closing.name)
        await self._on_disk(
            partial(self._intake.finish, role, upload, closing.sealed_index, require_wanted)
        )
        if self.phase is Phase.UPLOADING:
            self._uploaded = sorted(self._intake.indexes)
            if self._intake.is_complete:
                self._manifest = self._make_manifest()
            self._take(Step.LAST_UPLOAD if self._manifest else Step.UPLOAD)
        return self.state(role)

    def read_program(self, session: Session) -> Iterator[bytes]:
        """Checked at each piece, since a reader who stalls must learn nothing from the wipe."""
        pieces = self._intake.program_of(session.role.other)
        while advance(self.phase, Step.REVIEW) and (piece := next(pieces, None)) is not None:
            yield piece

    async def approve(self, session: Session, body: bytes) -> pb.State:
        advance(self.phase, Step.APPROVE)
        assert self._manifest is not None
        approval = Approval.decode(body)
        approval.verify(self._plan, self._manifest, session.exchange)
        # With a false clock, a party could make sure that no receipt of this run ever verifies.
        self._require_valid_at(session.exchange, approval.clock)
        self._approvals[session.role] = (approval, session.exchange)
        self._take(Step.LAST_APPROVAL if len(self._approvals) == len(Role) else Step.APPROVE)
        return self.state(session.role)

    async def abort(self, session: Session, body: bytes) -> pb.State:
        self._take(Step.ABORT)
        self._run.end(Ending(Outcome.ABORTED))
        return self.state(session.role)

    async def hold(self, alert: SignedAlert) -> pb.AlertReply:
        self._take(Step.ALERT)
        due = self._alarm.accept(alert)
        self._run.halt()
        exchanges = self._exchanges_for_receipt()
        answer = AlertAnswer(manifest=self._manifest, exchanges=exchanges, approvals=self._signed)
        reply = pb.AlertReply(answer=answer.encode())
        await due
        return reply

    async def collect(self, session: Session, body: bytes) -> pb.Delivery:
        self._require_turn(session.role)
        transcript = session.exchange.transcript
        sealed = seal_to(
            bytes.fromhex(transcript.result_key),
            self._views[session.role].encode(),
            view_context(transcript.digest, session.role),
        )
        return pb.Delivery(
            receipt=self._receipt, sealed_view=sealed, sealed_transcript=self._transcript
        )

    async def acknowledge(self, session: Session, body: bytes) -> pb.State:
        self._require_turn(session.role)
        if body != hashlib.sha256(self._receipt).digest():
            raise Refused("wrong_receipt", "the acknowledgement is for another receipt")
        self._collected.add(session.role)
        self._may_collect = set(Role)
        self._notify()
        return self.state(session.role)

    def _require_turn(self, role: Role) -> None:
        advance(self.phase, Step.COLLECT)
        if role not in self._may_collect:
            raise Refused("not_your_turn", f"the {role.other} must `collect` first")

    def _require_valid_at(self, exchange: Exchange, clock: int) -> None:
        exchange.verify(self._plan, clock, allow_simulated=self._plan.attestation.simulated)

    @property
    def _signed(self) -> dict[Role, Approval]:
        return {role: approval for role, (approval, _) in self._approvals.items()}

    def _make_manifest(self) -> Manifest:
        indexes = self._intake.indexes
        return Manifest(
            version=1,
            plan_digest=self._plan.digest,
            instance_key=self._identity.instance_key,
            commitments={bundle: index.commitment(bundle) for bundle, index in indexes.items()},
            redactions=self._intake.redactions,
        )

    # What the instance does by itself.

    def interrupt(self, outcome: Outcome = Outcome.INTERRUPTED) -> None:
        if self.phase in _BEFORE_THE_RUN:
            self._take(Step.ABORT)
        self._run.end(Ending(outcome))

    async def conclude(self) -> bool:
        """Run if both approve, wipe, and only then sign. False if there can be no receipt."""
        setup_seconds = self._plan.budgets.setup_seconds
        if not await self.until(lambda: self.phase not in _BEFORE_THE_RUN, setup_seconds):
            self.interrupt(Outcome.TIMED_OUT)
        if self._disk_work:
            await asyncio.wait(self._disk_work)
        self._sessions.forget_exchange_keys()
        approved = self.phase is Phase.RUNNING
        work = asyncio.create_task(asyncio.to_thread(self._run_and_wipe, approved))
        tick = await self._first_tick_after(work) if approved else None
        self.overran = approved and tick is None
        outcome = None if self.overran else await work
        exchanges = self._exchanges_for_receipt()
        if outcome is None or not exchanges:
            self._take(Step.CLOSE)
            return False
        self._sign(outcome, tick, exchanges)
        return True

    async def deliver(self) -> None:
        """The party that does not host has the plan's wait to itself. Then both have it."""
        wait = self._plan.budgets.collect_seconds
        attested = {role for role in Role if self._sessions.of(role)}
        await self.until(lambda: len(self._may_collect) == len(Role), wait)
        self._may_collect = set(Role)
        self._notify()
        await self.until(lambda: self._collected >= attested, wait)
        self._take(Step.CLOSE)

    def _run_and_wipe(self, approved: bool) -> Outcome | None:
        try:
            if approved:
                self._run.execute({role: self._intake.into_cell(role) for role in Role})
        except Exception:  # Its text could name a secret file, so it must not be printed.
            self._run.end(Ending(Outcome.INTERRUPTED))
        try:
            self._intake.discard()
            self._vault.wipe()
        except OSError:
            return None
        # Done before the tick, because how long it takes depends on the scores.
        ending, instance_key = self._run.ending, self._identity.instance_key
        self._views = views_of(ending, self._plan.release)
        if approved:
            self._transcript = sealed_transcript(
                ending, self._run.recorder, self._plan, instance_key
            )
        return ending.outcome

    async def _first_tick_after(self, work: asyncio.Task[Outcome | None]) -> int | None:
        clock = asyncio.get_running_loop().time
        started = clock()
        ticks = self._plan.ticks_ms
        for tick, milliseconds in enumerate(ticks):
            await asyncio.sleep(started + milliseconds / 1000 - clock())
            if work.done() and (milliseconds == ticks[-1] or not self._alarm.is_settling):
                return tick
            if self._progress != self._run.progress and not self._alarm.alert:
                self._progress = self._run.progress
                self._notify()
        return None

    def _exchanges_for_receipt(self) -> dict[Role, Exchange]:
        """Each party's approved exchange or, failing that, its latest that a reader can verify."""
        exchanges = {role: exchange for role, (_, exchange) in self._approvals.items()}
        for role in set(Role) - set(exchanges):
            for session in self._sessions.of(role):
                with contextlib.suppress(Refused):
                    self._require_valid_at(session.exchange, session.exchange.transcript.clock)
                    exchanges[role] = session.exchange
        return exchanges

    def _sign(self, outcome: Outcome, tick: int | None, exchanges: dict[Role, Exchange]) -> None:
        if self._alarm.alert:
            outcome = Outcome.HELD
            self._views = views_of(Ending(outcome), self._plan.release)
        receipt = Receipt(
            version=1,
            simulated=self._plan.attestation.simulated,
            plan=self._plan,
            instance_key=self._identity.instance_key,
            manifest=self._manifest,
            exchanges=exchanges,
            approvals=self._signed,
            confinement=self._sessions.confinement,
            outcome=outcome,
            alert=self._alarm.alert or alert_of(self._run.ending),
            tick=tick,
            views={role: view.commitment for role, view in self._views.items()},
            transcript=hashlib.sha256(self._transcript).hexdigest() if self._transcript else None,
            teardown=Teardown(),
        )
        self._receipt = sign_receipt(receipt, self._identity.signing_key)
        first = self._plan.first_to_collect
        self._may_collect = {first} if self._sessions.of(first) else set(Role)
        self._take(Step.SIGN_RECEIPT)


def _progress_of(upload: Upload) -> pb.UploadProgress:
    return pb.UploadProgress(received=upload.received, finished=upload.index is not None)
