"""What the simulator can play, and how it can misbehave. Each platform's `catalog` adds its own."""

from typing import NamedTuple

from attestation.platforms import PLATFORMS
from attestation.policy import Policy

# TDX is first, because the demo shows a fault on the first kind that has it.
_CATALOGS = {name: PLATFORMS[name].load("catalog") for name in ("tdx", *PLATFORMS)}
PLATFORM_OF: dict[str, str] = {kind: name for name in _CATALOGS for kind in _CATALOGS[name].KINDS}
KINDS = tuple(PLATFORM_OF)
_GPU = tuple(kind for kind in KINDS if kind.endswith("h100"))


class Fault(NamedTuple):
    """A misbehaviour, the kinds that can show it, and the name under which a party refuses it."""

    description: str
    kinds: tuple[str, ...]
    reason: str


FAULTS = {
    "debug": Fault("the host can read the VM's memory", KINDS, "debug_mode"),
    "old-tcb": Fault("the machine lacks security updates", KINDS, "tcb_not_accepted"),
    "wrong-image": Fault("other code runs in the enclave", KINDS, "measurement_mismatch"),
    "wrong-plan": Fault("the enclave was launched for another plan", KINDS, "launch_mismatch"),
    "replay": Fault("evidence from an earlier exchange is sent again", KINDS, "binding_mismatch"),
    "relay": Fault("an impostor passes on a genuine enclave's evidence", KINDS, "binding_mismatch"),
    "gpu-missing": Fault("the evidence covers no GPU", _GPU, "gpu_missing"),
    "gpu-unprotected": Fault("the GPU's confidential mode is off", _GPU, "gpu_not_confidential"),
    "devtools": Fault("the host can inspect the GPU", _GPU, "gpu_devtools"),
    **{name: Fault(*row) for each in _CATALOGS.values() for name, row in each.FAULTS.items()},
}


def kind_of(policy: Policy) -> str:
    """The entry of `KINDS` that a policy asks for."""
    catalog = _CATALOGS[policy.kind]
    return next(kind for kind in KINDS if catalog.KINDS.get(kind) == catalog.entry_for(policy))
