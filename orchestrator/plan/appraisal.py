"""Do an exchange and a manifest fit the plan? Parties and readers ask, and the enclave does not."""

from collections.abc import Iterable
from datetime import UTC, datetime

from attestation.describe import all_advice
from attestation.evidence import EvidenceRefused
from attestation.verify import Verified, confirm_issuer, verify
from orchestrator.protocol.errors import Refused
from orchestrator.protocol.exchange import Confinement, Exchange
from orchestrator.protocol.manifest import Manifest
from orchestrator.protocol.plan import Plan


def verify_exchange(
    exchange: Exchange, plan: Plan, clock: int, allow_simulated: bool, *, online: bool = False
) -> Verified:
    """Judge it as of `clock`. A party that is about to send a secret must do so `online`."""
    if exchange.transcript.plan_digest != plan.digest:
        raise Refused("wrong_plan", "the exchange is for another plan")
    try:
        verified = verify(
            exchange.evidence,
            plan.attestation,
            binding=exchange.transcript.digest,
            launch=plan.digest,
            at=datetime.fromtimestamp(clock, UTC),
            allow_simulated=allow_simulated,
        )
        if online:
            confirm_issuer(exchange.evidence, plan.attestation)
    except EvidenceRefused as refusal:
        raise with_advice(refusal) from None
    reported = exchange.transcript.confinement
    if {slot.program.sandbox for slot in plan.slots} != {each.profile for each in reported}:
        raise Refused("wrong_sandbox", "the enclave did not test the plan's sandbox profiles")
    if not verified.simulated and not sandbox_held(reported):
        raise Refused("sandbox_failed", "the enclave's sandbox failed its self-test")
    return verified


def with_advice(refusal: EvidenceRefused | Refused) -> Refused:
    """Add what to try next to a refusal of evidence. Any other refusal stays as it is."""
    if isinstance(refusal, Refused) and refusal.advice:
        return refusal
    advice = all_advice().get(refusal.reason, "")
    return Refused(refusal.reason, refusal.message.rstrip("."), advice)


def require_manifest_for(manifest: Manifest, plan: Plan, instance_key: str) -> None:
    if (manifest.plan_digest, manifest.instance_key) != (plan.digest, instance_key):
        raise Refused("wrong_manifest", "the manifest is for another plan or instance")
    if set(manifest.commitments) != {bundle for slot in plan.slots for bundle in slot.bundles}:
        raise Refused("wrong_manifest", "the manifest does not list what the plan calls for")
    redacted = {slot.code for slot in plan.slots if slot.program.shown == "redacted"}
    if set(manifest.redactions) != redacted:
        raise Refused("wrong_manifest", "the manifest's redactions are not those of the plan")


def sandbox_held(profiles: Iterable[Confinement]) -> bool:
    return not any(each.escapes for each in profiles)
