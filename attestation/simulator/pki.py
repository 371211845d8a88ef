"""Test keys and certificates. All come from a public seed, and so are the same everywhere."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Generic, TypeVar

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature

VALIDITY = (datetime(2020, 1, 1, tzinfo=UTC), datetime(2049, 12, 31, tzinfo=UTC))
Key = TypeVar("Key", ec.EllipticCurvePrivateKey, rsa.RSAPrivateKey)


@dataclass(frozen=True, eq=False)
class Identity(Generic[Key]):
    """A key with its chain, leaf first."""

    key: Key
    chain: tuple[x509.Certificate, ...]

    @property
    def certificate(self) -> x509.Certificate:
        return self.chain[0]


EcIdentity = Identity[ec.EllipticCurvePrivateKey]


def seeded(label: str, size: int) -> bytes:
    return hashlib.shake_256(f"blindeval public test seed: {label}".encode()).digest(size)


def ec_key(label: str, bits: int) -> ec.EllipticCurvePrivateKey:
    curve = ec.SECP256R1() if bits == 256 else ec.SECP384R1()
    return ec.derive_private_key(int.from_bytes(seeded(label, bits // 8 - 1)), curve)


def hash_for(key: ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey) -> hashes.SHA256 | hashes.SHA384:
    return hashes.SHA384() if key.key_size == 384 else hashes.SHA256()


def sign_raw(key: ec.EllipticCurvePrivateKey, message: bytes) -> bytes:
    """An ECDSA signature as fixed-width `r || s`."""
    r, s = decode_dss_signature(key.sign(message, ec.ECDSA(hash_for(key))))
    return r.to_bytes(key.key_size // 8) + s.to_bytes(key.key_size // 8)


def certify(
    name: str,
    key: Key,
    issuer: Identity[Key] | None,
    *,
    authority: bool = False,
    serial_name: str = "",
    extensions: Sequence[x509.ExtensionType] = (),
    validity: tuple[datetime, datetime] = VALIDITY,
) -> Identity[Key]:
    """Issue a certificate; with no issuer, a root. The same arguments give the same bytes."""
    fields = {
        x509.NameOID.SERIAL_NUMBER: serial_name,
        x509.NameOID.ORGANIZATION_NAME: "SIMULATED by blindeval",
        x509.NameOID.COMMON_NAME: name,
    }
    subject = x509.Name([x509.NameAttribute(oid, value) for oid, value in fields.items() if value])
    signer = issuer.key if issuer else key
    key_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    builder = x509.CertificateBuilder(
        issuer_name=issuer.certificate.subject if issuer else subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=int.from_bytes(key_id.digest[:16]),
        not_valid_before=validity[0],
        not_valid_after=validity[1],
    )
    builder = builder.add_extension(x509.BasicConstraints(authority, None), critical=True)
    builder = builder.add_extension(_key_usage(authority), critical=True)
    issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    for extension in (key_id, issuer_id, *extensions):
        builder = builder.add_extension(extension, critical=False)
    deterministic = True if isinstance(signer, ec.EllipticCurvePrivateKey) else None
    certificate = builder.sign(signer, hash_for(signer), ecdsa_deterministic=deterministic)
    return Identity(key, (certificate, *(issuer.chain if issuer else ())))


def der(tag: int, *parts: bytes) -> bytes:
    """One DER element, for the vendors' private extensions."""
    content = b"".join(parts)
    if len(content) < 128:
        return bytes([tag, len(content)]) + content
    length = len(content).to_bytes(2).lstrip(b"\0")
    return bytes([tag, 0x80 + len(length)]) + length + content


def _key_usage(authority: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=authority,
        crl_sign=authority,
        encipher_only=False,
        decipher_only=False,
    )
