"""Encryption of uploads and views: HPKE to a recipient, and one Cobblestone stream a segment."""

from dataclasses import dataclass, field
from typing import Self

from cryptography.cobblestone import Cobblestone256Decryptor, Cobblestone256Encryptor
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric import mlkem, x25519

from orchestrator.protocol.encoding import labelled, u64
from orchestrator.protocol.errors import Refused

_SUITE = hpke.Suite(hpke.KEM.MLKEM768_X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
_X25519_BYTES = 32
DATA_KEY_BYTES = 32
UPLOAD_ID_BYTES = 16


class RecipientKey:
    """An ML-KEM-768 + X25519 private key. Both serialised forms put the ML-KEM half first."""

    def __init__(self, secret: bytes) -> None:
        self.secret = secret
        lattice = mlkem.MLKEM768PrivateKey.from_seed_bytes(secret[:-_X25519_BYTES])
        curve = x25519.X25519PrivateKey.from_private_bytes(secret[-_X25519_BYTES:])
        self.public = (
            lattice.public_key().public_bytes_raw() + curve.public_key().public_bytes_raw()
        )
        self._key = hpke.MLKEM768X25519PrivateKey(lattice, curve)

    @classmethod
    def generate(cls) -> Self:
        lattice, curve = mlkem.MLKEM768PrivateKey.generate(), x25519.X25519PrivateKey.generate()
        return cls(lattice.private_bytes_raw() + curve.private_bytes_raw())

    def open(self, sealed: bytes, context: bytes) -> bytes:
        try:
            return _SUITE.decrypt(sealed, self._key, info=context)
        except (InvalidTag, ValueError):
            raise Refused("bad_seal", "this was not sealed to this key, or was changed") from None


def seal_to(public: bytes, plaintext: bytes, context: bytes) -> bytes:
    try:
        key = hpke.MLKEM768X25519PublicKey(
            mlkem.MLKEM768PublicKey.from_public_bytes(public[:-_X25519_BYTES]),
            x25519.X25519PublicKey.from_public_bytes(public[-_X25519_BYTES:]),
        )
        return _SUITE.encrypt(plaintext, key, info=context)
    except ValueError:
        raise Refused("malformed", "not an ML-KEM-768 + X25519 public key") from None


def result_context(plan_digest: str, party_id: str) -> bytes:
    return labelled("sealed-result", bytes.fromhex(plan_digest), party_id.encode())


def data_key_context(exchange: bytes, bundle: str, upload_id: bytes) -> bytes:
    return labelled("data-key", exchange, bundle.encode(), upload_id)


def view_context(exchange: bytes, party_id: str) -> bytes:
    return labelled("sealed-view", exchange, party_id.encode())


@dataclass(frozen=True)
class UploadCipher:
    """Seals one upload. A segment opens only at the bundle, file and offset it was sealed for."""

    bundle: str
    upload_id: bytes
    key: bytes = field(repr=False)

    def seal_segment(self, file: int, offset: int, data: bytes) -> bytes:
        return self._seal(data, self._context("segment", u64(file), u64(offset)))

    def open_segment(self, file: int, offset: int, sealed: bytes) -> bytes:
        return self._open(sealed, self._context("segment", u64(file), u64(offset)), "a segment")

    def seal_index(self, index: bytes) -> bytes:
        return self._seal(index, self._context("index"))

    def open_index(self, sealed: bytes) -> bytes:
        return self._open(sealed, self._context("index"), "the index")

    def _context(self, label: str, *place: bytes) -> bytes:
        return labelled(label, self.bundle.encode(), self.upload_id, *place)

    def _seal(self, data: bytes, context: bytes) -> bytes:
        stream = Cobblestone256Encryptor(self.key, context)
        return stream.update(data) + stream.finalize()

    def _open(self, sealed: bytes, context: bytes, what: str) -> bytes:
        try:
            stream = Cobblestone256Decryptor(self.key, context)
            return stream.update(sealed) + stream.finalize()
        except (InvalidTag, ValueError):
            raise Refused("bad_seal", f"{what} was changed, moved or cut short") from None
