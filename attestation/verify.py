"""The one call that decides whether an enclave gets a secret.

Each platform's verifier first shows that evidence is authentic, and only then applies the policy.
"""

from dataclasses import dataclass
from datetime import UTC, datetime

from attestation.certificates import TEST_ROOTS
from attestation.checks import Check, Checklist, Platform
from attestation.evidence import Evidence, is_plan_digest
from attestation.platforms import PLATFORMS
from attestation.policy import Policy


@dataclass(frozen=True)
class Verified:
    """Evidence that passed every check."""

    checks: tuple[Check, ...]
    simulated: bool
    measurement: str
    platform: Platform


def verify(
    evidence: Evidence,
    policy: Policy,
    *,
    binding: bytes,
    launch: str,
    at: datetime,
    allow_simulated: bool,
) -> Verified:
    """Judge `evidence` offline, or raise `EvidenceRefused`.

    `binding` is the hash of the exchange and `launch` the plan digest in hex. Everything must be
    current at `at`: Intel's tokens last five minutes, Google's an hour and OCSP responses a day.
    """
    if at.tzinfo is None:
        raise ValueError("`at` needs a time zone")
    checks = Checklist(at.astimezone(UTC))
    if not is_plan_digest(launch):
        raise checks.refusal("launched plan", "launch_mismatch", "no plan digest to compare with")
    choose_roots(checks, policy, allow_simulated)
    if evidence.kind != policy.kind:
        detail = f"expected {policy.kind}, found {evidence.kind}"
        raise checks.refusal("evidence kind", "wrong_evidence_kind", detail)
    verifier = PLATFORMS[policy.kind].load("verifier")
    platform = verifier.verify(checks, evidence, policy, binding=binding, launch=launch)
    return Verified(checks.checks, policy.simulated, policy.measurement, platform)


def choose_roots(checks: Checklist, policy: Policy, allow_simulated: bool) -> None:
    """The plan and the caller choose the roots together. The evidence has no say."""
    if not policy.simulated:
        return
    if not allow_simulated:
        detail = "the plan is for a simulated enclave, which protects nothing"
        raise checks.refusal("trust roots", "simulated_evidence", detail)
    checks.note("trust roots", "SIMULATED: public test roots, under which anyone can sign")
    checks.roots = TEST_ROOTS


def confirm_issuer(evidence: Evidence, policy: Policy) -> None:
    """The checks that need the network, if the platform has any. They follow `verify`."""
    PLATFORMS[policy.kind].load("verifier").confirm_issuer(evidence, policy)
