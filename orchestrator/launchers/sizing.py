"""How large a VM a plan needs, and for how long."""

import math
from dataclasses import dataclass

from orchestrator.protocol import limits
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan

H100_ZONES = ("us-central1-a", "us-east5-a", "europe-west4-c")
# Each type's memory in GiB, smallest first.
_TDX_TYPES = {f"c3-standard-{cores}": 4 * cores for cores in (4, 8, 22, 44, 88, 176)}
_H100_TYPES = {"a3-highgpu-1g": 234}

# The OS's partitions, and the GPU image both packed and unpacked.
_SYSTEM_DISK_GIB = 30
# The file system's own records, and the tags that authenticate each block.
_DISK_OVERHEAD = 1.1
_MAX_DISK_GIB = 65_536
_SYSTEM_MEMORY_GIB = 3
_MEMORY_FOR_DISK = 0.01
# To boot, and for the first party to attest. The plan's own clock starts only then.
_START_SECONDS = 3600
_MAX_HOURS = 120 * 24


@dataclass(frozen=True)
class Size:
    machine_type: str
    disk_gib: int
    hours: int
    # The longest that the plan's deadlines can keep an enclave busy.
    hours_needed: int


def size_for(plan: Plan, machine_type: str | None, hours: int | None) -> Size:
    disk_gib, needed = _disk_gib(plan), _hours(plan)
    if disk_gib > _MAX_DISK_GIB:
        problem = f"the plan's budgets need a disk of {disk_gib:,} GiB, which no VM can have"
        raise BadInput("plan_too_large", problem, "Lower weights_mib or prompts_mib.")
    if (hours or needed) > _MAX_HOURS:
        problem = f"a VM's run time can be limited to at most {_MAX_HOURS:,} hours"
        raise BadInput("plan_too_large", problem, "Shorten the plan, or lower --max-hours.")
    return Size(_machine_type(plan, disk_gib, machine_type), disk_gib, hours or needed, needed)


def _disk_gib(plan: Plan) -> int:
    uploads = sum(plan.budgets.upload_bytes(each) for role in Role for each in plan.bundles(role))
    return _SYSTEM_DISK_GIB + math.ceil(uploads * _DISK_OVERHEAD / 2**30)


def _hours(plan: Plan) -> int:
    budgets = plan.budgets
    run = plan.ticks_ms[-1] / 1000 + limits.WIPE_SECONDS
    seconds = _START_SECONDS + budgets.setup_seconds + run + 2 * budgets.collect_seconds
    return math.ceil(seconds / 3600)


def _machine_type(plan: Plan, disk_gib: int, wanted: str | None) -> str:
    types = _H100_TYPES if plan.attestation.requires_gpu else _TDX_TYPES
    if wanted is not None and wanted not in types:
        problem = f"the machine type {wanted} cannot attest to what this plan asks for"
        raise BadInput("bad_machine_type", problem, f"Choose from {', '.join(types)}.")
    # Scratch is in memory, and the kernel stops it only at twice its budget.
    programs = map(plan.program, Role)
    programs_gib = sum(each.memory_mib + 2 * each.scratch_mib for each in programs) / 1024
    # The broker holds one frame as bytes, parsed, and encoded again.
    frames_gib = 3 * max(plan.budgets.request_mib, plan.budgets.response_mib) / 1024
    needed = math.ceil(programs_gib + frames_gib + disk_gib * _MEMORY_FOR_DISK + _SYSTEM_MEMORY_GIB)
    candidates = [wanted] if wanted else list(types)
    for name in candidates:
        if types[name] >= needed:
            return name
    problem = f"the plan's budgets need {needed:,} GiB of memory, and {name} has {types[name]}"
    other = ", or drop --machine-type" if wanted else ""
    advice = (
        f"Lower each program's memory_mib or scratch_mib, or request_mib and response_mib{other}."
    )
    raise BadInput("plan_too_large", problem, advice)
