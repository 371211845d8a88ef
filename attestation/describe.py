"""A policy in plain words, with every relaxation."""

from attestation.platforms import PLATFORMS
from attestation.policy import GpuVersions, Policy

_SIMULATED = "SIMULATED: evidence is signed with public test keys and proves nothing."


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
