"""What both ends of the gRPC service rely on: its names, its refusals and its signed requests."""

import json
from typing import TypeVar

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from google.protobuf.message import DecodeError, Message

from orchestrator.protocol import limits
from orchestrator.protocol.encoding import PROTOCOL_VERSION, labelled, u64
from orchestrator.protocol.errors import BlindevalError, Refused
from orchestrator.protocol.generated import enclave_pb2
from orchestrator.protocol.generated.enclave_pb2 import SignedRequest
from orchestrator.protocol.signatures import require_signature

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


def wrong_version() -> Refused:
    """The enclave's answer to a call that its service lacks."""
    return Refused(
        "wrong_version",
        f"this enclave speaks version {PROTOCOL_VERSION} of the protocol, which has no such call",
        "Use the release of blindeval that the enclave's image was built from.",
    )


def encode_refusal(error: BlindevalError) -> str:
    return json.dumps(error.parts)


def request_bytes(instance: bytes, method: str, request: SignedRequest) -> bytes:
    """`instance` is the SHA-256 of the enclave's TLS certificate, which is new at each launch."""
    return labelled(
        "request",
        instance,
        request.exchange,
        request.role.encode(),
        method.encode(),
        u64(request.number),
        request.body,
    )


def verify_request(
    key: Ed25519PublicKey, instance: bytes, method: str, request: SignedRequest
) -> None:
    require_signature(key, request.signature, request_bytes(instance, method, request), method)


class UsedNumbers:
    """Refuses a repeated request number, in bounded memory, while allowing some reordering."""

    def __init__(self) -> None:
        self._recent: set[int] = set()
        self._floor = 0

    def spend(self, number: int) -> None:
        if number <= self._floor or number in self._recent:
            raise Refused("replayed_request", "this request's number has been used")
        self._recent.add(number)
        if len(self._recent) > limits.REMEMBERED_NUMBERS:
            self._floor = min(self._recent)
            self._recent.remove(self._floor)
