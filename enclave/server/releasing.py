"""The calls that hand each party the receipt and its view, in turn."""

import hashlib
from functools import cached_property

from enclave.server.sessions import Session, Sessions
from enclave.server.visible import Visible
from orchestrator.protocol import limits
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Step
from orchestrator.protocol.parties import Role
from orchestrator.protocol.sealing import result_context, seal_to, view_context
from orchestrator.protocol.view import View

# More than all of a receipt that is not the plan, the manifest, an exchange or an approval.
_REST_OF_A_RECEIPT = 16 * limits.KIB


class Releasing:
    def __init__(self, visible: Visible, sessions: Sessions) -> None:
        self._plan = sessions.plan
        self._visible = visible
        self._sessions = sessions
        self._receipt = self._sealed_transcript = b""
        self._views: dict[Role, View] = {}
        self._collected: set[Role] = set()
        self._sealed: dict[tuple[Role, bool], bytes] = {}

    def begin(
        self,
        receipt: bytes,
        views: dict[Role, View],
        sealed_transcript: bytes,
        in_turn: bool = True,
    ) -> None:
        """`in_turn` is false for an ending that says nothing which a host could want to bury."""
        self._receipt, self._views, self._sealed_transcript = receipt, views, sealed_transcript
        first = self._plan.first_to_collect
        self._visible.may_collect = {first} if in_turn and self._sessions.of(first) else set(Role)
        self._visible.take(Step.SIGN_RECEIPT)

    async def collect(self, session: Session, body: bytes) -> pb.Delivery:
        self._require_turn(session.role)
        transcript = session.exchange.transcript
        sealed = seal_to(
            bytes.fromhex(transcript.result_key),
            self._views[session.role].encode(),
            view_context(transcript.digest, session.role),
        )
        return pb.Delivery(
            receipt=self._receipt,
            sealed_view=sealed,
            sealed_transcript=self._sealed_transcript,
            others_result=self._sealed_result(session.role.other),
        )

    def read_sealed(self, query: pb.SealedQuery) -> pb.SealedPiece:
        """For anyone. Before its turn, the second party's result leaves only inside the first's."""
        if query.recipient not in list(Role):
            raise Refused("unknown_role", "the recipient is neither owner nor evaluator")
        role = Role(query.recipient)
        self._require_turn(role)
        sealed = self._sealed_result(role, with_others=role is self._plan.first_to_collect)
        piece = sealed[query.offset : query.offset + limits.SEGMENT_BYTES]
        return pb.SealedPiece(data=piece, size=len(sealed))

    async def acknowledge(self, session: Session, body: bytes) -> pb.State:
        self._require_turn(session.role)
        if body != hashlib.sha256(self._receipt).digest():
            raise Refused("wrong_receipt", "the acknowledgement is for another receipt")
        self._collected.add(session.role)
        self._let_both_collect()
        return self._visible.to(session.role)

    async def wait_and_close(self) -> None:
        """The party that does not host has the plan's wait to itself. Then both have it."""
        visible, wait = self._visible, self._plan.budgets.collect_seconds
        attested = {role for role in Role if self._sessions.of(role)}
        await visible.until(lambda: len(visible.may_collect) == len(Role), wait)
        self._let_both_collect()
        await visible.until(lambda: self._collected >= attested, wait)
        if len(visible.approvals) == len(Role):
            # Whoever collects keeps the other's result. Until then, the only copy of a run is here.
            await visible.until(lambda: bool(self._collected), limits.UNCLAIMED_SECONDS)
        visible.take(Step.CLOSE)

    def _sealed_result(self, role: Role, with_others: bool = False) -> bytes:
        """The receipt is sealed too, or its outcome would tell a host whether to pull the plug."""
        if not (sessions := self._sessions.of(role)):
            return b""
        if (role, with_others) not in self._sealed:
            contents = pb.ResultContents(
                receipt=self._padded_receipt,
                view=self._views[role].encode(),
                sealed_transcript=self._sealed_transcript,
                others_result=self._sealed_result(role.other) if with_others else b"",
            )
            self._sealed[role, with_others] = seal_to(
                bytes.fromhex(sessions[-1].exchange.transcript.result_key),
                contents.SerializeToString(),
                result_context(self._plan.digest, role),
            )
        return self._sealed[role, with_others]

    @cached_property
    def _padded_receipt(self) -> bytes:
        """To a length that was fixed before the run, since outcomes have names of many lengths."""
        visible = self._visible
        parts = [self._plan, visible.manifest, *visible.approvals.values()]
        size = sum(len(part.encode()) for part in parts if part)
        for sessions in map(self._sessions.of, Role):
            size += max((len(each.exchange.encode()) for each in sessions), default=0)
        return self._receipt.ljust((size + _REST_OF_A_RECEIPT) * 4 // 3)  # It is in base64.

    def _let_both_collect(self) -> None:
        self._visible.may_collect = set(Role)
        self._visible.notify()

    def _require_turn(self, role: Role) -> None:
        self._visible.require(Step.COLLECT)
        if role not in self._visible.may_collect:
            raise Refused("not_your_turn", f"the {role.other} must `collect` first")
