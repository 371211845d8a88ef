"""A party's result as a file that only it can open, for when it could not collect in time."""

from base64 import b64decode, b64encode
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, PlainSerializer

from orchestrator.party.connection import Line
from orchestrator.protocol import limits, rpc
from orchestrator.protocol.encoding import Format
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.parties import Party, PartyId
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.sealing import RecipientKey, result_context
from orchestrator.storage import stored
from orchestrator.storage.files import json_bytes, write_file

_ASK_AGAIN = "Ask its sender for the file again."
_FROM_BASE64 = AfterValidator(lambda text: b64decode(text, validate=True))
_TO_BASE64 = PlainSerializer(lambda data: b64encode(data).decode())


class SealedResult(BaseModel, defer_build=True):
    """Anyone can seal to a party, so only the receipt inside shows who wrote this."""

    format: Literal["blindeval-sealed-result"]
    version: Annotated[int, Format.SEALED_RESULT]
    plan_digest: str
    recipient: str
    sealed: Annotated[bytes, _FROM_BASE64, _TO_BASE64] = Field(repr=False)

    @classmethod
    def of(cls, plan_digest: str, recipient: str, sealed: bytes) -> Self:
        fields = Format.SEALED_RESULT.heading | {"plan_digest": plan_digest, "recipient": recipient}
        return cls.model_construct(_fields_set=None, **fields, sealed=sealed)

    @classmethod
    def read(cls, path: Path) -> Self:
        advice = "Pass the result-for-ROLE.json that the other party's `collect`, or `stop`, wrote."
        form, limit = Format.SEALED_RESULT, 2 * limits.REPLY_BYTES
        return stored.read_document(path, cls, form, limit, "bad_sealed_result", advice)

    @classmethod
    def fetch(cls, line: Line, recipient: str) -> Self | None:
        """None if that party never attested."""
        sealed = bytearray()
        query = pb.SealedQuery(recipient=recipient)
        while True:
            piece = line.retrying(lambda: line.send("ReadSealed", query, pb.SealedPiece))
            sealed += piece.data
            if len(sealed) >= piece.size:
                return cls.of(line.plan_digest, recipient, bytes(sealed)) if sealed else None
            if piece.size > limits.REPLY_BYTES or len(piece.data) != limits.SEGMENT_BYTES:
                raise Refused("malformed", "the pieces do not make up a sealed result")
            query.offset = len(sealed)

    def write(self, folder: Path) -> Path:
        path = path_in(folder, self.recipient)
        write_file(path, json_bytes(self.model_dump(mode="json")))
        return path

    def open(self, key: RecipientKey, plan: Plan, party: Party) -> pb.ResultContents:
        if self.plan_digest != plan.digest:
            problem = "this sealed result is from a run of another plan"
            raise BadInput("wrong_plan", problem, "Pass that --plan, with a new --workspace.")
        roles = {each.id: each.role for each in plan.parties}
        if (role := roles.get(PartyId(self.recipient))) is None:
            problem = "this result is sealed to no party of the plan"
            raise BadInput("bad_sealed_result", problem, _ASK_AGAIN)
        if self.recipient != party.id:
            problem = f"this result is sealed to the {role}, and you are the {party.role}"
            raise BadInput("wrong_recipient", problem, f"Send it to the {role}.")
        try:
            contents = key.open(self.sealed, result_context(plan.digest, party.id))
        except Refused as refusal:
            raise Refused(refusal.reason, refusal.message, _ASK_AGAIN) from None
        return rpc.parse(pb.ResultContents, contents)


def path_in(folder: Path, recipient: str) -> Path:
    return folder / f"result-for-{recipient}.json"
