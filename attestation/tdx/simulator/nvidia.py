"""Plays NVIDIA: its certificate authorities, its RIM service and its OCSP responder."""

import base64
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509 import ocsp
from lxml import etree  # type: ignore[import-untyped]
from signxml.algorithms import CanonicalizationMethod, DigestAlgorithm, SignatureMethod
from signxml.signer import XMLSigner

from attestation.certificates import common_name
from attestation.fetch import Request, Response
from attestation.simulator.pki import EcIdentity, certify, ec_key, seeded
from attestation.tdx.gpu.rim import SHA384, SWID

DRIVER_VERSION = "580.95.05"
VBIOS_VERSION = "96.00.CF.00.01"
SWITCH_VERSION = "96.10.73.00.01"
VBIOS_INDEXES = (*range(7), *range(8, 13))
DRIVER_INDEXES = (7, *range(21, 41))
_RIMS = {
    f"NV_GPU_DRIVER_GH100_{DRIVER_VERSION}": ("GH100", DRIVER_VERSION, DRIVER_INDEXES),
    "NV_GPU_VBIOS_1010_0200_882_9600CF0001": ("GH100", VBIOS_VERSION, VBIOS_INDEXES),
    "NV_SWITCH_BIOS_5612_0002_890_9610730001": ("LS10", SWITCH_VERSION, tuple(range(31))),
}
DEVICE_AUTHORITIES = ("SIMULATED Device Identity CA", "SIMULATED Identity", "SIMULATED Provisioner")
RIM_AUTHORITIES = ("SIMULATED RIM Root CA", "SIMULATED RIM CA", "SIMULATED RIM L3 CA")


@cache
def authority(path: tuple[str, ...]) -> EcIdentity:
    """The authority at the end of `path`, which lists names from the root down."""
    issuer = authority(path[:-1]) if len(path) > 1 else None
    return certify(path[-1], ec_key(path[-1], 384), issuer, authority=True)


RIM_SIGNER = certify("SIMULATED RIM Signer", ec_key("rim signer", 384), authority(RIM_AUTHORITIES))


@cache
def responder(issuer: EcIdentity) -> EcIdentity:
    name = f"OCSP Responder of {common_name(issuer.certificate)}"
    purpose = x509.ExtendedKeyUsage([x509.oid.ExtendedKeyUsageOID.OCSP_SIGNING])
    return certify(name, ec_key(name, 384), issuer, extensions=[purpose])


def good_measurement(index: int) -> bytes:
    return seeded(f"firmware {index}", 48)


def signed_rim(product: str, version: str, allowed: Mapping[int, Iterable[bytes]]) -> bytes:
    tag = etree.Element(f"{{{SWID}}}SoftwareIdentity", nsmap={None: SWID, "sha384": SHA384})
    etree.SubElement(tag, f"{{{SWID}}}Entity", name="SIMULATED by blindeval", role="tagCreator")
    etree.SubElement(tag, f"{{{SWID}}}Meta", colloquialVersion=version, product=product)
    payload = etree.SubElement(tag, f"{{{SWID}}}Payload")
    for index in range(64):
        digests = enumerate(allowed.get(index, [bytes(48)]))
        entry = {f"{{{SHA384}}}Hash{number}": digest.hex() for number, digest in digests}
        entry |= {"alternatives": str(len(entry)), "active": str(index in allowed), "size": "48"}
        etree.SubElement(payload, f"{{{SWID}}}Resource", entry, index=str(index))
    signer = XMLSigner(
        signature_algorithm=SignatureMethod.ECDSA_SHA384,
        digest_algorithm=DigestAlgorithm.SHA384,
        c14n_algorithm=CanonicalizationMethod.CANONICAL_XML_1_1,
    )
    return bytes(etree.tostring(signer.sign(tag, key=RIM_SIGNER.key, cert=[*RIM_SIGNER.chain])))


def ocsp_response(
    asked: ocsp.OCSPRequest, signer: EcIdentity, status: ocsp.OCSPCertStatus, start: datetime
) -> bytes:
    revoked = status == ocsp.OCSPCertStatus.REVOKED
    builder = ocsp.OCSPResponseBuilder().add_response_by_hash(
        issuer_name_hash=asked.issuer_name_hash,
        issuer_key_hash=asked.issuer_key_hash,
        serial_number=asked.serial_number,
        algorithm=asked.hash_algorithm,
        cert_status=status,
        this_update=start,
        next_update=start + timedelta(days=1),
        revocation_time=start if revoked else None,
        revocation_reason=x509.ReasonFlags.certificate_hold if revoked else None,
    )
    builder = builder.responder_id(ocsp.OCSPResponderEncoding.HASH, signer.certificate)
    response = builder.certificates([signer.certificate]).sign(signer.key, hashes.SHA384())
    return response.public_bytes(Encoding.DER)


@dataclass
class NvidiaStandIn:
    """Answers a GET as the RIM service does, and a POST as the OCSP responder does."""

    revoked: list[x509.Certificate] = field(default_factory=list)

    def __call__(self, request: Request) -> Response:
        if request.body is None:
            return self._rim(urlsplit(request.url).path.removeprefix("/v1/rim/"))
        if request.content_type != "application/ocsp-request":
            return Response(400, b"")
        return Response(200, self._answer(ocsp.load_der_ocsp_request(request.body)))

    def _rim(self, rim_id: str) -> Response:
        if rim_id not in _RIMS:
            return Response(404, b'{"message": "no such RIM"}')
        product, version, indexes = _RIMS[rim_id]
        xml = signed_rim(product, version, {index: [good_measurement(index)] for index in indexes})
        body = {"id": rim_id, "rim": base64.b64encode(xml).decode()}
        return Response(200, json.dumps(body).encode())

    def _answer(self, asked: ocsp.OCSPRequest) -> bytes:
        revoked = any(listed.serial_number == asked.serial_number for listed in self.revoked)
        status = ocsp.OCSPCertStatus.REVOKED if revoked else ocsp.OCSPCertStatus.GOOD
        for path in (DEVICE_AUTHORITIES, RIM_AUTHORITIES):
            for issuer in (authority(path[:depth]) for depth in (1, 2, 3)):
                digest = hashes.Hash(asked.hash_algorithm)
                digest.update(issuer.certificate.subject.public_bytes())
                if digest.finalize() == asked.issuer_name_hash:
                    return ocsp_response(asked, responder(issuer), status, datetime.now(UTC))
        refusal = ocsp.OCSPResponseBuilder.build_unsuccessful(ocsp.OCSPResponseStatus.UNAUTHORIZED)
        return refusal.public_bytes(Encoding.DER)
