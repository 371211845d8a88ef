"""The signature on each request to an enclave, and the number that stops its replay."""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from orchestrator.protocol import limits
from orchestrator.protocol.encoding import labelled, u64
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.generated.enclave_pb2 import SignedRequest
from orchestrator.protocol.signing import require_signature


def _signed_bytes(instance: bytes, method: str, request: SignedRequest) -> bytes:
    return labelled(
        "request",
        instance,
        request.exchange,
        request.role.encode(),
        method.encode(),
        u64(request.number),
        request.body,
    )


def sign_request(
    key: Ed25519PrivateKey, instance: bytes, method: str, request: SignedRequest
) -> SignedRequest:
    """`instance` is the SHA-256 of the enclave's TLS certificate, which is new at each launch."""
    request.signature = key.sign(_signed_bytes(instance, method, request))
    return request


def verify_request(
    key: Ed25519PublicKey, instance: bytes, method: str, request: SignedRequest
) -> None:
    require_signature(key, request.signature, _signed_bytes(instance, method, request), method)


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
