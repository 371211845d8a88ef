"""Attestation in plain words: a policy, its relaxations, and what to try after each refusal."""

from attestation.platforms import PLATFORMS
from attestation.policy import GpuVersions, Policy

_SIMULATED = "SIMULATED: evidence is signed with public test keys and proves nothing."

DAMAGED = "Send no secret. If you copied this evidence by hand, copy it again, unchanged."
HOSTILE = "Send no secret to this enclave; ask its host for a new launch."
OUTDATED = "Ask the host for an updated machine, or agree on a plan that accepts this one."
CLOCK = "Check this machine's clock. Judge recorded evidence at the time it was made."

_ADVICE = {
    # Any kind of evidence
    "simulated_evidence": "Pass --allow-simulated if this is a test that holds no real secret.",
    "wrong_evidence_kind": "Launch the enclave on the platform that the plan names.",
    "malformed_evidence": DAMAGED,
    "untrusted_root": "Send no secret: the vendor did not sign this evidence.",
    "bad_certificate_chain": DAMAGED,
    "certificate_expired": CLOCK,
    "certificate_revoked": "Send no secret; ask the host for another machine.",
    "bad_signature": DAMAGED,
    "binding_mismatch": "Send no secret: the evidence was made for another exchange.",
    "launch_mismatch": "Compare plan digests with the host, then launch again.",
    "measurement_mismatch": "Launch the image that the plan names, or agree on a new plan.",
    "debug_mode": "Send no secret: the host can read this machine. Launch it without debugging.",
    "tcb_not_accepted": OUTDATED,
    "machine_not_allowed": "Ask the host to launch on a machine that the plan names.",
    # GPU
    "gpu_missing": "Launch on a machine with the GPUs that the plan names.",
    "gpu_unexpected": "Launch on a machine with the GPUs that the plan names.",
    "gpu_model_mismatch": "Launch on a machine with the GPUs that the plan names.",
    "gpu_not_confidential": "Ask the host to turn on the GPU's confidential computing mode.",
    "gpu_devtools": "Send no secret: the host can inspect this GPU. Ask for devtools mode off.",
    "gpu_version_not_accepted": OUTDATED,
    # Collecting and fetching
    "no_hardware": "Run this in a TDX guest or in Confidential Space, or use the simulator.",
    "collection_failed": "Ask the host to check the machine's attestation set-up.",
    "service_unavailable": "Check that the service can be reached from here, then try again.",
}


def all_advice() -> dict[str, str]:
    """By the name of a refusal: those of any platform, and those that each `description` adds."""
    tables = [_ADVICE, *(folder.load("description").ADVICE for folder in PLATFORMS.values())]
    return {reason: advice for table in tables for reason, advice in table.items()}


def describe_policy(policy: Policy) -> list[str]:
    return [
        *(PLATFORMS[policy.kind].load("description").describe(policy)),
        *([_SIMULATED] if policy.simulated else []),
        *(f"Relaxed: {each}" for each in relaxations(policy)),
    ]


def relaxations(policy: Policy) -> list[str]:
    """One sentence for each way in which the policy accepts less than a strict one.

    Being simulated is not among them: that has a consent of its own. A simulator has no custodian,
    issuer or wires to distrust, so those count only in a real policy.
    """
    found = []
    if weaker := [status for status in policy.tcb_statuses if status != "UpToDate"]:
        found.append(
            f"The plan accepts a machine whose patch level is {' or '.join(weaker)}, "
            "which may be open to known attacks."
        )
    return [*found, *PLATFORMS[policy.kind].load("description").relaxations(policy)]


def describe_versions(gpu: GpuVersions) -> str:
    return f"GPU driver: {listed(gpu.driver_versions)}; VBIOS: {listed(gpu.vbios_versions)}."


def listed(values: str | tuple[str, ...]) -> str:
    return values if isinstance(values, str) else ", ".join(values)
