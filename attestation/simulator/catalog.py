"""The platforms that the simulator can play, and the ways in which it can misbehave."""

from dataclasses import dataclass

from attestation.confidential_space.documents import ConfidentialSpacePolicy, Issuer
from attestation.policy import Policy
from attestation.tdx.documents import TdxPolicy

GPU_SUFFIXES = {0: "", 1: "-h100", 8: "-8xh100"}
ISSUER_PREFIXES: dict[Issuer, str] = {
    "google-pki": "confidential-space",
    "google-oidc": "confidential-space-oidc",
    "intel": "confidential-space-intel",
}
TDX_KINDS = {f"tdx{suffix}": count for count, suffix in GPU_SUFFIXES.items()}
TOKEN_KINDS = {
    prefix + GPU_SUFFIXES[count]: (issuer, count)
    for issuer, prefix in ISSUER_PREFIXES.items()
    for count in (0, 1)
}
PLATFORM_OF = dict.fromkeys(TDX_KINDS, "tdx") | dict.fromkeys(TOKEN_KINDS, "confidential-space")
KINDS = tuple(PLATFORM_OF)

_TDX, _TOKEN = tuple(TDX_KINDS), tuple(TOKEN_KINDS)
_GPU = tuple(kind for kind in KINDS if kind.endswith("h100"))
_TDX_GPU = ("tdx-h100", "tdx-8xh100")


@dataclass(frozen=True)
class Fault:
    """A misbehaviour, the kinds that can show it, and the name under which a party refuses it."""

    description: str
    kinds: tuple[str, ...]
    reason: str


FAULTS = {
    "debug": Fault("the host can read the VM's memory", KINDS, "debug_mode"),
    "old-tcb": Fault("the machine lacks security updates", KINDS, "tcb_not_accepted"),
    "revoked": Fault("the machine's certificate is revoked", _TDX, "certificate_revoked"),
    "wrong-image": Fault("other code runs in the enclave", KINDS, "measurement_mismatch"),
    "wrong-plan": Fault("the enclave was launched for another plan", KINDS, "launch_mismatch"),
    "replay": Fault("evidence from an earlier exchange is sent again", KINDS, "binding_mismatch"),
    "relay": Fault("an impostor passes on a genuine enclave's evidence", KINDS, "binding_mismatch"),
    "gpu-missing": Fault("the evidence covers no GPU", _GPU, "gpu_missing"),
    "gpu-unprotected": Fault("the GPU's confidential mode is off", _GPU, "gpu_not_confidential"),
    "devtools": Fault("the host can inspect the GPU", _GPU, "gpu_devtools"),
    "wrong-firmware": Fault("a GPU runs altered firmware", _TDX_GPU, "gpu_firmware_mismatch"),
    "gpu-revoked": Fault("a GPU's certificate is revoked", _TDX_GPU, "certificate_revoked"),
    "gpu-replay": Fault("old GPU reports come with a new quote", _TDX_GPU, "gpu_nonce_mismatch"),
    "foreign-gpu": Fault("one GPU is from another board", ("tdx-8xh100",), "gpu_topology"),
    "command-override": Fault("the host replaced the command", _TOKEN, "command_overridden"),
    "env-override": Fault("the host set a variable of its own", _TOKEN, "environment_overridden"),
    "old-os": Fault("the VM booted an outdated OS image", _TOKEN, "os_not_accepted"),
    "revoked-os": Fault("the VM booted a revoked OS image", _TOKEN, "not_confidential_space"),
}


def kind_of(policy: Policy) -> str:
    """The entry of `KINDS` that a policy asks for."""
    if isinstance(policy, TdxPolicy):
        return "tdx" + GPU_SUFFIXES[0 if policy.gpu == "none" else policy.gpu.count]
    assert isinstance(policy, ConfidentialSpacePolicy)
    return ISSUER_PREFIXES[policy.issuer] + GPU_SUFFIXES[int(policy.requires_gpu)]
