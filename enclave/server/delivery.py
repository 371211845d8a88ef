"""The calls that hand each party the receipt and its view, in the plan's order of collection."""

import hashlib

from enclave.server.sessions import Session, Sessions
from enclave.server.state import State, now
from orchestrator.protocol import limits
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.lifecycle import Step
from orchestrator.protocol.parties import Party, PartyId
from orchestrator.protocol.release import View
from orchestrator.protocol.sealing import result_context, seal_to, view_context

# More than all of a receipt that is not the plan, the manifest, an exchange or an approval.
_REST_OF_A_RECEIPT = 16 * limits.KIB


class Delivery:
    def __init__(self, state: State, sessions: Sessions) -> None:
        self._state = state
        self._sessions = sessions
        self._receipt = self._sealed_transcript = b""
        self._views: dict[PartyId, View] = {}
        self._collected: set[PartyId] = set()
        self._sealed: dict[tuple[PartyId, bool], bytes] = {}

    def begin(
        self, receipt: bytes, views: dict[PartyId, View], sealed_transcript: bytes, in_turn: bool
    ) -> None:
        """`in_turn` is false for an ending that says nothing which a host could want to bury."""
        self._receipt, self._views, self._sealed_transcript = receipt, views, sealed_transcript
        first = self._state.plan.collection_order[0]
        self._state.may_collect = {first.id} if in_turn and self._sessions.of(first) else set(views)
        self._state.take(Step.SIGN_RECEIPT)

    async def collect(self, session: Session, body: bytes) -> pb.Delivery:
        party, transcript = session.party, session.exchange.transcript
        self._require_turn(party)
        view, context = self._views[party.id].encode(), view_context(transcript.digest, party.id)
        return pb.Delivery(
            receipt=self._receipt,
            sealed_view=seal_to(bytes.fromhex(transcript.result_key), view, context),
            sealed_transcript=self._sealed_transcript,
            others_result=self._sealed_result(self._state.plan.other_slot(party).party),
        )

    def read_sealed(self, query: pb.SealedQuery) -> pb.SealedPiece:
        """For anyone. Before its turn, the second party's result leaves only inside the first's."""
        if not (plan := self._state.adopted):
            raise Refused("out_of_order", "nobody has attested yet", "Run `attest` first.")
        party = plan.party(query.recipient)
        self._require_turn(party)
        sealed = self._sealed_result(party, with_others=party == plan.collection_order[0])
        piece = sealed[query.offset : query.offset + limits.SEGMENT_BYTES]
        return pb.SealedPiece(data=piece, size=len(sealed))

    async def acknowledge(self, session: Session, body: bytes) -> pb.State:
        self._require_turn(session.party)
        if body != hashlib.sha256(self._receipt).digest():
            raise Refused("wrong_receipt", "the acknowledgement is for another receipt")
        self._collected.add(session.party.id)
        self._let_all_collect()
        return self._state.shown_to(session.party)

    async def wait_and_close(self) -> None:
        """The first to collect has the plan's wait to itself. Then all have that wait again."""
        state, parties = self._state, self._state.plan.parties
        attested = {party.id for party in parties if self._sessions.of(party)}
        wait = state.plan.budgets.collect_seconds
        await state.until(lambda: len(state.may_collect) == len(parties), now() + wait)
        self._let_all_collect()
        await state.until(lambda: self._collected >= attested, now() + wait)
        if len(state.approvals) == len(parties):
            # Whoever collects keeps the other's result. Until then, the only copy of a run is here.
            await state.until(lambda: self._collected, now() + limits.UNCLAIMED_SECONDS)
        state.take(Step.CLOSE)

    def _sealed_result(self, party: Party, with_others: bool = False) -> bytes:
        """The receipt is sealed too, or its outcome would tell a host whether to pull the plug."""
        if not (sessions := self._sessions.of(party)):
            return b""
        if (party.id, with_others) not in self._sealed:
            other = self._state.plan.other_slot(party).party
            contents = pb.ResultContents(
                receipt=self._padded_receipt(),
                view=self._views[party.id].encode(),
                sealed_transcript=self._sealed_transcript,
                others_result=self._sealed_result(other) if with_others else b"",
            )
            self._sealed[party.id, with_others] = seal_to(
                bytes.fromhex(sessions[-1].exchange.transcript.result_key),
                contents.SerializeToString(),
                result_context(self._state.plan.digest, party.id),
            )
        return self._sealed[party.id, with_others]

    def _padded_receipt(self) -> bytes:
        """To a length that was fixed before the run, since outcomes have names of many lengths."""
        state = self._state
        parts = [state.plan, state.manifest, *state.approvals.values()]
        size = sum(len(part.encode()) for part in parts if part)
        for sessions in map(self._sessions.of, state.plan.parties):
            size += max((len(each.exchange.encode()) for each in sessions), default=0)
        return self._receipt.ljust((size + _REST_OF_A_RECEIPT) * 4 // 3)  # It is in base64.

    def _let_all_collect(self) -> None:
        self._state.may_collect = set(self._views)
        self._state.notify()

    def _require_turn(self, party: Party) -> None:
        self._state.require(Step.COLLECT)
        if party.id not in self._state.may_collect:
            first = self._state.plan.collection_order[0]
            raise Refused("not_your_turn", f"the {first.role} must `collect` first")
