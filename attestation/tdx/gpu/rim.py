"""Reference integrity manifests: NVIDIA's signed lists of what good firmware measures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from cryptography import x509
from lxml import etree  # type: ignore[import-untyped]
from signxml.algorithms import DigestAlgorithm, SignatureMethod
from signxml.exceptions import SignXMLException
from signxml.verifier import SignatureConfiguration, VerifyResult, XMLVerifier

from attestation import certificates
from attestation.certificates import X509_ERRORS, load_entries, refusing
from attestation.checks import Checklist
from attestation.evidence import EvidenceRefused
from attestation.tdx.gpu.device import DISABLED, Device, Firmware, Opaque

SWID = "http://standards.iso.org/iso/19770/-2/2015/schema.xsd"
SHA384 = "http://www.w3.org/2001/04/xmlenc#sha384"
_CERTIFICATES = "{*}Signature/{*}KeyInfo/{*}X509Data/{*}X509Certificate"
_CHAIN_LENGTH = 4
_NVDEC0_INDEX = 35


@dataclass(frozen=True)
class Rim:
    """`allowed` maps each active index to the digests, in hex, that it may have."""

    product: str
    version: str
    allowed: Mapping[int, tuple[str, ...]]
    chain: list[x509.Certificate]


def signing_chain(xml: bytes) -> list[x509.Certificate]:
    """The certificates that a RIM claims to be signed under."""
    parser = etree.XMLParser(resolve_entities=False, no_network=True, load_dtd=False)
    with refusing((etree.LxmlError,), "bad_rim", "it is not well-formed XML"):
        document = etree.fromstring(xml, parser)
    if document.getroottree().docinfo.doctype:
        raise EvidenceRefused("bad_rim", "it has a DTD, which no RIM needs")
    return load_entries(element.text or "" for element in document.iterfind(_CERTIFICATES))


def authenticate_rim(xml: bytes, *, root: str, at: datetime) -> Rim:
    chain = signing_chain(xml)
    certificates.verify_chain(chain, length=_CHAIN_LENGTH, root=root, at=at)
    # The same authority certifies an always-online responder, which could also vouch for itself.
    if certificates.is_ocsp_responder(chain[0]):
        raise EvidenceRefused("bad_rim", "expected a RIM signer, found an OCSP responder")
    signed = _signed_tree(xml, chain[0], at)
    with refusing((KeyError, ValueError), "bad_rim", "it is signed, but not laid out as a RIM"):
        (meta,) = signed.findall(f"{{{SWID}}}Meta")
        resources = signed.findall(f"{{{SWID}}}Payload/{{{SWID}}}Resource")
        version = meta.attrib["colloquialVersion"].upper()
        return Rim(meta.attrib["product"], version, _allowed_digests(resources), chain)


def check_firmware(checks: Checklist, device: Device, rims: Sequence[Rim]) -> None:
    """Compare a device's measurements with the RIM for each version that its report names."""
    covered: set[int] = set()
    with checks.step(f"{device.label} firmware"):
        parts = device.firmware
    for firmware in parts:
        with checks.step(f"{device.label} {firmware.part}") as passed:
            rim = _find_rim(firmware, rims)
            if shared := covered & rim.allowed.keys():
                raise EvidenceRefused("bad_rim", f"both RIMs claim index {min(shared)}")
            covered |= rim.allowed.keys()
            if mismatched := mismatched_indexes(device, rim):
                raise _mismatch(device, rim, mismatched)
            passed(f"{firmware.version} measures as its RIM says")


def mismatched_indexes(device: Device, rim: Rim) -> list[int]:
    skipped = {_NVDEC0_INDEX} if device.report.opaque.get(Opaque.NVDEC0) == DISABLED else set()
    found = {index: digest.hex() for index, digest in device.report.measurements.items()}
    compared = rim.allowed.keys() - skipped
    return sorted(index for index in compared if found.get(index) not in rim.allowed[index])


def _signed_tree(xml: bytes, signer: x509.Certificate, at: datetime) -> Any:
    """Only what the signature covers; anything else in the file is dropped."""
    expected = SignatureConfiguration(
        location="./",
        signature_methods=frozenset({SignatureMethod.ECDSA_SHA384}),
        digest_algorithms=frozenset({DigestAlgorithm.SHA384}),
        verification_time=at,
    )
    try:
        result = XMLVerifier().verify(xml, x509_cert=signer, expect_config=expected)
    except (SignXMLException, etree.LxmlError, AttributeError, *X509_ERRORS) as error:
        raise EvidenceRefused("bad_rim", f"its signature fails ({str(error)[:80]})") from None
    if not isinstance(result, VerifyResult) or result.signed_xml is None:
        raise EvidenceRefused("bad_rim", "its signature covers no XML")
    return result.signed_xml


def _allowed_digests(resources: list[Any]) -> dict[int, tuple[str, ...]]:
    active = [resource.attrib for resource in resources if resource.attrib["active"] != "False"]
    allowed = {
        int(entry["index"]): tuple(
            entry[f"{{{SHA384}}}Hash{number}"].lower()
            for number in range(int(entry["alternatives"]))
        )
        for entry in active
    }
    if not allowed or len(allowed) != len(active):
        raise EvidenceRefused("bad_rim", "it has no active measurement, or repeats one")
    return allowed


def _find_rim(firmware: Firmware, rims: Sequence[Rim]) -> Rim:
    for rim in rims:
        if (rim.product, rim.version) == (firmware.product, firmware.version.upper()):
            return rim
    found = ", ".join(f"{rim.product} {rim.version}" for rim in rims) or "no RIM"
    raise EvidenceRefused("rim_missing", f"expected the RIM {firmware.rim_id}, found {found}")


def _mismatch(device: Device, rim: Rim, indexes: list[int]) -> EvidenceRefused:
    first, *others = indexes
    found = device.report.measurements.get(first, b"").hex() or "nothing"
    problem = f"index {first}: expected {' or '.join(rim.allowed[first])}, found {found}"
    if others:
        problem += f"; also different: {', '.join(map(str, others))}"
    return EvidenceRefused("gpu_firmware_mismatch", problem)
