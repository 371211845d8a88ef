"""A party's result as a file that only it can open, for when it could not collect in time."""

import base64
import contextlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from orchestrator.party.connection import Line
from orchestrator.protocol import limits, rpc
from orchestrator.protocol.encoding import Format
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.parties import Party, PartyId
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.sealing import RecipientKey, result_context
from orchestrator.storage.files import json_bytes, read_json, write_file

_FILE_BYTES = 2 * limits.REPLY_BYTES


@dataclass(frozen=True)
class SealedResult:
    """Anyone can seal to a party, so only the receipt inside shows who wrote this."""

    plan_digest: str
    recipient: str
    sealed: bytes = field(repr=False)

    @classmethod
    def read(cls, path: Path) -> Self:
        fields = read_json(path, "the sealed result", _FILE_BYTES)
        Format.SEALED_RESULT.refuse_newer(fields, path)
        with contextlib.suppress(ValueError):
            match fields:
                case {
                    "format": Format.SEALED_RESULT.tag,
                    "version": 1,
                    "plan_digest": str(digest),
                    "recipient": str(recipient),
                    "sealed": str(sealed),
                }:
                    return cls(digest, recipient, base64.b64decode(sealed, validate=True))
        advice = "Pass the result-for-ROLE.json that the other party's `collect`, or `stop`, wrote."
        raise BadInput("bad_sealed_result", f"{path} is not a sealed result", advice)

    @classmethod
    def fetch(cls, line: Line, plan_digest: str, recipient: str) -> Self | None:
        """None if that party never attested."""
        sealed = bytearray()
        query = pb.SealedQuery(recipient=recipient)
        while True:
            piece = line.retrying(lambda: line.send("ReadSealed", query, pb.SealedPiece))
            sealed += piece.data
            if len(sealed) >= piece.size:
                return cls(plan_digest, recipient, bytes(sealed)) if sealed else None
            if piece.size > limits.REPLY_BYTES or len(piece.data) != limits.SEGMENT_BYTES:
                raise Refused("malformed", "the pieces do not make up a sealed result")
            query.offset = len(sealed)

    def write(self, folder: Path) -> Path:
        fields = {
            **Format.SEALED_RESULT.heading,
            "plan_digest": self.plan_digest,
            "recipient": self.recipient,
            "sealed": base64.b64encode(self.sealed).decode(),
        }
        write_file(path := path_in(folder, self.recipient), json_bytes(fields))
        return path

    def open(self, key: RecipientKey, plan: Plan, party: Party) -> pb.ResultContents:
        if self.plan_digest != plan.digest:
            problem = "this sealed result is from a run of another plan"
            raise BadInput("wrong_plan", problem, "Pass that --plan, with a new --workspace.")
        roles = {each.id: each.role for each in plan.parties}
        if (role := roles.get(PartyId(self.recipient))) is None:
            problem = "this result is sealed to no party of the plan"
            raise BadInput("bad_sealed_result", problem, "Ask its sender for the file again.")
        if self.recipient != party.id:
            problem = f"this result is sealed to the {role}, and you are the {party.role}"
            raise BadInput("wrong_recipient", problem, f"Send it to the {role}.")
        try:
            contents = key.open(self.sealed, result_context(plan.digest, party.id))
        except Refused as refusal:
            advice = "Ask its sender for the file again."
            raise Refused(refusal.reason, refusal.message, advice) from None
        return rpc.parse(pb.ResultContents, contents)


def path_in(folder: Path, recipient: str) -> Path:
    return folder / f"result-for-{recipient}.json"
