"""Plays Intel: the certificate authorities, the collateral, and the service that serves it."""

import json
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any
from urllib.parse import parse_qs, quote, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

from attestation.certificates import to_pem
from attestation.fetch import Request, Response
from attestation.simulator.pki import EcIdentity, certify, der, ec_key, seeded, sign_raw
from attestation.tdx.documents import CURRENT_TCB_EVALUATION

FMSPC = "51a1a7ed0000"
PCE_SVN = 13
SGX_SVNS = bytes([4, 4, 2, 2, 4, 1, 0, 5]).ljust(16, b"\0")
OLD_SGX_SVNS = bytes([3, 3, 2, 2, 4, 1, 0, 5]).ljust(16, b"\0")
TDX_SVNS = bytes([11, 1, 4]).ljust(16, b"\0")
QE_SIGNER = seeded("quoting enclave signer", 32)
QE_SVN = 4
ADVISORY = "SIMULATED-SA-00001"
_SGX_EXTENSION = "1.2.840.113741.1.13.1"
_SGX_EXTENSION_DER = bytes.fromhex("2a864886f84d010d01")

ROOT = certify("SIMULATED SGX Root CA", ec_key("sgx root", 256), None, authority=True)
PLATFORM_CA = certify("Intel SGX PCK Platform CA", ec_key("pck ca", 256), ROOT, authority=True)
TCB_SIGNER = certify("Intel SGX TCB Signing", ec_key("tcb signer", 256), ROOT)


@cache
def pck(machine: str, sgx_svns: bytes) -> EcIdentity:
    """The certificate of one machine at one patch level."""
    levels = [_member([2, index], _integer(svn)) for index, svn in enumerate(sgx_svns, start=1)]
    levels += [_member([2, 17], _integer(PCE_SVN)), _member([2, 18], der(0x04, sgx_svns))]
    value = der(
        0x30,
        _member([1], der(0x04, seeded(f"ppid {machine}", 16))),
        _member([2], der(0x30, *levels)),
        _member([3], der(0x04, bytes(2))),
        _member([4], der(0x04, bytes.fromhex(FMSPC))),
        _member([5], der(0x0A, b"\1")),
    )
    extension = x509.UnrecognizedExtension(x509.ObjectIdentifier(_SGX_EXTENSION), value)
    key = ec_key(f"pck {machine} {sgx_svns.hex()}", 256)
    return certify("Intel SGX PCK Certificate", key, PLATFORM_CA, extensions=[extension])


@dataclass
class PcsStandIn:
    """Answers as Intel's service does. The two `*_changes` replace members before signing."""

    revoked: list[x509.Certificate] = field(default_factory=list)
    signer: EcIdentity = TCB_SIGNER
    tcb_info_changes: dict[str, Any] = field(default_factory=dict)
    qe_identity_changes: dict[str, Any] = field(default_factory=dict)

    def __call__(self, request: Request) -> Response:
        address = urlsplit(request.url)
        query = {name: values[0] for name, values in parse_qs(address.query).items()}
        evaluation = CURRENT_TCB_EVALUATION + (query.get("update") == "early")
        match address.path:
            case "/tdx/certification/v4/tcb" if query.get("fmspc", "").lower() == FMSPC:
                body = _tcb_info(evaluation) | self.tcb_info_changes
                return self._signed("tcbInfo", body, "tcb-info-issuer-chain")
            case "/tdx/certification/v4/qe/identity":
                body = _qe_identity(evaluation) | self.qe_identity_changes
                return self._signed("enclaveIdentity", body, "sgx-enclave-identity-issuer-chain")
            case "/sgx/certification/v4/pckcrl" if query == {"ca": "platform", "encoding": "der"}:
                chain = {"sgx-pck-crl-issuer-chain": quote(to_pem(PLATFORM_CA.chain))}
                return Response(200, self._crl(PLATFORM_CA), chain)
            case "/IntelSGXRootCA.der":
                return Response(200, self._crl(ROOT))
        return Response(404, b"")

    def _signed(self, member: str, statement: dict[str, Any], header: str) -> Response:
        text = json.dumps(statement, separators=(",", ":"))
        signature = sign_raw(self.signer.key, text.encode()).hex()
        body = f'{{"{member}":{text},"signature":"{signature}"}}'
        return Response(200, body.encode(), {header: quote(to_pem(self.signer.chain))})

    def _crl(self, issuer: EcIdentity) -> bytes:
        start, end = _validity()
        name = issuer.certificate.subject
        entries = [
            x509.RevokedCertificateBuilder(certificate.serial_number, start).build()
            for certificate in self.revoked
            if certificate.issuer == name
        ]
        builder = x509.CertificateRevocationListBuilder(name, start, end, [], entries)
        builder = builder.add_extension(x509.CRLNumber(1), critical=False)
        return builder.sign(issuer.key, hashes.SHA256()).public_bytes(Encoding.DER)


def tcb_level(sgx_svns: bytes, status: str, tdx_svns: bytes = TDX_SVNS) -> dict[str, Any]:
    tcb = {
        "sgxtcbcomponents": [{"svn": svn} for svn in sgx_svns],
        "pcesvn": PCE_SVN,
        "tdxtcbcomponents": [{"svn": svn} for svn in tdx_svns],
    }
    return _level(tcb, status)


def _level(tcb: dict[str, Any], status: str) -> dict[str, Any]:
    level = {"tcb": tcb, "tcbDate": "2025-05-14T00:00:00Z", "tcbStatus": status}
    return level if status == "UpToDate" else level | {"advisoryIDs": [ADVISORY]}


def _svn_levels(current: int) -> list[dict[str, Any]]:
    return [_level({"isvsvn": current}, "UpToDate"), _level({"isvsvn": current - 1}, "OutOfDate")]


def _tcb_info(evaluation: int) -> dict[str, Any]:
    module = {"mrsigner": "00" * 48, "attributes": "00" * 8, "attributesMask": "FF" * 8}
    return _heading("TDX", 3, evaluation) | {
        "fmspc": FMSPC.upper(),
        "pceId": "0000",
        "tcbType": 0,
        "tdxModule": module,
        "tdxModuleIdentities": [{"id": "TDX_01", **module, "tcbLevels": _svn_levels(TDX_SVNS[0])}],
        "tcbLevels": [tcb_level(SGX_SVNS, "UpToDate"), tcb_level(OLD_SGX_SVNS, "OutOfDate")],
    }


def _qe_identity(evaluation: int) -> dict[str, Any]:
    return _heading("TD_QE", 2, evaluation) | {
        "miscselect": "00000000",
        "miscselectMask": "FFFFFFFF",
        "attributes": "11".ljust(32, "0"),
        "attributesMask": "FBFFFFFFFFFFFFFF".ljust(32, "0"),
        "mrsigner": QE_SIGNER.hex().upper(),
        "isvprodid": 2,
        "tcbLevels": _svn_levels(QE_SVN),
    }


def _heading(kind: str, version: int, evaluation: int) -> dict[str, Any]:
    start, end = _validity()
    return {
        "id": kind,
        "version": version,
        "issueDate": f"{start:%FT%TZ}",
        "nextUpdate": f"{end:%FT%TZ}",
        "tcbEvaluationDataNumber": evaluation,
    }


def _validity() -> tuple[datetime, datetime]:
    start = datetime.now(UTC) - timedelta(hours=1)
    return start, start + timedelta(days=30)


def _member(arcs: list[int], value: bytes) -> bytes:
    return der(0x30, der(0x06, _SGX_EXTENSION_DER, bytes(arcs)), value)


def _integer(value: int) -> bytes:
    return der(0x02, value.to_bytes(value.bit_length() // 8 + 1))
