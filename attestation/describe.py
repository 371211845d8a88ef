"""A policy in plain words, with every relaxation."""

from attestation.policy import (
    OLDEST_SAFE_OS,
    ZERO_REGISTER,
    ConfidentialSpacePolicy,
    GpuPolicy,
    GpuVersions,
    Policy,
    TdxPolicy,
)


def describe_policy(policy: Policy) -> list[str]:
    return _tdx(policy) if policy.kind == "tdx" else _confidential_space(policy)


def _tdx(policy: TdxPolicy) -> list[str]:
    lines = [
        f"An Intel TDX guest, not in debug mode, whose image measures {policy.measurement}.",
        f"Patch level judged by Intel's TCB evaluation {policy.min_tcb_evaluation} or later.",
        f"Machines (by PPID): {_listed(policy.machines)}. CPU features (XFAM): {policy.xfam}.",
        *(["No GPU."] if policy.gpu == "none" else _gpus(policy.gpu)),
        *_any_platform(policy),
    ]
    if policy.advisories:
        lines.append(f"Relaxed: accepts open Intel advisories: {_listed(policy.advisories)}.")
    if policy.td_features:
        lines.append(f"Relaxed: the guest may have {_listed(policy.td_features)} turned on.")
    for name in ("mrconfigid", "mrowner", "mrownerconfig"):
        if (value := getattr(policy, name)) != ZERO_REGISTER:
            lines.append(f"Relaxed: {name.upper()} is {value} instead of zero.")
    return lines


def _confidential_space(policy: ConfidentialSpacePolicy) -> list[str]:
    issuer = "Intel" if policy.issuer == "intel" else "Google"
    lines = [
        f"A production Confidential Space VM on Intel TDX, running {policy.image_digest}.",
        f"Both parties trust {issuer}, which inspects the machine and issues the token.",
        f"Projects: {_listed(policy.projects)}. Zones: {_listed(policy.zones)}.",
        f"Confidential Space image {policy.min_os_version} or later.",
    ]
    if policy.gpu == "none":
        lines.append("No GPU.")
    else:
        lines += ["1 x NVIDIA H100 in confidential mode.", _versions(policy.gpu)]
    lines += _any_platform(policy)
    if policy.min_os_version < OLDEST_SAFE_OS:
        lines.append(f"Relaxed: accepts images before {OLDEST_SAFE_OS}, which are unsafe.")
    if policy.issuer == "google-oidc":
        lines.append("Relaxed: a later reader has only the parties' word for the token's key.")
    return lines


def _any_platform(policy: Policy) -> list[str]:
    lines = []
    if policy.simulated:
        lines.append("SIMULATED: evidence is signed with public test keys and proves nothing.")
    if weaker := [status for status in policy.tcb_statuses if status != "UpToDate"]:
        lines.append(f"Relaxed: accepts a machine whose patch level is {' or '.join(weaker)}.")
    return lines


def _gpus(gpu: GpuPolicy) -> list[str]:
    lines = [
        f"{gpu.count} x NVIDIA H100 in confidential mode, with devtools off.",
        _versions(gpu),
        f"GPU serial numbers: {_listed(gpu.serials)}.",
    ]
    if gpu.count > 1:
        lines.append("Relaxed: traffic between the GPUs of the board is not encrypted.")
    return lines


def _versions(gpu: GpuVersions) -> str:
    return f"GPU driver: {_listed(gpu.driver_versions)}; VBIOS: {_listed(gpu.vbios_versions)}."


def _listed(values: str | tuple[str, ...]) -> str:
    return values if isinstance(values, str) else ", ".join(values)
