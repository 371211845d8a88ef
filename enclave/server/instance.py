"""Takes one evaluation to its ending: the run if all approve, the wipe, and then the receipt.

A party can time whatever the front says, so an ending shows only at moments that no program picks:

- The end of a run shows at the first of the plan's ticks after the wipe.
- The first alert overrides however the run ended. Every alert is answered after a fixed delay.
- A signal to stop overrides the ending too, so its receipt need not wait for a tick. It shows at
  one of `STOP_MOMENTS`. A program can choose which by dying slowly, but they are fewer than the
  endings that it could have had at the next tick, so the bit count covers them.
"""

import asyncio
import contextlib
import hashlib
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from attestation.evidence import EvidenceRefused
from enclave.run.gate import Ending, views_of
from enclave.run.supervisor import Orders, Report, Supervisor
from enclave.sandbox.launcher import Sandbox
from enclave.sandbox.spec import Cell
from enclave.server.delivery import Delivery
from enclave.server.sessions import Session, Sessions
from enclave.server.state import State, now
from enclave.server.uploads import Uploads
from orchestrator.protocol import limits, rpc
from orchestrator.protocol.alerts import AlertAnswer, SignedAlert
from orchestrator.protocol.encoding import Format
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.exchange import Exchange
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Phase, Step
from orchestrator.protocol.manifest import Approval
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import PartyId
from orchestrator.protocol.receipt import Receipt, Teardown, ending_bytes, sign_receipt
from orchestrator.protocol.slots import SlotId

# Seconds after the signal. A pre-empted VM has 30.
STOP_MOMENTS = (1, 3, 6, 10, 15, 20, 60, limits.WIPE_SECONDS)
_BEFORE_THE_RUN = (Phase.UPLOADING, Phase.APPROVING, Phase.LOAD_FAILED)
_Handover = Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class _Ended:
    """A run, a failed load or a wipe without either, and what had been agreed by then."""

    report: Report
    tick: int | None
    agreed: AlertAnswer


class Instance:
    def __init__(
        self, state: State, sessions: Sessions, sandbox: Sandbox, supervisor: Supervisor
    ) -> None:
        self.state = state
        self.sessions = sessions
        self.uploads = Uploads(state, sandbox, sessions.identity.instance_key)
        self.delivery = Delivery(state, sessions)
        self._sandbox = sandbox
        self._supervisor = supervisor
        self._status_waits: Counter[PartyId] = Counter()
        self._is_changing_server = False
        self._approved_in: dict[PartyId, Exchange] = {}
        self._cells: dict[SlotId, Cell] = {}
        self._loads_left = 0
        self._failed: _Ended | None = None
        self._is_ending = False
        self._alert: SignedAlert | None = None
        self._alert_answer = b""
        self._alert_settles_at = 0.0
        self.stopped_at: float | None = None
        self.overran = False

    async def status(self, session: Session, body: bytes) -> pb.State:
        state, party, seen = self.state, session.party, rpc.parse(pb.StatusQuery, body).seen
        # A tick wakes every call that waits, and that work must fit in a turn.
        if self._status_waits[party.id] < limits.STATUS_WAITS:
            self._status_waits[party.id] += 1
            try:
                await state.until(
                    lambda: state.shown_to(party) != seen or self._is_changing_server,
                    now() + limits.STATUS_WAIT_SECONDS,
                )
            finally:
                self._status_waits[party.id] -= 1
        return state.shown_to(party)

    async def approve(self, session: Session, body: bytes) -> pb.State:
        state, party = self.state, session.party
        state.require(Step.APPROVE)
        assert state.manifest is not None
        approval = Approval.decode(body)
        approval.verify(state.plan, state.manifest, session.exchange)
        # With a false clock, a party could make sure that no receipt of this run ever verifies.
        self.sessions.require_valid_at(session.exchange, approval.clock)
        state.approvals[party.id], self._approved_in[party.id] = approval, session.exchange
        is_last = len(state.approvals) == len(state.plan.parties)
        state.take(Step.LAST_APPROVAL if is_last else Step.APPROVE)
        return state.shown_to(party)

    async def abort(self, session: Session, body: bytes) -> pb.State:
        self.state.take(Step.ABORT)
        self._end(Outcome.ABORTED)
        return self.state.shown_to(session.party)

    async def hold(self, alert: SignedAlert) -> pb.AlertReply:
        """The fixed delay hides whether there was anything left to kill."""
        self.state.take(Step.ALERT)
        due = now() + limits.ALERT_ANSWER_MS / 1000
        if self._alert is None:
            self._alert, self._alert_settles_at = alert, now() + limits.ALERT_SETTLE_MS / 1000
        self._end(Outcome.HELD)
        # Encoded once, so that repeated alerts cannot make more work than a turn allows for.
        self._alert_answer = self._alert_answer or self._agreed().encode()
        await asyncio.sleep(due - now())
        return pb.AlertReply(answer=self._alert_answer)

    async def read_log(self, session: Session, body: bytes) -> pb.LoadLog:
        self.state.require(Step.READ_LOG)
        if session.party != self.state.plan.model.party:
            raise Refused("not_yours", "the model program's log is for the owner alone")
        if not (failure := self._failed and self._failed.report.load_failure):
            raise Refused("no_log", "there is a log only if the model failed to load")
        log = failure.padded_log.rstrip(b"\0")
        return pb.LoadLog(cause=failure.cause, log=log, reloads_left=self._loads_left)

    def interrupt(self) -> None:
        """The host has sent a signal to stop."""
        self.stopped_at = self.stopped_at or now()
        self._end(Outcome.INTERRUPTED)
        self.state.notify()

    async def conclude(self, to_the_pacer: _Handover, to_grpcio: _Handover) -> bool:
        """Run if all approve, wipe, and only then sign. False if there can be no receipt."""
        state, budgets = self.state, self.state.plan.budgets
        self._loads_left = 1 + budgets.reloads
        # One deadline for all loads, so that the plan's times still bound the enclave's life.
        deadline = now() + budgets.setup_seconds
        while True:
            if not await state.until(lambda: state.phase not in _BEFORE_THE_RUN, deadline):
                self._end(Outcome.TIMED_OUT)
            ended = await self._run_or_wipe(to_the_pacer)
            if ended is None or not ended.report.load_failure:
                break
            if self._loads_left and not self._is_ending and now() < deadline:
                await self._reopen(to_grpcio)
            self._failed = ended
            state.manifest, state.approvals = None, {}
            state.take(Step.FAIL_TO_LOAD)
            if self._is_ending or not self._loads_left or now() >= deadline:
                self._end(Outcome.ABORTED)
        await asyncio.to_thread(self._forget_uploads)
        if ended is None or not ended.agreed.exchanges:
            state.take(Step.CLOSE)
            return False
        # Whatever ends the wait for mended files, the receipt is that of the load that failed.
        self._sign(self._failed or ended)
        return True

    def _end(self, outcome: Outcome) -> None:
        if self.state.phase in _BEFORE_THE_RUN:
            self.state.take(Step.ABORT)
        self._is_ending = True
        self._supervisor.end(outcome)

    async def _run_or_wipe(self, to_the_pacer: _Handover) -> _Ended | None:
        await self.uploads.settle()
        approved = self.state.phase is Phase.RUNNING
        if approved:
            self._failed = None
            self._loads_left -= 1
            await self._change_server(to_the_pacer)
        if not await asyncio.to_thread(self._start_supervisor, approved):
            return None
        tick = await self._first_tick_after_the_wipe() if approved else None
        self.overran = approved and tick is None
        report = None if self.overran else await asyncio.to_thread(self._supervisor.report)
        return _Ended(report, tick, self._agreed()) if report else None

    def _start_supervisor(self, approved: bool) -> bool:
        """Give it the files and its orders. False if that fails."""
        plan, key = self.state.plan, self.sessions.identity.instance_key
        try:
            self._cells = {slot.id: self.uploads.into_cell(slot) for slot in plan.slots if approved}
        except Exception:  # Its text could name a secret file, so it must not be printed.
            self._supervisor.end(Outcome.INTERRUPTED)
        try:
            if not (approved and self._loads_left):
                self._forget_uploads()
            self._supervisor.start(Orders(plan, key, self._sandbox, approved, self._cells))
        except OSError:
            return False
        return True

    def _forget_uploads(self) -> None:
        """Drop their keys and all else that only another load could need."""
        self.sessions.forget_exchange_keys()
        self.uploads.discard()

    async def _reopen(self, to_grpcio: _Handover) -> None:
        try:
            for slot in self.state.plan.slots:
                self.uploads.out_of_cell(slot, self._cells[slot.id])
            await self._change_server(to_grpcio)
        except (OSError, Refused):
            self._end(Outcome.INTERRUPTED)

    async def _change_server(self, handover: _Handover) -> None:
        """Meanwhile each status call is answered at once, so that none is cut off."""
        self._is_changing_server = True
        self.state.notify()
        try:
            await handover()
        finally:
            self._is_changing_server = False

    async def _first_tick_after_the_wipe(self) -> int | None:
        state, supervisor, started = self.state, self._supervisor, now()
        ticks = state.plan.ticks_ms
        for tick, milliseconds in enumerate(ticks):
            await state.until(lambda: self.stopped_at, started + milliseconds / 1000)
            if self.stopped_at:
                return tick if await self._is_wiped_at_a_stop_moment(self.stopped_at) else None
            # After an alert, programs that had finished must not seem to end sooner than ones that
            # were killed.
            may_end = milliseconds == ticks[-1] or now() >= self._alert_settles_at
            if may_end and supervisor.has_finished():
                return tick
            if state.progress != supervisor.progress and not self._alert:
                state.progress = supervisor.progress
                state.notify()
        return None

    async def _is_wiped_at_a_stop_moment(self, stopped_at: float) -> bool:
        for seconds in STOP_MOMENTS:
            await asyncio.sleep(stopped_at + seconds - now())
            if self._supervisor.has_finished():
                return True
        return False

    def _agreed(self) -> AlertAnswer:
        """A party that has not approved is shown by its latest exchange that readers can verify."""
        state = self.state
        exchanges = {party_id: self._approved_in[party_id] for party_id in state.approvals}
        for party in state.plan.parties:
            for session in [] if party.id in state.approvals else self.sessions.of(party):
                with contextlib.suppress(EvidenceRefused):
                    self.sessions.require_valid_at(
                        session.exchange, session.exchange.transcript.clock
                    )
                    exchanges[party.id] = session.exchange
        return AlertAnswer(manifest=state.manifest, exchanges=exchanges, approvals=state.approvals)

    def _sign(self, ended: _Ended) -> None:
        state, report, agreed = self.state, ended.report, ended.agreed
        plan, key = state.plan, self.sessions.identity.signing_key
        outcome, views, transcript = report.outcome, report.views, report.sealed_transcript
        loaded, stopped = report.load_failure is None, self.stopped_at is not None
        if self._alert or (stopped and loaded):
            outcome = Outcome.HELD if self._alert else Outcome.INTERRUPTED
            views = views_of(Ending(outcome), plan)
        state.manifest, state.approvals = agreed.manifest, dict(agreed.approvals)
        self._loads_left = 0
        receipt = Receipt(
            version=Format.RECEIPT.version,
            simulated=plan.attestation.simulated,
            plan=plan,
            instance_key=self.sessions.identity.instance_key,
            manifest=agreed.manifest,
            exchanges=agreed.exchanges,
            approvals=agreed.approvals,
            confinement=self.sessions.confinement,
            outcome=outcome,
            alert=self._alert or (None if stopped else report.alert),
            tick=ended.tick,
            views={party_id: view.commitment for party_id, view in views.items()},
            transcript=hashlib.sha256(transcript).hexdigest() if transcript else None,
            teardown=Teardown(),
            loaded=loaded,
            ending_signature=key.sign(ending_bytes(plan.digest, outcome, loaded)).hex(),
        )
        self.delivery.begin(sign_receipt(receipt, key), views, transcript, in_turn=not stopped)
