"""OCSP. Device certificates never expire, so this is the only way in which one is retired."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import pairwise

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509 import ocsp

from attestation import certificates
from attestation.certificates import X509_ERRORS, common_name, refusing
from attestation.checks import Checklist
from attestation.evidence import EARLY_LEEWAY, EvidenceRefused, require_within

Link = tuple[x509.Certificate, x509.Certificate]


def links_of(chains: Iterable[Sequence[x509.Certificate]]) -> list[Link]:
    """Each certificate but the roots, once, with its issuer."""
    return list(dict.fromkeys(link for chain in chains for link in pairwise(chain)))


def request_for(link: Link) -> ocsp.OCSPRequest:
    return ocsp.OCSPRequestBuilder().add_certificate(*link, hashes.SHA384()).build()


def check_revocation(checks: Checklist, links: Sequence[Link], responses: Sequence[bytes]) -> None:
    """Require a current "good" for each of `links`, which must come from verified chains."""
    with checks.step("revocation") as passed:
        answers = [_load(response) for response in responses]
        for link in links:
            asked = _certificate_id(request_for(link))
            matching = [answer for answer in answers if _certificate_id(answer) == asked]
            if not matching:
                raise EvidenceRefused("ocsp_missing", f"no OCSP response is about {_name(link)}")
            for answer in matching:
                _verify_answer(answer, link, checks.at)
        passed(f"NVIDIA's responder says that all {len(links)} certificates are good")


def _load(data: bytes) -> ocsp.OCSPResponse:
    with refusing(X509_ERRORS, "bad_ocsp", "an OCSP response is damaged or an error"):
        answer = ocsp.load_der_ocsp_response(data)
        _certificate_id(answer)  # raises unless this is one successful answer
    return answer


def _certificate_id(message: ocsp.OCSPRequest | ocsp.OCSPResponse) -> tuple[bytes, bytes, int]:
    return message.issuer_name_hash, message.issuer_key_hash, message.serial_number


def _verify_answer(answer: ocsp.OCSPResponse, link: Link, at: datetime) -> None:
    what = f"the OCSP response for {_name(link)}"
    with refusing(X509_ERRORS, "bad_ocsp", f"{what} is not signed by its responder"):
        key = _responder(answer, link[1], at).public_key()
        if not isinstance(key, ec.EllipticCurvePublicKey):
            raise TypeError("NVIDIA signs with ECDSA")
        key.verify(answer.signature, answer.tbs_response_bytes, ec.ECDSA(hashes.SHA384()))
    if answer.certificate_status != ocsp.OCSPCertStatus.GOOD:
        status = answer.certificate_status.name.lower()
        raise EvidenceRefused("certificate_revoked", f"{what} says {status}, expected good")
    if answer.next_update_utc is None:
        raise EvidenceRefused("bad_ocsp", f"{what} never expires")
    start, end = answer.this_update_utc, answer.next_update_utc
    require_within(what, "ocsp_expired", start, end, at, early=EARLY_LEEWAY)


def _responder(
    answer: ocsp.OCSPResponse, issuer: x509.Certificate, at: datetime
) -> x509.Certificate:
    """The issuer, or a delegate that it marked as one: not just any certificate that it issued."""
    if not answer.certificates:
        return issuer
    delegate = answer.certificates[0]
    certificates.verify_link(delegate, issuer)
    certificates.require_current(delegate, at)
    if not certificates.is_ocsp_responder(delegate):
        raise ValueError("not an OCSP responder")
    return delegate


def _name(link: Link) -> str:
    return f"{common_name(link[0])} (serial {link[0].serial_number:x})"
