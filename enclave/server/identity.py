"""The keys that an instance makes at start-up. They never leave its memory."""

import hashlib
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from orchestrator.protocol.rpc import TLS_NAME


class Identity:
    def __init__(self) -> None:
        self.signing_key = ed25519.Ed25519PrivateKey.generate()
        self.instance_key = self.signing_key.public_key().public_bytes_raw().hex()
        tls_key = ec.generate_private_key(ec.SECP256R1())
        certificate = _self_signed(tls_key)
        self.tls_key_pem = tls_key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        self.certificate_pem = certificate.public_bytes(serialization.Encoding.PEM)
        der = certificate.public_bytes(serialization.Encoding.DER)
        self.certificate_sha256 = hashlib.sha256(der).digest()


def _self_signed(key: ec.EllipticCurvePrivateKey) -> x509.Certificate:
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, TLS_NAME)])
    # Clients pin this as a trust anchor, so it must be unable to sign other certificates.
    only_handshakes = x509.KeyUsage(True, *[False] * 8)
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        # There is no trusted clock here. The evidence, not these dates, vouches for the key.
        .not_valid_before(datetime(2020, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(9999, 12, 31, tzinfo=UTC))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(TLS_NAME)]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(only_handshakes, critical=True)
        .sign(key, hashes.SHA256())
    )
