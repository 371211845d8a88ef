"""Takes one evaluation to its ending: the run if both approve, the wipe, and then the receipt.

An instance and its parts run on the event loop, so a check and the change that follows it are one
step unless an `await` lies between them.
"""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from enclave.run.gate import Ending, views_of
from enclave.run.supervisor import Orders, Report, Supervisor
from enclave.sandbox.launcher import Sandbox
from enclave.sandbox.spec import Cell
from enclave.sandbox.vault import Vault
from enclave.server.alarm import Alarm
from enclave.server.approving import Approving
from enclave.server.identity import Identity
from enclave.server.intake import Intake
from enclave.server.releasing import Releasing
from enclave.server.sessions import Session, Sessions
from enclave.server.shutdown import Shutdown
from enclave.server.uploading import Uploading
from enclave.server.visible import Visible
from orchestrator.protocol.alerts import AlertAnswer, SignedAlert
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.exchange import Exchange
from orchestrator.protocol.formats import Format
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Phase, Step
from orchestrator.protocol.manifest import Approval, Manifest
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import Role
from orchestrator.protocol.receipt import Receipt, Teardown, ending_bytes, sign_receipt

_BEFORE_THE_RUN = (Phase.UPLOADING, Phase.APPROVING, Phase.LOAD_FAILED)
_Change = Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class _Ended:
    """A run, a failed load or a wipe without either, and what had been agreed by then."""

    report: Report
    tick: int | None
    manifest: Manifest | None
    approvals: dict[Role, Approval]
    exchanges: dict[Role, Exchange]


class Instance:
    def __init__(
        self,
        sessions: Sessions,
        identity: Identity,
        vault: Vault,
        sandbox: Sandbox,
        supervisor: Supervisor,
        announce: Callable[[Phase], None],
    ) -> None:
        self._plan = sessions.plan
        self._sessions = sessions
        self._identity = identity
        self._sandbox = sandbox
        self._supervisor = supervisor
        self._intake = Intake(self._plan, vault, sandbox)
        self._alarm = Alarm()
        self._shutdown = Shutdown()
        self._alert_answer = b""
        self._is_ending = False
        self._loads_left = 1 + self._plan.budgets.reloads
        self._cells: dict[Role, Cell] = {}
        self._failed: _Ended | None = None
        self.visible = Visible(self._plan.release, announce)
        self.uploading = Uploading(self.visible, self._intake, identity.instance_key)
        self.approving = Approving(self.visible, self._intake, sessions)
        self.releasing = Releasing(self.visible, sessions)
        self.overran = False

    async def abort(self, session: Session, body: bytes) -> pb.State:
        self.visible.take(Step.ABORT)
        self._end(Outcome.ABORTED)
        return self.visible.to(session.role)

    async def hold(self, alert: SignedAlert) -> pb.AlertReply:
        self.visible.take(Step.ALERT)
        due = self._alarm.accept(alert)
        self._end(Outcome.HELD)
        # Encoded once, so that repeated alerts cannot make more work than a turn allows for.
        self._alert_answer = (
            self._alert_answer
            or AlertAnswer(
                manifest=self.visible.manifest,
                exchanges=self.approving.exchanges(),
                approvals=self.visible.approvals,
            ).encode()
        )
        await due
        return pb.AlertReply(answer=self._alert_answer)

    def interrupt(self) -> None:
        self._shutdown.begin()
        self._end(Outcome.INTERRUPTED)

    async def read_log(self, session: Session, body: bytes) -> pb.LoadLog:
        self.visible.require(Step.READ_LOG)
        if session.role is not Role.OWNER:
            raise Refused("not_yours", "the model program's log is for the owner alone")
        if not (failure := self._failed and self._failed.report.load_failure):
            raise Refused("no_log", "there is a log only if the model failed to load")
        log, left = failure.padded_log.rstrip(b"\0"), self._loads_left
        return pb.LoadLog(cause=failure.cause, log=log, reloads_left=left)

    def _end(self, outcome: Outcome) -> None:
        if self.visible.phase in _BEFORE_THE_RUN:
            self.visible.take(Step.ABORT)
        self._is_ending = True
        self._supervisor.end(outcome)

    async def conclude(self, before_the_run: _Change, after_a_failed_load: _Change) -> bool:
        """Run if both approve, wipe, and only then sign. False if there can be no receipt."""
        visible, clock = self.visible, asyncio.get_running_loop().time
        # One deadline for all loads, so that the plan's times still bound the enclave's life.
        deadline = clock() + self._plan.budgets.setup_seconds
        while True:
            if not await visible.until(
                lambda: visible.phase not in _BEFORE_THE_RUN, deadline - clock()
            ):
                self._end(Outcome.TIMED_OUT)
            ended = await self._run_or_wipe(before_the_run)
            if ended is None or not ended.report.load_failure:
                break
            if self._loads_left and not self._is_ending and clock() < deadline:
                await self._reopen(after_a_failed_load)
            self._failed = ended
            visible.manifest, visible.approvals = None, {}
            visible.take(Step.FAIL_TO_LOAD)
            if self._is_ending or not self._loads_left or clock() >= deadline:
                self._end(Outcome.ABORTED)
        await asyncio.to_thread(self._forget_uploads)
        if ended is None or not ended.exchanges:
            visible.take(Step.CLOSE)
            return False
        # Whatever ends the wait for mended files, the receipt is that of the load that failed.
        self._sign(self._failed or ended)
        return True

    async def _run_or_wipe(self, before_the_run: _Change) -> _Ended | None:
        visible = self.visible
        await self.uploading.settle()
        approved = visible.phase is Phase.RUNNING
        if approved:
            self._failed = None
            self._loads_left -= 1
            with visible.without_waiting():
                await before_the_run()
        if not await asyncio.to_thread(self._hand_over, approved):
            return None
        tick = await self._first_tick_after_the_wipe() if approved else None
        self.overran = approved and tick is None
        report = None if self.overran else await asyncio.to_thread(self._supervisor.report)
        if report is None:
            return None
        return _Ended(report, tick, visible.manifest, visible.approvals, self.approving.exchanges())

    def _hand_over(self, approved: bool) -> bool:
        """Give the supervisor the files. False if that fails."""
        try:
            self._cells = {role: self._intake.into_cell(role) for role in Role if approved}
        except Exception:  # Its text could name a secret file, so it must not be printed.
            self._supervisor.end(Outcome.INTERRUPTED)
        try:
            if not (approved and self._loads_left):
                self._forget_uploads()
            key = self._identity.instance_key
            cells = {self._plan.slot_of(role).id: cell for role, cell in self._cells.items()}
            self._supervisor.start(Orders(self._plan, key, self._sandbox, approved, cells))
        except OSError:
            return False
        return True

    def _forget_uploads(self) -> None:
        """Drop their keys and all else that only another load could need."""
        self._sessions.forget_exchange_keys()
        self._intake.discard()

    async def _reopen(self, after_a_failed_load: _Change) -> None:
        try:
            for role, cell in self._cells.items():
                self._intake.out_of_cell(role, cell)
            with self.visible.without_waiting():
                await after_a_failed_load()
        except (OSError, Refused):
            self._end(Outcome.INTERRUPTED)

    async def _first_tick_after_the_wipe(self) -> int | None:
        clock = asyncio.get_running_loop().time
        started = clock()
        ticks, supervisor = self._plan.ticks_ms, self._supervisor
        for tick, milliseconds in enumerate(ticks):
            if await self._shutdown.comes_before(started + milliseconds / 1000):
                return tick if await self._shutdown.sees(supervisor.has_finished) else None
            may_end = milliseconds == ticks[-1] or not self._alarm.is_settling
            if may_end and supervisor.has_finished():
                return tick
            if self.visible.progress != supervisor.progress and not self._alarm.alert:
                self.visible.progress = supervisor.progress
                self.visible.notify()
        return None

    def _sign(self, ended: _Ended) -> None:
        report, plan, key = ended.report, self._plan, self._identity.signing_key
        outcome, views, transcript = report.outcome, report.views, report.sealed_transcript
        alert, stopped = self._alarm.alert, self._shutdown.has_begun
        loaded = report.load_failure is None
        if alert or (stopped and loaded):
            outcome = Outcome.HELD if alert else Outcome.INTERRUPTED
            views = views_of(Ending(outcome), plan)
        self.visible.manifest, self.visible.approvals = ended.manifest, ended.approvals
        self._loads_left = 0
        receipt = Receipt(
            version=Format.RECEIPT.version,
            simulated=plan.attestation.simulated,
            plan=plan,
            instance_key=self._identity.instance_key,
            manifest=ended.manifest,
            exchanges=ended.exchanges,
            approvals=ended.approvals,
            confinement=self._sessions.confinement,
            outcome=outcome,
            alert=alert or (None if stopped else report.alert),
            tick=ended.tick,
            views={role: view.commitment for role, view in views.items()},
            transcript=hashlib.sha256(transcript).hexdigest() if transcript else None,
            teardown=Teardown(),
            loaded=loaded,
            ending_signature=key.sign(ending_bytes(plan.digest, outcome, loaded)).hex(),
        )
        self.releasing.begin(sign_receipt(receipt, key), views, transcript, in_turn=not stopped)
