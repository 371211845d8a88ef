import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from orchestrator.protocol.signatures import parse_public_key, public_key_text

NEUTRAL = "01" + "00" * 31
SMALL_ORDER = {
    "order 1": NEUTRAL,
    "order 1, spelled past the prime": "ee" + "ff" * 30 + "7f",
    "order 2": "ec" + "ff" * 30 + "7f",
    "order 4": "00" * 32,
    "order 4, the other sign": "00" * 31 + "80",
    "order 8": "26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05",
    "order 8, the other y": "c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a",
}


def takes_a_signature_that_nobody_made(key, message):
    try:
        key.verify(bytes.fromhex(NEUTRAL) + bytes(32), message)
    except InvalidSignature:
        return False
    return True


@pytest.mark.parametrize("point", SMALL_ORDER.values(), ids=SMALL_ORDER)
def test_a_key_for_which_anyone_can_sign_is_refused(point):
    key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(point))
    assert any(takes_a_signature_that_nobody_made(key, bytes([byte])) for byte in range(256))
    with pytest.raises(ValueError, match="a weak key"):
        parse_public_key(public_key_text(key))


def test_a_key_from_a_seed_is_accepted():
    key = Ed25519PrivateKey.from_private_bytes(bytes(32)).public_key()
    assert parse_public_key(public_key_text(key)) == key
