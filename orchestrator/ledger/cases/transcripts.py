"""The arbiter's side of a sealed transcript."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from orchestrator.protocol import limits
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.parties import seal_key_of
from orchestrator.protocol.receipt import Receipt
from orchestrator.protocol.transcript import RunTranscript, transcript_context
from orchestrator.storage.files import read_bytes


def open_transcript(path: Path, receipt: Receipt, key: Ed25519PrivateKey) -> RunTranscript:
    """Anyone can seal to the arbiter, so only the receipt's digest shows who wrote this."""
    plan = receipt.plan
    if receipt.transcript is None or plan.arbiter is None:
        advice = "One is kept only if a program ran and the plan sets transcript_bytes."
        raise Refused("no_transcript", "this run left no transcript", advice)
    if key.public_key() != plan.arbiter.key:
        problem = f"only the arbiter, {plan.arbiter.name}, can open the transcript"
        raise BadInput("wrong_key", problem, "Pass the arbiter's --key.")
    sealed = read_bytes(path, "the sealed transcript", limits.TRANSCRIPT_BYTES + limits.MIB)
    if hashlib.sha256(sealed).hexdigest() != receipt.transcript:
        problem = f"{path} is not the transcript that the receipt names"
        raise Refused("wrong_transcript", problem, "Ask either party for its transcript.sealed.")
    context = transcript_context(plan.digest, receipt.instance_key)
    return RunTranscript.decode(seal_key_of(key).open(sealed, context))


def readable_lines(transcript: RunTranscript) -> Iterator[bytes]:
    """JSON Lines: each request beside its reply, which is null if there was none."""
    for call, reply in transcript.exchanges:
        kind = "generate" if call.HasField("generate") else "loglikelihood"
        answers = "generations" if kind == "generate" else "likelihoods"
        replies = iter(getattr(reply, answers).items if reply else ())
        for request in getattr(call, kind).items:
            pair = {
                "call": kind,
                "request": _fields(request),
                "reply": _fields(next(replies, None)),
            }
            yield json.dumps(pair).encode() + b"\n"


def _fields(message: Message | None) -> dict[str, Any] | None:
    if message is None:
        return None
    fields = MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    if "position" in fields:  # Protobuf writes it as text, which would sort 10 before 2.
        fields["position"] = int(fields["position"])
    return fields
