"""A party's Ed25519 key, and the requests that it signs."""

import functools
from typing import Annotated

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import AfterValidator

from orchestrator.protocol import limits
from orchestrator.protocol.encoding import labelled, u64
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.generated.enclave_pb2 import SignedRequest


def public_key_text(key: Ed25519PublicKey) -> str:
    """The form used in plans: OpenSSH's, without a comment."""
    return key.public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    ).decode()


def parse_public_key(text: str) -> Ed25519PublicKey:
    try:
        key = serialization.load_ssh_public_key(text.strip().encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise ValueError("not an ssh-ed25519 public key, as `blindeval keygen` writes")
    return key


@functools.lru_cache(maxsize=64)  # A ledger repeats a few keys in every entry.
def _as_in_plans(text: str) -> str:
    return public_key_text(parse_public_key(text))


PublicKeyText = Annotated[str, AfterValidator(_as_in_plans)]


def require_signature(key: Ed25519PublicKey, signature: bytes, message: bytes, what: str) -> None:
    try:
        key.verify(signature, message)
    except InvalidSignature:
        raise Refused("bad_signature", f"the signature on {what} does not verify") from None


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
