"""The kinds of Confidential Space that the simulator plays, and the faults that only they show."""

from attestation.confidential_space.documents import ConfidentialSpacePolicy, Issuer

# With the issuer, and whether there is a GPU.
KINDS: dict[str, tuple[Issuer, bool]] = {
    "confidential-space": ("google-pki", False),
    "confidential-space-h100": ("google-pki", True),
    "confidential-space-oidc": ("google-oidc", False),
    "confidential-space-oidc-h100": ("google-oidc", True),
    "confidential-space-intel": ("intel", False),
    "confidential-space-intel-h100": ("intel", True),
}
_ALL = tuple(KINDS)
FAULTS = {
    "command-override": ("the host replaced the command", _ALL, "command_overridden"),
    "env-override": ("the host set a variable of its own", _ALL, "environment_overridden"),
    "old-os": ("the VM booted an outdated OS image", _ALL, "os_not_accepted"),
    "revoked-os": ("the VM booted a revoked OS image", _ALL, "not_confidential_space"),
}


def entry_for(policy: ConfidentialSpacePolicy) -> tuple[Issuer, bool]:
    return policy.issuer, policy.requires_gpu
