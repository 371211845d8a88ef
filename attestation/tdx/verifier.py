"""Judges the evidence of a TDX guest: first that it is authentic, then that it is acceptable."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

import dcap_qvl  # type: ignore[import-untyped]
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from attestation.certificates import load_chain, to_pem, verify_chain
from attestation.checks import Checklist, Platform, patch_weaknesses
from attestation.evidence import EvidenceRefused
from attestation.tdx.collateral import verify_collateral, with_running_module
from attestation.tdx.documents import (
    CURRENT_TCB_EVALUATION,
    Collateral,
    TdFeature,
    TdxEvidence,
    TdxPolicy,
)
from attestation.tdx.eventlog import check_event_log
from attestation.tdx.quote import (
    SEPT_VE_DISABLE,
    PlatformIds,
    Quote,
    gpu_nonce,
    parse_quote,
    read_platform,
    report_data,
)

# dcap-qvl fails with text alone. These only name a refusal: any other text refuses too.
_REASONS = (
    ("decode tcbinfo", "bad_collateral"),
    ("debug mode", "debug_mode"),
    ("sept_ve_disable", "sept_ve_disable_clear"),
    ("no matching tcb level", "no_matching_tcb_level"),
    ("revoked", "tcb_revoked"),
    ("signature", "bad_signature"),
    ("qe report hash", "bad_signature"),
    ("qe ", "bad_quoting_enclave"),
    ("tdx module", "bad_tdx_module"),
    ("profiling", "td_attributes_not_accepted"),
    ("migra", "td_attributes_not_accepted"),
    ("reserved bits", "td_attributes_not_accepted"),
    ("servtd", "td_attributes_not_accepted"),
    ("service td", "td_attributes_not_accepted"),
)
_ATTRIBUTE_REASONS = ("debug_mode", "sept_ve_disable_clear", "td_attributes_not_accepted")

FEATURE_BITS: dict[TdFeature, int] = {"pks": 1 << 30, "key-locker": 1 << 31, "perfmon": 1 << 63}


@dataclass(frozen=True)
class AuthenticQuote:
    """A quote that a genuine TDX machine signed, and Intel's view of that machine."""

    quote: Quote
    platform: PlatformIds
    tcb_status: str
    advisory_ids: tuple[str, ...]
    tcb_evaluation: int


def verify(
    checks: Checklist, evidence: TdxEvidence, policy: TdxPolicy, *, binding: bytes, launch: str
) -> Platform:
    authentic = authenticate_quote(checks, evidence.quote, evidence.collateral)
    appraise_quote(checks, authentic, policy)
    if evidence.event_log:
        check_event_log(checks, evidence.event_log, authentic.quote.rtmrs)
    checks.equal("launched plan", "launch_mismatch", expected=launch, found=evidence.launch)
    covered = report_data(binding, launch, evidence.gpu).hex()
    checks.equal("binding", "binding_mismatch", expected=covered, found=authentic.quote.report_data)
    if policy.gpu != "none" and evidence.gpu != "none":
        # Imported here, since only GPUs need the XML libraries.
        from attestation.tdx.gpu.verifier import verify_gpus

        verify_gpus(checks, evidence.gpu, policy.gpu, gpu_nonce(binding))
    elif policy.gpu != "none":
        raise checks.refusal("GPUs", "gpu_missing", f"expected {policy.gpu.count}, found none")
    elif evidence.gpu != "none":
        raise checks.refusal("GPUs", "gpu_unexpected", "expected none, found some")
    return Platform(f"the machine with PPID {authentic.platform.ppid}", _weaknesses(authentic))


def confirm_issuer(evidence: TdxEvidence, policy: TdxPolicy) -> None:
    """Nothing needs the network: all of this evidence is signed under pinned roots."""


def authenticate_quote(checks: Checklist, data: bytes, collateral: Collateral) -> AuthenticQuote:
    with checks.step("quote format") as passed:
        quote = parse_quote(data)
        passed(f"TDX quote, version {quote.version}")
    with checks.step("PCK chain") as passed:
        chain = load_chain(quote.pck_chain)
        description = verify_chain(chain, length=3, root=checks.roots.intel_sgx, at=checks.at)
        platform = read_platform(chain)
        passed(description)
    with checks.step("collateral") as passed:
        tcb_info, qe_identity = verify_collateral(checks, collateral, chain, platform)
        evaluation = min(tcb_info.evaluation, qe_identity.evaluation)
        passed(f"signed, current and for FMSPC {platform.fmspc}; no certificate is revoked")
    with checks.step("quote") as passed:
        report = _run_dcap_qvl(quote, collateral, chain, checks.at)
        status, advisories = with_running_module(
            quote, tcb_info, report.status, set(report.advisory_ids)
        )
        passed("signed by the quoting enclave of this platform, for a guest not in debug mode")
    return AuthenticQuote(quote, platform, status, tuple(sorted(advisories)), evaluation)


def _run_dcap_qvl(
    quote: Quote, collateral: Collateral, chain: list[x509.Certificate], at: datetime
) -> dcap_qvl.VerifiedReport:
    # Hand over the very certificates that were checked above, so that two PEM parsers cannot
    # disagree on which those are. `pck_certificate_chain` overrides the chain in the quote.
    fields = collateral.model_dump() | {
        "pck_certificate_chain": to_pem(chain),
        "pck_crl_issuer_chain": to_pem(chain[1:]),
        "tcb_info_issuer_chain": to_pem(load_chain(collateral.tcb_info_issuer_chain)),
        "qe_identity_issuer_chain": to_pem(load_chain(collateral.qe_identity_issuer_chain)),
    }
    try:
        return dcap_qvl.verify_with_root_ca(
            quote.encoded,
            dcap_qvl.QuoteCollateralV3.from_json(json.dumps(fields)),
            chain[-1].public_bytes(Encoding.DER),
            int(at.timestamp()),
        )
    except ValueError as error:
        text = " ".join(str(error).removeprefix("Verification failed: ").split())
        reason = next((name for words, name in _REASONS if words in text.lower()), "quote_refused")
        if reason in _ATTRIBUTE_REASONS and quote.td_attributes != SEPT_VE_DISABLE:
            text += f" (expected attributes {SEPT_VE_DISABLE:#x}, found {quote.td_attributes:#x})"
        raise EvidenceRefused(reason, text) from None


def appraise_quote(checks: Checklist, authentic: AuthenticQuote, policy: TdxPolicy) -> None:
    appraise_platform(
        checks,
        authentic,
        min_evaluation=policy.min_tcb_evaluation,
        statuses=policy.tcb_statuses,
        advisories=policy.advisories,
        features=policy.td_features,
    )
    ppid = authentic.platform.ppid
    checks.among("machine", "machine_not_allowed", allowed=policy.machines, found=ppid)
    for key, found in authentic.quote.registers.items():
        measures = key.startswith(("mrtd", "rtmr"))  # No policy can hold "any" for these.
        reason = "measurement_mismatch" if measures else "configuration_mismatch"
        checks.among(key.upper(), reason, allowed=getattr(policy, key), found=found)


def appraise_platform(
    checks: Checklist,
    authentic: AuthenticQuote,
    *,
    min_evaluation: int,
    statuses: Collection[str] = ("UpToDate",),
    advisories: str | Collection[str] = (),
    features: Collection[TdFeature] = (),
) -> None:
    """Judge what does not depend on the image: the patch level and the guest's attributes."""
    # Without a floor the host would pick the kindest edition that has not yet expired.
    recent = authentic.tcb_evaluation >= min_evaluation
    wanted, found = f"edition {min_evaluation} or later", f"edition {authentic.tcb_evaluation}"
    checks.require("TCB evaluation", "collateral_too_old", recent, expected=wanted, found=found)
    checks.among("TCB status", "tcb_not_accepted", allowed=statuses, found=authentic.tcb_status)
    checks.require(
        "advisories",
        "advisory_not_accepted",
        advisories == "any" or set(authentic.advisory_ids) <= set(advisories),
        expected=f"only {', '.join(advisories)}" if advisories else "none",
        found=", ".join(authentic.advisory_ids) or "none",
    )
    optional = sum(FEATURE_BITS[feature] for feature in set(features))
    checks.require(
        "TD attributes",
        "td_attributes_not_accepted",
        authentic.quote.td_attributes & ~optional == SEPT_VE_DISABLE,
        expected=f"{SEPT_VE_DISABLE:#x}" + "".join(f", maybe {feature}" for feature in features),
        found=f"{authentic.quote.td_attributes:#x}",
    )


def _weaknesses(authentic: AuthenticQuote) -> tuple[str, ...]:
    found = patch_weaknesses([authentic.tcb_status])
    if authentic.advisory_ids:
        advisories = ", ".join(authentic.advisory_ids)
        found.append(f"The evidence shows these security advisories open: {advisories}.")
    if authentic.tcb_evaluation < CURRENT_TCB_EVALUATION:
        found.append(
            f"The evidence was judged by Intel's TCB evaluation {authentic.tcb_evaluation}, "
            f"which {CURRENT_TCB_EVALUATION} has replaced."
        )
    found += [
        f"The evidence shows {feature} turned on in the guest."
        for feature, bit in FEATURE_BITS.items()
        if authentic.quote.td_attributes & bit
    ]
    return tuple(found)
