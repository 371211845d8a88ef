"""Truncated or altered evidence is refused by name: never accepted, and never a crash.

Some bytes carry no meaning, such as the line breaks in PEM. A change to those may pass, but only
if every check then reports exactly what it did before.
"""

import base64
import os
from dataclasses import replace
from datetime import datetime
from functools import cache

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from hypothesis import given, settings
from hypothesis import strategies as st

from attestation.certificates import TEST_ROOTS, VENDOR_ROOTS
from attestation.checks import Checklist
from attestation.describe import all_advice
from attestation.evidence import EvidenceRefused
from attestation.tdx.documents import Collateral, DeviceEvidence
from attestation.tdx.eventlog import check_event_log, replay
from attestation.tdx.gpu.device import authenticate_device
from attestation.tdx.gpu.revocation import check_revocation
from attestation.tdx.gpu.rim import authenticate_rim
from attestation.tdx.gpu.verifier import authenticate_rims, revocable_links
from attestation.tdx.quote import gpu_nonce, parse_quote
from attestation.tdx.verifier import authenticate_quote
from tests.attestation.support import (
    BINDING,
    changed,
    checklist,
    judge,
    needs_vectors,
    now,
    policy,
    recorded_case,
    simulated,
    vector,
)

EXAMPLES = int(os.environ.get("BLINDEVAL_EXAMPLES", "60"))
seeded = settings(max_examples=EXAMPLES, derandomize=True, database=None, deadline=None)
pytestmark = pytest.mark.filterwarnings("ignore::cryptography.utils.CryptographyDeprecationWarning")


def damage(data: bytes, random) -> bytes:
    position, kind = random.randrange(len(data)), random.randrange(5)
    flipped = bytes([data[position] ^ 1 << random.randrange(8)])
    replacement = (b"", flipped, flipped, flipped + data[position : position + 1])
    if kind == 4:
        return data[:position]
    return data[:position] + replacement[kind] + data[position + 1 :]


def as_pem(der: bytes) -> str:
    body = base64.encodebytes(der).decode()
    return f"-----BEGIN CERTIFICATE-----\n{body}-----END CERTIFICATE-----\n"


def text_of(data: bytes) -> str:
    return data.decode("latin-1")


def quote_target(quote, collateral, roots, at):
    def run(data):
        found = authenticate_quote(Checklist(at, roots), data, collateral)
        return replace(found, quote=replace(found.quote, pck_chain=b"", encoded=b""))

    return parse_quote(quote).encoded, run


def collateral_target(name):
    evidence, is_hex = simulated("tdx"), name.endswith(("crl", "signature"))
    value = getattr(evidence.collateral, name)

    def run(data):
        collateral = changed(evidence.collateral, **{name: data.hex() if is_hex else text_of(data)})
        return judge(changed(evidence, collateral=collateral), policy("tdx"))

    return bytes.fromhex(value) if is_hex else value.encode(), run


def token_target(kind):
    evidence, wanted = simulated(kind), policy(kind)
    return evidence.token.encode(), lambda data: judge(
        changed(evidence, token=text_of(data)), wanted
    )


def key_target(kind, field):
    evidence, wanted = simulated(kind), policy(kind)
    (key,) = evidence.keys

    def run(data):
        value = (base64.b64encode(data).decode(), *key.x5c[1:]) if field == "x5c" else text_of(data)
        return judge(changed(evidence, keys=(changed(key, **{field: value}),)), wanted)

    return base64.b64decode(key.x5c[0]) if field == "x5c" else key.n.encode(), run


def load_device(evidence, nonce=None, roots=TEST_ROOTS):
    nonce = nonce or gpu_nonce(BINDING)
    return authenticate_device(checklist(roots), "GPU", evidence, nonce)


def report_target(evidence, *arguments):
    return (
        evidence.report,
        lambda data: load_device(changed(evidence, report=data), *arguments).report,
    )


def certificate_target(position):
    evidence = simulated("tdx-h100").gpu.gpus[0]
    chain = x509.load_pem_x509_certificates(evidence.chain.encode())
    ders = [certificate.public_bytes(Encoding.DER) for certificate in chain]

    def run(data):
        pem = "".join(map(as_pem, [*ders[:position], data, *ders[position + 1 :]]))
        return [
            each.tbs_certificate_bytes for each in load_device(changed(evidence, chain=pem)).chain
        ]

    return ders[position], run


def rim_target(xml, root, at, start=0):
    def run(data):
        rim = authenticate_rim(xml[:start] + data, root=root, at=at)
        return rim.version, rim.allowed

    return xml[start:], run


def signature_target():
    xml = simulated("tdx-h100").gpu.rims[0]
    return rim_target(xml, TEST_ROOTS.nvidia_rim, now(), xml.index(b"<ds:Signature"))


def ocsp_target():
    gpu = simulated("tdx-h100").gpu
    rims = authenticate_rims(checklist(), gpu.rims)
    links = revocable_links([load_device(gpu.gpus[0])], rims)[:1]
    return gpu.ocsp[0], lambda data: check_revocation(checklist(), links, [data])


def event_log_target():
    log = simulated("tdx").event_log
    return log, lambda data: check_event_log(checklist(), data, replay(log)[0])


def real_quote_target():
    case = recorded_case("tdx", "cases", "v5_uptodate")
    collateral = Collateral.model_validate_json(vector("tdx", case["collateral"]))
    at = datetime.fromisoformat(case["verify_at"])
    return quote_target(vector("tdx", case["quote"]), collateral, VENDOR_ROOTS, at)


def real_gpu_target(part):
    case = recorded_case("nvidia", "cases", "h100_full")
    if part == "rim":
        at = datetime.fromisoformat(case["verify_at"])
        return rim_target(vector("nvidia", case["vbios_rim"]), VENDOR_ROOTS.nvidia_rim, at)
    chain = vector("nvidia", case["cert_chain"]).decode()
    evidence = DeviceEvidence(report=vector("nvidia", case["report"]), chain=chain)
    return report_target(evidence, bytes.fromhex(case["nonce"]), VENDOR_ROOTS)


TARGETS = {
    "quote": lambda: quote_target(
        simulated("tdx").quote, simulated("tdx").collateral, TEST_ROOTS, now()
    ),
    "TCB info": lambda: collateral_target("tcb_info"),
    "TCB signature": lambda: collateral_target("tcb_info_signature"),
    "TCB chain": lambda: collateral_target("tcb_info_issuer_chain"),
    "CRL": lambda: collateral_target("pck_crl"),
    "event log": event_log_target,
    "GPU report": lambda: report_target(simulated("tdx-h100").gpu.gpus[0]),
    "GPU leaf": lambda: certificate_target(0),
    "GPU identity": lambda: certificate_target(1),
    "RIM signature": signature_target,
    "OCSP": ocsp_target,
    "PKI token": lambda: token_target("confidential-space"),
    "OIDC token": lambda: token_target("confidential-space-oidc"),
    "OIDC key": lambda: key_target("confidential-space-oidc", "n"),
    "Intel certificate": lambda: key_target("confidential-space-intel", "x5c"),
    "real quote": real_quote_target,
    "real GPU report": lambda: real_gpu_target("report"),
    "real RIM": lambda: real_gpu_target("rim"),
}
NAMES = [pytest.param(name, marks=[needs_vectors] * name.startswith("real")) for name in TARGETS]


@cache
def prepared(name):
    original, run = TARGETS[name]()
    return original, run, run(original)


@pytest.mark.parametrize("name", NAMES)
@seeded
@given(random=st.randoms(use_true_random=True))
def test_damage_is_refused_or_changes_nothing(name, random):
    original, run, before = prepared(name)
    try:
        after = run(damage(original, random))
    except EvidenceRefused as refusal:
        assert refusal.reason in all_advice()
    else:
        assert after == before


@pytest.mark.parametrize(
    ("name", "signed_bytes"),
    [("quote", 1252), ("GPU report", None), ("TCB info", None), ("OIDC token", -1)],
)
@seeded
@given(random=st.randoms(use_true_random=True))
def test_any_flipped_bit_or_cut_in_signed_bytes_is_refused(name, signed_bytes, random):
    original, run, _ = prepared(name)
    position = random.randrange(len(original[:signed_bytes]))
    flipped = bytearray(original)
    flipped[position] ^= 1 << random.randrange(8)
    for damaged in (bytes(flipped), original[:position]):
        with pytest.raises(EvidenceRefused):
            run(damaged)
