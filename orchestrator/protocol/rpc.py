"""Names and encodings that both ends of the gRPC service rely on."""

import json
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from orchestrator.protocol.errors import BlindevalError, Refused
from orchestrator.protocol.generated import enclave_pb2

SERVICE = enclave_pb2.DESCRIPTOR.services_by_name["Enclave"].full_name
# Every call names the plan in this header, so a stranger is turned away before a body is read.
PLAN_HEADER = "blindeval-plan"
TLS_NAME = "enclave.blindeval.invalid"

_Message = TypeVar("_Message", bound=Message)


def keep_freed_memory() -> None:
    """Spares each segment's buffers their page faults, at both ends of an upload.

    glibc hands large freed blocks back to the kernel, up to the size of the largest yet freed.
    """
    bytes(16 * 1024 * 1024)


def parse(kind: type[_Message], data: bytes) -> _Message:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise Refused("malformed", f"not a valid {kind.__name__}") from None


def encode_refusal(error: BlindevalError) -> str:
    return json.dumps([error.reason, error.message, error.advice])


def decode_refusal(details: str) -> Refused | None:
    try:
        reason, message, advice = (str(part)[:1000] for part in json.loads(details))
    except (TypeError, ValueError, RecursionError):
        return None
    return Refused(reason, message, advice)
