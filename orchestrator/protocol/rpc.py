"""Names and encodings that both ends of the gRPC service rely on."""

import contextlib
import json
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from orchestrator.protocol.encoding import PROTOCOL_VERSION
from orchestrator.protocol.errors import BlindevalError, Refused
from orchestrator.protocol.generated import enclave_pb2

SERVICE = enclave_pb2.DESCRIPTOR.services_by_name["Enclave"].full_name
# Every call names the plan in this header, so a stranger is turned away before a body is read.
PLAN_HEADER = "blindeval-plan"
TLS_NAME = "enclave.blindeval.invalid"
_REFUSAL_CHARACTERS = 1000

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


def wrong_version() -> Refused:
    """The enclave's answer to a call that its service lacks."""
    return Refused(
        "wrong_version",
        f"this enclave speaks version {PROTOCOL_VERSION} of the protocol, which has no such call",
        "Use the release of blindeval that the enclave's image was built from.",
    )


def encode_refusal(error: BlindevalError) -> str:
    return json.dumps(error.parts)


def decode_refusal(details: str) -> Refused | None:
    """None for anything else. The peer may not be attested yet, so its words are cut short."""
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(details):
            case [str(), str(), str()] as parts:
                return Refused(*(part[:_REFUSAL_CHARACTERS] for part in parts))
    return None
