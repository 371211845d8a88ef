"""Judges all of a guest's GPU evidence: first that it is authentic, then that it is acceptable.

The devices must make up what the plan names: one GPU alone, or one whole board.
"""

from collections.abc import Sequence

from attestation.checks import Checklist, check_versions
from attestation.evidence import EvidenceRefused
from attestation.tdx.documents import DeviceEvidence, GpuEvidence, GpuMode, GpuPolicy
from attestation.tdx.gpu.device import ENABLED, H100, NVSWITCH, Device, Opaque, authenticate_device
from attestation.tdx.gpu.revocation import Link, check_revocation, links_of
from attestation.tdx.gpu.rim import Rim, authenticate_rim, check_firmware

BOARD_GPUS, BOARD_SWITCHES = 8, 4
_ID_SIZE = 8
_SINGLE_MODE, _PROTECTED_PCIE_MODE = b"\0\0", b"\2\0"


def verify_gpus(checks: Checklist, evidence: GpuEvidence, policy: GpuPolicy, nonce: bytes) -> None:
    def authenticate(kind: str, devices: Sequence[DeviceEvidence]) -> list[Device]:
        numbered = enumerate(devices)
        return [authenticate_device(checks, f"{kind} {n}", each, nonce) for n, each in numbered]

    check_setup(checks, len(evidence.gpus), evidence.mode, policy)
    wanted_switches = 0 if policy.count == 1 else BOARD_SWITCHES
    _check_count(checks, "NVSwitches", expected=wanted_switches, found=len(evidence.switches))
    gpus, switches = authenticate("GPU", evidence.gpus), authenticate("switch", evidence.switches)
    rims = authenticate_rims(checks, evidence.rims)
    check_revocation(checks, revocable_links([*gpus, *switches], rims), evidence.ocsp)
    for gpu in gpus:
        appraise_gpu(checks, gpu, rims, policy)
    for switch in switches:
        _appraise_device(checks, switch, NVSWITCH, rims)
    with checks.step("GPU topology") as passed:
        passed(verify_alone(gpus[0]) if policy.count == 1 else verify_board(gpus, switches))


def _check_count(checks: Checklist, name: str, *, expected: int, found: int) -> None:
    reason = "gpu_missing" if found < expected else "gpu_unexpected"
    checks.equal(name, reason, expected=str(expected), found=str(found))


def check_setup(checks: Checklist, count: int, mode: GpuMode, policy: GpuPolicy) -> None:
    """What the driver says. A report has no field for it, and can match its RIMs with devtools."""
    _check_count(checks, "GPUs", expected=policy.count, found=count)
    protection = "single-gpu" if policy.count == 1 else "protected-pcie"
    for name, reason, expected, found in (
        ("GPU devtools", "gpu_devtools", "off", "on" if mode.devtools else "off"),
        ("GPU protection", "gpu_not_confidential", protection, mode.protection),
        ("GPU production mode", "gpu_not_confidential", "on", "on" if mode.production else "off"),
    ):
        checks.equal(name, reason, expected=expected, found=found)


def authenticate_rims(checks: Checklist, files: Sequence[bytes]) -> list[Rim]:
    rims = []
    for number, xml in enumerate(files, start=1):
        with checks.step(f"RIM {number}") as passed:
            rims.append(authenticate_rim(xml, root=checks.roots.nvidia_rim, at=checks.at))
            passed(f"{rims[-1].product} {rims[-1].version}, signed under the pinned root")
    return rims


def revocable_links(devices: Sequence[Device], rims: Sequence[Rim]) -> list[Link]:
    return links_of([device.revocable_chain for device in devices] + [rim.chain for rim in rims])


def appraise_gpu(checks: Checklist, gpu: Device, rims: Sequence[Rim], policy: GpuPolicy) -> None:
    _appraise_device(checks, gpu, H100, rims)
    check_versions(checks, gpu.label, policy, driver=gpu.driver_version, vbios=gpu.vbios_version)
    name = f"{gpu.label} serial"
    checks.among(name, "machine_not_allowed", allowed=policy.serials, found=gpu.serial)


def _appraise_device(checks: Checklist, device: Device, model: str, rims: Sequence[Rim]) -> None:
    # Switches and later GPUs chain to the same root.
    checks.equal(f"{device.label} model", "gpu_model_mismatch", expected=model, found=device.model)
    check_firmware(checks, device, rims)


def is_alone(gpu: Device) -> bool:
    opaque = gpu.report.opaque
    in_single_mode = opaque.get(Opaque.MODE, _SINGLE_MODE) == _SINGLE_MODE
    return in_single_mode and opaque.get(Opaque.PROTECTED_PCIE) != ENABLED


def verify_alone(gpu: Device) -> str:
    if not is_alone(gpu):
        raise _refusal(f"{gpu.label} is in a multi-GPU mode, with links to unverified devices")
    return "one GPU, in single-GPU mode"


def verify_board(gpus: Sequence[Device], switches: Sequence[Device]) -> str:
    """Links inside a board are not encrypted, so each must end at a device that was verified."""
    gpu_ids, switch_ids = _own_ids(gpus, BOARD_GPUS), _own_ids(switches, BOARD_SWITCHES)
    for gpu in gpus:
        opaque = gpu.report.opaque
        in_board_mode = opaque.get(Opaque.MODE, _PROTECTED_PCIE_MODE) == _PROTECTED_PCIE_MODE
        if not in_board_mode or opaque.get(Opaque.PROTECTED_PCIE) != ENABLED:
            raise _refusal(f"{gpu.label} is not in protected PCIe mode")
        peers = {peer[::-1] for peer in _split(gpu.report.field(Opaque.SWITCH_IDS)) if any(peer)}
        _require_peers(gpu, expected=switch_ids, found=peers)
    for switch in switches:
        listed = _split(switch.report.field(Opaque.GPU_IDS))[:BOARD_GPUS]
        _require_peers(switch, expected=gpu_ids, found=set(listed))
    return f"{BOARD_GPUS} GPUs and {BOARD_SWITCHES} switches, linked to one another alone"


def _own_ids(devices: Sequence[Device], count: int) -> set[bytes]:
    ids = {bytes.fromhex(device.serial)[1:] for device in devices}
    if len(ids) != count or len(devices) != count:
        raise _refusal(f"expected {count} different devices, found {len(ids)}")
    return ids


def _require_peers(device: Device, *, expected: set[bytes], found: set[bytes]) -> None:
    if found != expected:
        wanted, seen = (", ".join(sorted(map(bytes.hex, ids))) for ids in (expected, found))
        raise _refusal(f"{device.label}: expected links to {wanted}, found {seen or 'none'}")


def _split(ids: bytes) -> list[bytes]:
    return [ids[start : start + _ID_SIZE] for start in range(0, len(ids), _ID_SIZE)]


def _refusal(problem: str) -> EvidenceRefused:
    return EvidenceRefused("gpu_topology", problem)
