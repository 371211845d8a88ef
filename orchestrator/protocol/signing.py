"""A party's Ed25519 key as plans spell it, and the check of a signature."""

import functools
from typing import Annotated

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import AfterValidator

from orchestrator.protocol.errors import Refused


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
