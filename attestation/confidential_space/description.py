"""A Confidential Space policy in plain words, its relaxations, and advice on its refusals."""

from attestation.confidential_space.documents import OLDEST_SAFE_OS, ConfidentialSpacePolicy
from attestation.describe import CLOCK, HOSTILE, describe_versions, listed

ADVICE = {
    "bad_token_algorithm": HOSTILE,
    "token_key_missing": "Supply the issuer's key set of that time; a Google PKI token takes none.",
    "token_key_not_published": "Send no secret: the issuer does not vouch for the signing key.",
    "wrong_issuer": "Launch the VM with the token issuer that the plan names.",
    "wrong_audience": "Send no secret: the token was made for another service.",
    "token_expired": CLOCK,
    "not_confidential_space": "Launch the VM from a production Confidential Space image.",
    "wrong_hardware": "Launch the VM on a machine type with Intel TDX.",
    "os_not_accepted": "Launch the VM from the current stable Confidential Space image.",
    "command_overridden": "Launch the VM without tee-cmd.",
    "environment_overridden": "Launch the VM with no tee-env- setting but the plan digest.",
    "restart_allowed": "Launch the VM with tee-restart-policy=Never.",
    "monitoring_enabled": "Launch the VM without memory monitoring.",
}


def describe(policy: ConfidentialSpacePolicy) -> list[str]:
    issuer = "Intel" if policy.issuer == "intel" else "Google"
    lines = [
        f"A production Confidential Space VM on Intel TDX, running {policy.image_digest}.",
        f"Both parties trust {issuer}, which inspects the machine and issues the token.",
        f"Projects: {listed(policy.projects)}. Zones: {listed(policy.zones)}.",
        f"Confidential Space image {policy.min_os_version} or later.",
    ]
    if policy.gpu == "none":
        return [*lines, "No GPU."]
    return [*lines, "1 x NVIDIA H100 in confidential mode.", describe_versions(policy.gpu)]


def relaxations(policy: ConfidentialSpacePolicy) -> list[str]:
    found = []
    if policy.min_os_version < OLDEST_SAFE_OS:
        found.append(
            f"The plan accepts Confidential Space images from {policy.min_os_version}, and those "
            f"before {OLDEST_SAFE_OS} trust certificate authorities that were compromised."
        )
    if policy.simulated:
        return found
    if policy.projects == "any":
        found.append(
            "The plan accepts any Google Cloud project, so a party could host the enclave and "
            "watch its console and counters."
        )
    if policy.issuer == "google-oidc":
        found.append(
            "The plan accepts a token whose key has no root, so a later reader has only the "
            "parties' word for that key."
        )
    return found
