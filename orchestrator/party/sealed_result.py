"""A party's result as a file that only it can open, for when it could not collect in time."""

import base64
import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from orchestrator.party.connection import Line, reach_certificate
from orchestrator.protocol import limits, rpc
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.formats import Format
from orchestrator.protocol.generated import enclave_pb2 as pb
from orchestrator.protocol.parties import ID_PATTERN, Party
from orchestrator.protocol.sealing import RecipientKey, result_context
from orchestrator.storage.files import json_bytes, read_json, write_file

_FILE_BYTES = 2 * limits.REPLY_BYTES


@dataclass(frozen=True)
class SealedResult:
    """Anyone can seal to a party. Only the receipt inside shows who wrote this."""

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
                } if re.fullmatch(ID_PATTERN, recipient):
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

    def open(self, key: RecipientKey, plan_digest: str, party: Party) -> pb.ResultContents:
        if self.plan_digest != plan_digest:
            problem = "this sealed result is from a run of another plan"
            raise BadInput("wrong_plan", problem, "Pass that --plan, with a new --workspace.")
        if self.recipient != party.id:
            problem = f"this result is sealed to the {self.recipient}, and you are the {party.id}"
            raise BadInput("wrong_recipient", problem, f"Send it to the {self.recipient}.")
        try:
            contents = key.open(self.sealed, result_context(plan_digest, party.id))
        except Refused as refusal:
            advice = "Ask its sender for the file again."
            raise Refused(refusal.reason, refusal.message, advice) from None
        return rpc.parse(pb.ResultContents, contents)


def path_in(folder: Path, recipient: str) -> Path:
    return folder / f"result-for-{recipient}.json"


def keep_for_the_parties(
    address: str, plan_digest: str, party_ids: Sequence[str], state: Path, force: bool
) -> dict[str, Path]:
    """What `stop` does before it ends an enclave. It refuses to lose a result, unless forced."""
    kept, waiting = {}, []
    try:
        with contextlib.closing(Line(address, reach_certificate(address), plan_digest)) as line:
            # A folder for each enclave, so that the next launch from here overwrites nothing.
            folder = state / f"results-{line.instance.hex()[:16]}"
            for party_id in party_ids:
                try:
                    if result := SealedResult.fetch(line, plan_digest, party_id):
                        kept[party_id] = result.write(folder)
                except Refused as refusal:
                    if refusal.reason != "not_your_turn":
                        raise
                    waiting.append(party_id)
    except Refused as refusal:
        if not force:
            cause = "it has no result yet" if refusal.reason == "out_of_order" else refusal.message
            problem = f"the enclave has not exited, and `stop` cannot keep its results: {cause}"
            advice = "Repeat `stop` once the run has ended or been aborted. --force loses it."
            raise Refused("uncollected", problem, advice) from None
    if waiting and not force:
        first, second = next(each for each in party_ids if each != waiting[0]), waiting[0]
        raise Refused(
            "uncollected",
            f"the {first} collects first, and has not yet",
            "Repeat `stop` once it has, or once the plan's collect_seconds are over. With --force, "
            f"the {second} can get its result only from the {first}.",
        )
    return kept
