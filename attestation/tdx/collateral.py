"""The checks on Intel's collateral that dcap-qvl leaves out, or fails without a stable name.

One of them is on the TDX module that runs now, which a host can swap under a live guest. dcap-qvl
refuses an unknown or revoked module, but gives the status of the one that ran at launch.
"""

from datetime import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from pydantic import AliasPath, AwareDatetime, BaseModel, Field, ValidationError

from attestation import certificates
from attestation.certificates import X509_ERRORS, common_name, refusing
from attestation.checks import Checklist
from attestation.evidence import EvidenceRefused, require_within
from attestation.tdx.documents import Collateral
from attestation.tdx.quote import PlatformIds, Quote

_SIGNER_NAME = "Intel SGX TCB Signing"

_SVN, _MAJOR, _PLATFORM = 0, 1, 2  # where each starts in TEE_TCB_SVN


class _Level(BaseModel):
    svn: int = Field(validation_alias=AliasPath("tcb", "isvsvn"))
    status: str = Field(alias="tcbStatus")
    advisories: list[str] = Field([], alias="advisoryIDs")


class _Module(BaseModel):
    id: str
    levels: list[_Level] = Field(alias="tcbLevels")


class Statement(BaseModel):
    """The TCB info or the QE identity. Only the first has the fields with a default."""

    id: str
    version: int
    issued: AwareDatetime = Field(alias="issueDate")
    expires: AwareDatetime = Field(alias="nextUpdate")
    evaluation: int = Field(alias="tcbEvaluationDataNumber")
    fmspc: str = ""
    pce_id: str = Field("", alias="pceId")
    modules: list[_Module] = Field([], alias="tdxModuleIdentities")


def verify_collateral(
    checks: Checklist, collateral: Collateral, chain: list[x509.Certificate], platform: PlatformIds
) -> tuple[Statement, Statement]:
    """Check signers, dates, subject and revocation. Returns the TCB info and the QE identity."""
    tcb_signer = _verify_signer(checks, collateral.tcb_info_issuer_chain)
    qe_signer = _verify_signer(checks, collateral.qe_identity_issuer_chain)
    tcb_info = _open(collateral.tcb_info, collateral.tcb_info_signature, tcb_signer, "TDX", 3)
    qe = _open(collateral.qe_identity, collateral.qe_identity_signature, qe_signer, "TD_QE", 2)
    described = f"FMSPC {tcb_info.fmspc.lower()} and PCE {tcb_info.pce_id.lower()}"
    if described != (expected := f"FMSPC {platform.fmspc} and PCE {platform.pce_id}"):
        raise EvidenceRefused("bad_collateral", f"expected {expected}, found {described}")
    for what, each in (("the TCB info", tcb_info), ("the QE identity", qe)):
        require_within(what, "collateral_expired", each.issued, each.expires, checks.at)
    leaf, authority, root = chain
    _verify_crl(collateral.root_ca_crl, root, [authority, tcb_signer, qe_signer], checks.at)
    _verify_crl(collateral.pck_crl, authority, [leaf], checks.at)
    return tcb_info, qe


def _verify_signer(checks: Checklist, pem: str) -> x509.Certificate:
    # Every machine's PCK key chains to the same root, and must not vouch for its own patch level.
    chain = certificates.load_chain(pem)
    certificates.verify_chain(chain, length=2, root=checks.roots.intel_sgx, at=checks.at)
    if (name := common_name(chain[0])) != _SIGNER_NAME:
        raise EvidenceRefused("bad_collateral", f"expected signer {_SIGNER_NAME}, found {name}")
    return chain[0]


def _open(text: str, proof: str, signer: x509.Certificate, kind: str, version: int) -> Statement:
    signature = bytes.fromhex(proof)
    if not certificates.verify_raw_ecdsa(signer, signature, text.encode(), hashes.SHA256()):
        raise EvidenceRefused("bad_collateral", f"the {kind} statement has a bad signature")
    with refusing((ValidationError,), "bad_collateral", f"the {kind} statement cannot be read"):
        statement = Statement.model_validate_json(text)
    if (statement.id, statement.version) != (kind, version):
        found = f"{statement.id} version {statement.version}"
        raise EvidenceRefused("bad_collateral", f"expected {kind} version {version}, found {found}")
    return statement


def _verify_crl(
    encoded: str, issuer: x509.Certificate, issued: list[x509.Certificate], at: datetime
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
    for certificate in issued:
        if crl.get_revoked_certificate_by_serial_number(certificate.serial_number) is not None:
            raise EvidenceRefused("certificate_revoked", f"{common_name(certificate)} is revoked")


def with_running_module(
    quote: Quote, tcb_info: Statement, status: str, advisories: set[str]
) -> tuple[str, set[str]]:
    """The status and advisories at launch, lowered by what the verified `tcb_info` says of now."""
    launch, running = quote.launch_svns, quote.running_svns
    # No rollback, so the platform's level at launch holds. A new major version restarts its SVN.
    first = _PLATFORM if running[_MAJOR] > launch[_MAJOR] else _SVN
    if any(now < then for then, now in zip(launch[first:], running[first:], strict=True)):
        problem = f"expected a module no older than {launch.hex()}, found {running.hex()}"
        raise EvidenceRefused("bad_tdx_module", problem)
    if running == launch or running[_MAJOR] == 0:  # major version 0 has no levels of its own
        return status, advisories
    name = f"TDX_{running[_MAJOR]:02X}"
    modules = [module for module in tcb_info.modules if module.id.upper() == name]
    reached = [level for module in modules for level in module.levels if level.svn <= running[_SVN]]
    if not reached:
        raise EvidenceRefused("bad_tdx_module", f"{name} has no level for SVN {running[_SVN]}")
    level = max(reached, key=lambda level: level.svn)
    if level.status == "OutOfDate":
        status = "OutOfDateConfigurationNeeded" if "Configuration" in status else "OutOfDate"
    elif level.status != "UpToDate":
        raise EvidenceRefused("bad_tdx_module", f"the running module is {level.status}")
    return status, advisories | set(level.advisories)
