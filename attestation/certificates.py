"""The pinned roots, and X.509 chains up to them. Evidence carries the certificates themselves.

None of the vendors' chains fits the web's profile, which is all that cryptography's path
builder accepts. They are short and come in order, so each link is checked directly.
"""

import base64
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from itertools import pairwise

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature
from cryptography.hazmat.primitives.serialization import Encoding

from attestation.evidence import EvidenceRefused, require_within

# cryptography parses lazily, so damaged input can raise any of these at first use.
X509_ERRORS = (
    ValueError,
    TypeError,
    KeyError,
    InvalidSignature,
    UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.ExtensionNotFound,
    x509.UnsupportedGeneralNameType,
)


@dataclass(frozen=True)
class Roots:
    """The SHA-256 of each authority's certificate, in DER. A verification never mixes two sets."""

    intel_sgx: str
    nvidia_device: str
    nvidia_rim: str
    google_pki: str
    intel_trust_authority: str


VENDOR_ROOTS = Roots(
    intel_sgx="44a0196b2b99f889b8e149e95b807a350e7424964399e885a7cbb8ccfab674d3",
    nvidia_device="102bf659d5419614c9d8e6aecebc80454eb26b1df6a769ac720b9a690b167b48",
    nvidia_rim="12977b5115acb0381179279fffeb5a8c4d264971ebb32298023a465fa41df5d1",
    google_pki="148b293821bb0c6a317f413c8ba475814091cb22d49b9e3c94198db8e8f86c39",
    intel_trust_authority="de77babfddca9f26881af28a71e37af836a11a125f2ac8a88940efa232c359ea",
)


# The simulator derives these from a public seed, so anyone can sign under them.
TEST_ROOTS = Roots(
    intel_sgx="33d786058b7c5da6c1cb40662cb4cd722ad39f6ed815defa36123a288ef68dd1",
    nvidia_device="4d6680c4444d8bc64e600fcdf0cd2ee85b11591d5ac447892364ff2b1c801fb5",
    nvidia_rim="db1180e1af77585c5d8a6ca7e46bbfc4bc2da0202286bf20e30fe2c4af0be06e",
    google_pki="ed795a01be93ab302ad270a4c5da4de08f469267bf5bc1ee3db1145fa8842408",
    intel_trust_authority="db2fbbf76328362cae4304a53f7298bf3858317edb5f2a70e5d9ae9585b6ff0a",
)
# OIDC keys have no root, so the simulator's is pinned itself (as a SubjectPublicKeyInfo).
TEST_OIDC_KEY = "4bc4932519963606044f27b64a96f71d4137947a91f309398cf481ba39e435c4"


@contextmanager
def refusing(errors: tuple[type[Exception], ...], reason: str, problem: str) -> Iterator[None]:
    """Refuse evidence at which a library raises one of `errors`."""
    try:
        yield
    except errors:
        raise EvidenceRefused(reason, problem) from None


def load_chain(pem: str | bytes) -> list[x509.Certificate]:
    with refusing(X509_ERRORS, "malformed_evidence", "the certificates are not valid PEM"):
        return x509.load_pem_x509_certificates(pem.encode() if isinstance(pem, str) else pem)


def load_entries(entries: Iterable[str]) -> list[x509.Certificate]:
    """Load an `x5c` or XML list, whose entries are base64 DER or, in older tokens, PEM."""
    with refusing(X509_ERRORS, "malformed_evidence", "a certificate cannot be read"):
        return [
            x509.load_pem_x509_certificate(entry.encode())
            if entry.startswith("-----")
            else x509.load_der_x509_certificate(base64.b64decode(entry))
            for entry in entries
        ]


def to_pem(chain: Iterable[x509.Certificate]) -> str:
    return "".join(certificate.public_bytes(Encoding.PEM).decode() for certificate in chain)


def fingerprint(certificate: x509.Certificate) -> str:
    return certificate.fingerprint(hashes.SHA256()).hex()


def subject_field(certificate: x509.Certificate, oid: x509.ObjectIdentifier) -> str:
    return ", ".join(str(part.value) for part in certificate.subject.get_attributes_for_oid(oid))


def common_name(certificate: x509.Certificate) -> str:
    return subject_field(certificate, x509.NameOID.COMMON_NAME)


def is_ocsp_responder(certificate: x509.Certificate) -> bool:
    try:
        purposes = certificate.extensions.get_extension_for_class(x509.ExtendedKeyUsage).value
    except X509_ERRORS:
        return False
    return x509.oid.ExtendedKeyUsageOID.OCSP_SIGNING in purposes


def verify_chain(chain: Sequence[x509.Certificate], *, length: int, root: str, at: datetime) -> str:
    """Check a leaf-first chain against the fingerprint `root`. Returns a line that describes it."""
    if chain and (found := fingerprint(chain[-1])) != root:
        raise EvidenceRefused("untrusted_root", f"expected root {root}, found {found}")
    if len(chain) != length:
        problem = f"expected {length} certificates, found {len(chain)}"
        raise EvidenceRefused("bad_certificate_chain", problem)
    require_current(chain[-1], at)
    # From the root down, so that nothing is read from a certificate before it is authentic.
    for position, (certificate, issuer) in reversed(list(enumerate(pairwise(chain)))):
        verify_link(certificate, issuer, position)
        require_current(certificate, at)
    return f"{common_name(chain[0])}, under the pinned {common_name(chain[-1])}"


@lru_cache(maxsize=256)  # the twelve devices of a board share their upper links
def verify_link(
    certificate: x509.Certificate, issuer: x509.Certificate, authorities_below: int = 0
) -> None:
    """Check that `issuer`, which is already trusted, signed `certificate` and was allowed to."""
    name, reason = common_name(issuer), "bad_certificate_chain"
    if not _may_issue(issuer, authorities_below):
        raise EvidenceRefused(reason, f"{name} may not issue this certificate")
    with refusing(X509_ERRORS, reason, f"{name} did not sign the certificate below it"):
        certificate.verify_directly_issued_by(issuer)


def verify_raw_ecdsa(
    signer: x509.Certificate, signature: bytes, message: bytes, algorithm: hashes.HashAlgorithm
) -> bool:
    """Whether a fixed-width `r || s` signature verifies, on the curve that goes with the hash."""
    key, size = signer.public_key(), algorithm.digest_size
    if not isinstance(key, ec.EllipticCurvePublicKey):
        return False
    if key.key_size != 8 * size or len(signature) != 2 * size:
        return False
    r, s = int.from_bytes(signature[:size]), int.from_bytes(signature[size:])
    try:
        key.verify(encode_dss_signature(r, s), message, ec.ECDSA(algorithm))
    except InvalidSignature:
        return False
    return True


def require_current(certificate: x509.Certificate, at: datetime) -> None:
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    require_within(common_name(certificate), "certificate_expired", start, end, at)


def _may_issue(issuer: x509.Certificate, authorities_below: int) -> bool:
    try:
        constraints = issuer.extensions.get_extension_for_class(x509.BasicConstraints).value
        usage = issuer.extensions.get_extension_for_class(x509.KeyUsage).value
    except X509_ERRORS:
        return False
    short_enough = constraints.path_length is None or authorities_below <= constraints.path_length
    return constraints.ca and usage.key_cert_sign and short_enough
