"""The checks on Intel's collateral that dcap-qvl leaves out, or fails without a stable name.

One of them is on the TDX module that runs now, which a host can swap under a live guest. dcap-qvl
refuses an unknown or revoked module, but gives the status of the one that ran at launch.
"""

from datetime import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from attestation.certificates import (
    X509_ERRORS,
    common_name,
    load_chain,
    verify_chain,
    verify_raw_ecdsa,
)
from attestation.evidence import EvidenceRefused, require_within
from attestation.tdx.documents import Collateral
from attestation.tdx.quote import PlatformIds, Quote

_SIGNER_NAME = "Intel SGX TCB Signing"

_SVN, _MAJOR, _PLATFORM = 0, 1, 2  # where each starts in TEE_TCB_SVN


class _Statement(BaseModel):
    id: str
    version: int
    issued: AwareDatetime = Field(alias="issueDate")
    expires: AwareDatetime = Field(alias="nextUpdate")
    evaluation: int = Field(alias="tcbEvaluationDataNumber")
    fmspc: str = ""
    pce_id: str = Field("", alias="pceId")


def verify_collateral(
    collateral: Collateral,
    pck_chain: list[x509.Certificate],
    platform: PlatformIds,
    *,
    root: str,
    at: datetime,
) -> int:
    """Check signers, dates, subject and revocation. Returns the older evaluation number."""
    tcb_signer = _verify_signer(collateral.tcb_info_issuer_chain, root, at)
    qe_signer = _verify_signer(collateral.qe_identity_issuer_chain, root, at)
    tcb_info = _open(collateral.tcb_info, collateral.tcb_info_signature, tcb_signer, "TDX", 3)
    qe = _open(collateral.qe_identity, collateral.qe_identity_signature, qe_signer, "TD_QE", 2)
    described = f"FMSPC {tcb_info.fmspc.lower()} and PCE {tcb_info.pce_id.lower()}"
    if described != (expected := f"FMSPC {platform.fmspc} and PCE {platform.pce_id}"):
        raise EvidenceRefused("bad_collateral", f"expected {expected}, found {described}")
    require_within("the TCB info", "collateral_expired", tcb_info.issued, tcb_info.expires, at)
    require_within("the QE identity", "collateral_expired", qe.issued, qe.expires, at)
    leaf, authority, root_certificate = pck_chain
    _verify_crl(collateral.root_ca_crl, root_certificate, [authority, tcb_signer, qe_signer], at)
    _verify_crl(collateral.pck_crl, authority, [leaf], at)
    return min(tcb_info.evaluation, qe.evaluation)


def _verify_signer(pem: str, root: str, at: datetime) -> x509.Certificate:
    # Every machine's PCK key chains to the same root, and must not vouch for its own patch level.
    chain = load_chain(pem)
    verify_chain(chain, length=2, root=root, at=at)
    if (name := common_name(chain[0])) != _SIGNER_NAME:
        raise EvidenceRefused("bad_collateral", f"expected signer {_SIGNER_NAME}, found {name}")
    return chain[0]


def _open(
    text: str, signature: str, signer: x509.Certificate, kind: str, version: int
) -> _Statement:
    if not verify_raw_ecdsa(signer, bytes.fromhex(signature), text.encode(), hashes.SHA256()):
        raise EvidenceRefused("bad_collateral", f"the {kind} statement has a bad signature")
    try:
        statement = _Statement.model_validate_json(text)
    except ValidationError:
        raise EvidenceRefused("bad_collateral", f"the {kind} statement cannot be read") from None
    if (statement.id, statement.version) != (kind, version):
        found = f"{statement.id} version {statement.version}"
        raise EvidenceRefused("bad_collateral", f"expected {kind} version {version}, found {found}")
    return statement


def _verify_crl(
    encoded: str, issuer: x509.Certificate, certificates: list[x509.Certificate], at: datetime
) -> None:
    what = f"the revocation list of {common_name(issuer)}"
    try:
        crl = x509.load_der_x509_crl(bytes.fromhex(encoded))
        signed = crl.is_signature_valid(issuer.public_key())  # type: ignore[arg-type]
    except X509_ERRORS:
        signed = False
    if not signed or crl.next_update_utc is None:
        raise EvidenceRefused("bad_collateral", f"{what} is damaged or from another authority")
    require_within(what, "collateral_expired", crl.last_update_utc, crl.next_update_utc, at)
    for certificate in certificates:
        if crl.get_revoked_certificate_by_serial_number(certificate.serial_number) is not None:
            raise EvidenceRefused("certificate_revoked", f"{common_name(certificate)} is revoked")


class _Svn(BaseModel):
    isvsvn: int


class _Level(BaseModel):
    tcb: _Svn
    status: str = Field(alias="tcbStatus")
    advisories: list[str] = Field([], alias="advisoryIDs")


class _Module(BaseModel):
    id: str
    levels: list[_Level] = Field(alias="tcbLevels")


class _TcbInfo(BaseModel):
    modules: list[_Module] = Field([], alias="tdxModuleIdentities")


def with_running_module(
    quote: Quote, tcb_info: str, status: str, advisories: set[str]
) -> tuple[str, set[str]]:
    """The status and advisories at launch, lowered by what the verified `tcb_info` says of now."""
    launch, running = quote.launch_svns, quote.running_svns
    _require_no_rollback(launch, running)
    if running == launch or running[_MAJOR] == 0:  # major version 0 has no levels of its own
        return status, advisories
    level = _module_level(tcb_info, running)
    if level.status == "OutOfDate":
        status = "OutOfDateConfigurationNeeded" if "Configuration" in status else "OutOfDate"
    elif level.status != "UpToDate":
        raise EvidenceRefused("bad_tdx_module", f"the running module is {level.status}")
    return status, advisories | set(level.advisories)


def _require_no_rollback(launch: bytes, running: bytes) -> None:
    """So the platform's level at launch still holds. A new major version restarts only its SVN."""
    first = _PLATFORM if running[_MAJOR] > launch[_MAJOR] else _SVN
    if any(now < then for then, now in zip(launch[first:], running[first:], strict=True)):
        problem = f"expected a module no older than {launch.hex()}, found {running.hex()}"
        raise EvidenceRefused("bad_tdx_module", problem)


def _module_level(tcb_info: str, svns: bytes) -> _Level:
    try:
        modules = _TcbInfo.model_validate_json(tcb_info).modules
    except ValidationError:
        raise EvidenceRefused("bad_collateral", "its module identities cannot be read") from None
    name = f"TDX_{svns[_MAJOR]:02X}"
    levels = [level for module in modules if module.id.upper() == name for level in module.levels]
    if not (reached := [level for level in levels if level.tcb.isvsvn <= svns[_SVN]]):
        raise EvidenceRefused("bad_tdx_module", f"{name} has no level for SVN {svns[_SVN]}")
    return max(reached, key=lambda level: level.tcb.isvsvn)
