"""Takes one evaluation to its ending: the run if both approve, the wipe, and then the receipt.

An instance and its parts run on the event loop, so a check and the change that follows it are one
step unless an `await` lies between them.
"""

import asyncio
import hashlib
from collections.abc import Callable

from enclave.alarm import Alarm
from enclave.approving import Approving
from enclave.gate import Ending, alert_of, sealed_transcript, views_of
from enclave.identity import Identity
from enclave.intake import Intake
from enclave.releasing import Releasing
from enclave.run import Run
from enclave.sandbox.selftest import Sandbox
from enclave.sessions import Session, Sessions
from enclave.uploading import Uploading
from enclave.vault import Vault
from enclave.visible import Visible
from orchestrator.protocol.alerts import AlertAnswer, SignedAlert
from orchestrator.protocol.exchange import Exchange
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Phase, Step
from orchestrator.protocol.receipt import Receipt, Teardown, sign_receipt
from orchestrator.protocol.roles import Outcome, Role
from orchestrator.protocol.view import View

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
        self._intake = Intake(self._plan, vault, sandbox)
        self._run = Run(self._plan, sandbox)
        self._alarm = Alarm()
        self._views: dict[Role, View] = {}
        self._transcript = b""
        self.visible = Visible(self._plan.release, announce)
        self.uploading = Uploading(self.visible, self._intake, identity.instance_key)
        self.approving = Approving(self.visible, self._intake, sessions)
        self.releasing = Releasing(self.visible, sessions)
        self.overran = False

    async def abort(self, session: Session, body: bytes) -> pb.State:
        self.visible.take(Step.ABORT)
        self._run.end(Ending(Outcome.ABORTED))
        return self.visible.to(session.role)

    async def hold(self, alert: SignedAlert) -> pb.AlertReply:
        self.visible.take(Step.ALERT)
        due = self._alarm.accept(alert)
        self._run.halt()
        answer = AlertAnswer(
            manifest=self.visible.manifest,
            exchanges=self.approving.exchanges(),
            approvals=self.visible.approvals,
        )
        reply = pb.AlertReply(answer=answer.encode())
        await due
        return reply

    def interrupt(self, outcome: Outcome = Outcome.INTERRUPTED) -> None:
        if self.visible.phase in _BEFORE_THE_RUN:
            self.visible.take(Step.ABORT)
        self._run.end(Ending(outcome))

    async def conclude(self) -> bool:
        """Run if both approve, wipe, and only then sign. False if there can be no receipt."""
        visible, setup_seconds = self.visible, self._plan.budgets.setup_seconds
        if not await visible.until(lambda: visible.phase not in _BEFORE_THE_RUN, setup_seconds):
            self.interrupt(Outcome.TIMED_OUT)
        await self.uploading.settle()
        self._sessions.forget_exchange_keys()
        approved = visible.phase is Phase.RUNNING
        work = asyncio.create_task(asyncio.to_thread(self._run_and_wipe, approved))
        tick = await self._first_tick_after(work) if approved else None
        self.overran = approved and tick is None
        outcome = None if self.overran else await work
        exchanges = self.approving.exchanges()
        if outcome is None or not exchanges:
            visible.take(Step.CLOSE)
            return False
        self._sign(outcome, tick, exchanges)
        return True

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
            if self.visible.progress != self._run.progress and not self._alarm.alert:
                self.visible.progress = self._run.progress
                self.visible.notify()
        return None

    def _sign(self, outcome: Outcome, tick: int | None, exchanges: dict[Role, Exchange]) -> None:
        if self._alarm.alert:
            outcome = Outcome.HELD
            self._views = views_of(Ending(outcome), self._plan.release)
        receipt = Receipt(
            version=1,
            simulated=self._plan.attestation.simulated,
            plan=self._plan,
            instance_key=self._identity.instance_key,
            manifest=self.visible.manifest,
            exchanges=exchanges,
            approvals=self.visible.approvals,
            confinement=self._sessions.confinement,
            outcome=outcome,
            alert=self._alarm.alert or alert_of(self._run.ending),
            tick=tick,
            views={role: view.commitment for role, view in self._views.items()},
            transcript=hashlib.sha256(self._transcript).hexdigest() if self._transcript else None,
            teardown=Teardown(),
        )
        signed = sign_receipt(receipt, self._identity.signing_key)
        self.releasing.begin(signed, self._views, self._transcript)
