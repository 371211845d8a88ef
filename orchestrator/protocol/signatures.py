"""A party's Ed25519 key as plans spell it, and the check of a signature."""

import functools
from typing import Annotated

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from pydantic import AfterValidator

from orchestrator.protocol.errors import Refused

_PRIME = 2**255 - 19
_ORDER_8 = 0x05FC536D880238B13933C6D305ACDFD5F098EFF289F4C345B027B2C28F95E826
# The y of each point of small order, as libsodium lists them. OpenSSL lets anyone sign for these.
_SMALL_ORDER = (0, 1, _PRIME - 1, _ORDER_8, _PRIME - _ORDER_8)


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
    y = int.from_bytes(key.public_bytes_raw(), "little") % 2**255
    if y >= _PRIME or y in _SMALL_ORDER:
        raise ValueError("a weak key, whose signatures prove nothing: use `blindeval keygen`")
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
