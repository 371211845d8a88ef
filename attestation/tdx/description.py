"""A TDX policy in plain words, its relaxations, and advice on its refusals."""

from attestation.describe import CLOCK, DAMAGED, HOSTILE, OUTDATED, describe_versions, listed
from attestation.tdx.documents import CURRENT_TCB_EVALUATION, ZERO_REGISTER, TdFeature, TdxPolicy

_OWNER_REGISTERS = ("mrconfigid", "mrowner", "mrownerconfig")
_FEATURES: dict[TdFeature, str] = {
    "pks": "supervisor protection keys",
    "key-locker": "Intel Key Locker",
    "perfmon": "the processor's performance counters",
}
ADVICE = {
    "bad_collateral": "Fetch the collateral for this quote's platform again.",
    "collateral_expired": CLOCK,
    "collateral_too_old": "Fetch current collateral, or agree on a lower min_tcb_evaluation.",
    "bad_quoting_enclave": HOSTILE,
    "bad_tdx_module": HOSTILE,
    "no_matching_tcb_level": "Ask the host to update the machine's firmware and microcode.",
    "tcb_revoked": "Ask the host to update the machine's firmware and microcode.",
    "advisory_not_accepted": OUTDATED,
    "sept_ve_disable_clear": "Ask the host to launch the VM with SEPT_VE_DISABLE set.",
    "td_attributes_not_accepted": "Ask the host to launch the VM without that feature.",
    "configuration_mismatch": "Launch the VM as the plan describes it, or agree on a new plan.",
    "event_log_mismatch": "Use the event log from the same boot as the quote.",
    "quote_refused": DAMAGED,
    "gpu_nonce_mismatch": "Send no secret: the GPU report was made for another nonce.",
    "gpu_fwid_mismatch": HOSTILE,
    "gpu_firmware_mismatch": "Fetch the RIMs again, as NVIDIA reissues them; else send no secret.",
    "gpu_topology": "Ask the host to give the VM one whole board in protected PCIe mode.",
    "rim_missing": "Supply NVIDIA's RIM for that exact version.",
    "bad_rim": "Fetch the RIM from NVIDIA again and leave its bytes unchanged.",
    "ocsp_missing": "Supply an OCSP response for that certificate.",
    "bad_ocsp": "Fetch the OCSP response from NVIDIA again.",
    "ocsp_expired": CLOCK,
}


def describe(policy: TdxPolicy) -> list[str]:
    lines = [
        f"An Intel TDX guest, not in debug mode, whose image measures {policy.measurement}.",
        f"Patch level judged by Intel's TCB evaluation {policy.min_tcb_evaluation} or later.",
        f"Machines (by PPID): {listed(policy.machines)}. CPU features (XFAM): {policy.xfam}.",
        *(
            f"{name.upper()} is {value}."
            for name in _OWNER_REGISTERS
            if (value := getattr(policy, name)) not in (ZERO_REGISTER, "any")
        ),
    ]
    if policy.gpu == "none":
        return [*lines, "No GPU."]
    gpus = f"{policy.gpu.count} x NVIDIA H100 in confidential mode, with devtools off."
    serials = f"GPU serial numbers: {listed(policy.gpu.serials)}."
    return [*lines, gpus, describe_versions(policy.gpu), serials]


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
