"""The calls by which each party reads the other's program, and consents to the run."""

import contextlib
from collections.abc import Iterator

from enclave.server.intake import Intake
from enclave.server.sessions import Session, Sessions
from enclave.server.visible import Visible
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.exchange import Exchange
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Step
from orchestrator.protocol.manifest import Approval
from orchestrator.protocol.parties import Role


class Approving:
    def __init__(self, visible: Visible, intake: Intake, sessions: Sessions) -> None:
        self._plan = sessions.plan
        self._visible = visible
        self._intake = intake
        self._sessions = sessions
        self._approved_in: dict[Role, Exchange] = {}

    def read_program(self, session: Session) -> Iterator[bytes]:
        """Checked at each piece, since a reader who stalls must learn nothing from the wipe."""
        self._visible.require(Step.REVIEW)
        for piece in self._intake.program_of(session.role.other):
            yield piece
            self._visible.require(Step.REVIEW)

    async def approve(self, session: Session, body: bytes) -> pb.State:
        visible = self._visible
        visible.require(Step.APPROVE)
        assert visible.manifest is not None
        approval = Approval.decode(body)
        approval.verify(self._plan, visible.manifest, session.exchange)
        # With a false clock, a party could make sure that no receipt of this run ever verifies.
        self._require_valid_at(session.exchange, approval.clock)
        visible.approvals[session.role] = approval
        self._approved_in[session.role] = session.exchange
        visible.take(Step.LAST_APPROVAL if len(visible.approvals) == len(Role) else Step.APPROVE)
        return visible.to(session.role)

    def exchanges(self) -> dict[Role, Exchange]:
        """Each party's approved exchange or, failing that, its latest that a reader can verify."""
        exchanges = {role: self._approved_in[role] for role in self._visible.approvals}
        for role in set(Role) - set(exchanges):
            for session in self._sessions.of(role):
                with contextlib.suppress(Refused):
                    self._require_valid_at(session.exchange, session.exchange.transcript.clock)
                    exchanges[role] = session.exchange
        return exchanges

    def _require_valid_at(self, exchange: Exchange, clock: int) -> None:
        exchange.verify(self._plan, clock, allow_simulated=self._plan.attestation.simulated)
