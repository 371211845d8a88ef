"""A TDX policy in plain words, and the ways in which it can be relaxed."""

from attestation.describe import describe_versions, listed
from attestation.tdx.documents import (
    CURRENT_TCB_EVALUATION,
    ZERO_REGISTER,
    GpuPolicy,
    TdFeature,
    TdxPolicy,
)

_OWNER_REGISTERS = ("mrconfigid", "mrowner", "mrownerconfig")
_FEATURES: dict[TdFeature, str] = {
    "pks": "supervisor protection keys",
    "key-locker": "Intel Key Locker",
    "perfmon": "the processor's performance counters",
}


def describe(policy: TdxPolicy) -> list[str]:
    return [
        f"An Intel TDX guest, not in debug mode, whose image measures {policy.measurement}.",
        f"Patch level judged by Intel's TCB evaluation {policy.min_tcb_evaluation} or later.",
        f"Machines (by PPID): {listed(policy.machines)}. CPU features (XFAM): {policy.xfam}.",
        *(
            f"{name.upper()} is {value}."
            for name in _OWNER_REGISTERS
            if (value := getattr(policy, name)) not in (ZERO_REGISTER, "any")
        ),
        *(["No GPU."] if policy.gpu == "none" else _gpus(policy.gpu)),
    ]


def _gpus(gpu: GpuPolicy) -> list[str]:
    return [
        f"{gpu.count} x NVIDIA H100 in confidential mode, with devtools off.",
        describe_versions(gpu),
        f"GPU serial numbers: {listed(gpu.serials)}.",
    ]


def relaxations(policy: TdxPolicy) -> list[str]:
    found = []
    if policy.advisories == "any":
        found.append("The plan accepts a machine with any of Intel's security advisories open.")
    elif policy.advisories:
        found.append(
            "The plan accepts a machine with these security advisories open: "
            f"{listed(policy.advisories)}."
        )
    if policy.min_tcb_evaluation < CURRENT_TCB_EVALUATION:
        found.append(
            f"The plan accepts Intel's old TCB evaluation {policy.min_tcb_evaluation}, under which "
            f"a machine can pass as up to date without the fixes that {CURRENT_TCB_EVALUATION} "
            "requires."
        )
    found += [
        f"The plan lets the host turn on {feature} ({_FEATURES[feature]}) in the guest."
        for feature in dict.fromkeys(policy.td_features)
    ]
    found += [
        f"The plan accepts any {name.upper()}, a register that the host sets at launch."
        for name in (*_OWNER_REGISTERS, "xfam")
        if getattr(policy, name) == "any"
    ]
    if policy.simulated:
        return found
    if policy.machines == "any":
        found.append("The plan accepts any machine, even one that a party can open and probe.")
    if policy.gpu != "none" and policy.gpu.count > 1:
        found.append("The plan accepts a board whose traffic between GPUs is not encrypted.")
    return found
