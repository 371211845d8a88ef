"""From a plan and the host's choices to the exact commands that create a VM. No I/O.

That settles where the VM runs, how large it is, for how long, and how Google lends it.
"""

import ipaddress
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pydantic import ValidationError

from attestation.confidential_space.documents import ConfidentialSpacePolicy, Issuer
from attestation.evidence import LAUNCH_VARIABLE
from attestation.policy import GpuVersions
from orchestrator.protocol import limits
from orchestrator.protocol.encoding import describe_invalid
from orchestrator.protocol.errors import BadInput
from orchestrator.protocol.plan import Plan

PORT = 8443

_NAME = r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?"
# Strict, since gcloud splits some values at commas, and on Windows a shell reads them too.
_FORMS = {
    "project": (rf"([a-z][a-z0-9.-]*:)?{_NAME}", "a project's id, such as example-evals"),
    "zone": (r"[a-z]+-[a-z]+[0-9]+-[a-z]", "a zone, such as us-central1-a"),
    "repository": (
        r"[a-z0-9][a-z0-9.-]*(:[0-9]+)?(/[a-z0-9][a-z0-9._-]*)+",
        "where the image was pushed, as HOST/PROJECT/REPOSITORY/NAME, with no tag or digest",
    ),
    "service-account": (
        r"[a-z0-9][a-z0-9._-]*@[a-z0-9.-]+\.gserviceaccount\.com",
        "the address of the service account that the VM runs as",
    ),
    "network": (_NAME, "a network's name"),
    "subnet": (_NAME, "a subnet's name"),
    "intel-region": ("US|EU", "US or EU, as for your Intel Trust Authority account"),
}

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

FLEX_START_MAX_HOURS = 7 * 24
MAX_QUEUE_MINUTES = 120


@dataclass(frozen=True)
class Size:
    machine_type: str
    disk_gib: int
    hours: int
    # The longest that the plan's deadlines can keep an enclave busy.
    hours_needed: int


class Provisioning(StrEnum):
    """The ways in which Google lends a VM, safest first."""

    ON_DEMAND = "on-demand"
    FLEX_START = "flex-start"
    SPOT = "spot"

    def flags(self, queue_minutes: int) -> list[str]:
        if self is not Provisioning.FLEX_START:
            return [f"--provisioning-model={'SPOT' if self is Provisioning.SPOT else 'STANDARD'}"]
        return [
            "--provisioning-model=FLEX_START",
            f"--request-valid-for-duration={queue_minutes}m",
            "--reservation-affinity=none",
            # Otherwise gcloud itself would wait in the queue, where Ctrl-C could not undo it.
            "--async",
        ]


@dataclass(frozen=True)
class Choices:
    project: str | None = None
    zone: str | None = None
    repository: str | None = None
    service_account: str | None = None
    allow_from: Sequence[str] = ()
    network: str | None = None
    subnet: str | None = None
    machine_type: str | None = None
    max_hours: int | None = None
    provisioning: str | None = None
    queue_minutes: int | None = None
    intel_api_key_file: Path | None = None
    intel_region: str | None = None


@dataclass(frozen=True)
class Place:
    """The VM, its disk, its network tag and its firewall rule all have this one name."""

    project: str
    zone: str
    name: str
    # Every launch of a plan uses that name. This description tells one from another.
    description: str

    def command(self, kind: str, verb: str, *flags: str) -> list[str]:
        zone = [] if kind == "firewall-rules" else [f"--zone={self.zone}"]
        return ["compute", kind, verb, self.name, f"--project={self.project}", *zone, *flags]


def production_policy(
    image: str, issuer: Issuer, gpu: bool, projects: Sequence[str], zones: Sequence[str]
) -> ConfidentialSpacePolicy:
    """The strict policy that `plan init --image` writes. `image` may be a pinned reference."""
    digest = image.strip().rpartition("@")[2].lower()
    if not re.fullmatch("sha256:[0-9a-f]{64}", digest):
        problem = f"{image.strip() or 'an empty value'} is not an image's digest"
        advice = "Give what `make image` printed: sha256: and 64 hex digits. A tag pins nothing."
        raise BadInput("bad_digest", problem, advice)
    try:
        return ConfidentialSpacePolicy(
            kind="confidential-space",
            simulated=False,
            issuer=issuer,
            image_digest=digest,
            projects=tuple(valid_option("project", each) for each in projects) or "any",
            zones=tuple(valid_option("zone", each) for each in zones) or "any",
            gpu=GpuVersions(driver_versions="any", vbios_versions="any") if gpu else "none",
        )
    except ValidationError as error:
        advice = "Give each --project and --zone as Google spells it."
        raise BadInput("bad_option", describe_invalid(error), advice) from None


class Deployment:
    """Refuses, as it is made, any choice that Google or a party would refuse later."""

    def __init__(self, plan: Plan, choices: Choices, intel_key_copy: Path, launch_id: str) -> None:
        policy = plan.attestation
        if not isinstance(policy, ConfidentialSpacePolicy) or policy.simulated:
            problem = "this plan does not ask for a real Confidential Space VM"
            raise BadInput("wrong_platform", problem, "Write one with `plan init --image DIGEST`.")
        self.plan, self.choices = plan, choices
        self.place = place = Place(
            _allowed("project", choices.project, policy.projects),
            _allowed("zone", choices.zone, policy.zones),
            f"blindeval-{plan.digest[:20]}",
            f"blindeval-launch-{launch_id}",
        )
        self.size = size = _size(plan, choices)
        self.provisioning = _provisioning(choices, size, policy.requires_gpu)
        self.queue_minutes = choices.queue_minutes or MAX_QUEUE_MINUTES
        network = f"--network={valid_option('network', choices.network or 'default')}"
        self.create_rule = [
            *place.command("firewall-rules", "create"),
            f"--description={place.description}",
            network,
            "--direction=INGRESS",
            f"--allow=tcp:{PORT}",
            f"--source-ranges={','.join(_source_ranges(choices.allow_from))}",
            f"--target-tags={place.name}",
        ]
        self.create_vm = [
            *place.command("instances", "create"),
            f"--description={place.description}",
            f"--machine-type={size.machine_type}",
            "--confidential-compute-type=TDX",
            "--shielded-secure-boot",
            "--image-project=confidential-space-images",
            "--image-family=confidential-space",
            f"--boot-disk-size={size.disk_gib}GB",
            "--boot-disk-type=pd-balanced",
            *self.provisioning.flags(self.queue_minutes),
            "--maintenance-policy=TERMINATE",
            "--no-restart-on-failure",
            f"--max-run-duration={size.hours}h",
            "--instance-termination-action=DELETE",
            f"--service-account={valid_option('service-account', choices.service_account)}",
            "--scopes=cloud-platform",
            network,
            *([f"--subnet={valid_option('subnet', choices.subnet)}"] if choices.subnet else []),
            f"--tags={place.name}",
            *_metadata_flags(plan, policy, choices, intel_key_copy),
        ]


def warnings(deployment: Deployment) -> list[str]:
    size, found = deployment.size, []
    if size.hours < size.hours_needed:
        found.append(f"The plan's deadlines can take {size.hours_needed} hours, not {size.hours}.")
    if deployment.provisioning is Provisioning.SPOT:
        found.append(
            "Google can pre-empt this Spot VM at any time, with 30 seconds' notice. The run then "
            "ends with no scores, and its attempt still counts. Leave out --provisioning for a "
            "VM that Google does not pre-empt."
        )
    if deployment.plan.attestation.requires_gpu and deployment.place.zone not in H100_ZONES:
        found.append(f"Confidential H100s are known in {', '.join(H100_ZONES)} only.")
    return found


def _size(plan: Plan, choices: Choices) -> Size:
    budgets = plan.budgets
    uploads = sum(budgets.upload_bytes(each) for slot in plan.slots for each in slot.bundles)
    disk_gib = _SYSTEM_DISK_GIB + math.ceil(uploads * _DISK_OVERHEAD / 2**30)
    if disk_gib > _MAX_DISK_GIB:
        problem = f"the plan's budgets need a disk of {disk_gib:,} GiB, which no VM can have"
        raise BadInput("plan_too_large", problem, "Lower weights_mib or prompts_mib.")
    run = plan.ticks_ms[-1] / 1000 + limits.WIPE_SECONDS
    seconds = _START_SECONDS + budgets.setup_seconds + run + 2 * budgets.collect_seconds
    needed = math.ceil(seconds / 3600)
    if (hours := choices.max_hours or needed) > _MAX_HOURS:
        problem = f"a VM's run time can be limited to at most {_MAX_HOURS:,} hours"
        raise BadInput("plan_too_large", problem, "Shorten the plan, or lower --max-hours.")
    return Size(_machine_type(plan, disk_gib, choices.machine_type), disk_gib, hours, needed)


def _machine_type(plan: Plan, disk_gib: int, wanted: str | None) -> str:
    types = _H100_TYPES if plan.attestation.requires_gpu else _TDX_TYPES
    if wanted is not None and wanted not in types:
        problem = f"the machine type {wanted} cannot attest to what this plan asks for"
        raise BadInput("bad_machine_type", problem, f"Choose from {', '.join(types)}.")
    # Scratch is in memory, and the kernel stops it only at twice its budget.
    programs = [slot.program for slot in plan.slots]
    programs_gib = sum(each.memory_mib + 2 * each.scratch_mib for each in programs) / 1024
    # The broker holds one frame as bytes, parsed, and encoded again.
    frames_gib = 3 * max(plan.budgets.request_mib, plan.budgets.response_mib) / 1024
    needed = math.ceil(programs_gib + frames_gib + disk_gib * _MEMORY_FOR_DISK + _SYSTEM_MEMORY_GIB)
    for name in [wanted] if wanted else types:
        if types[name] >= needed:
            return name
    problem = f"the plan's budgets need {needed:,} GiB of memory, and {name} has {types[name]}"
    other = ", or drop --machine-type" if wanted else ""
    advice = f"Lower a program's memory_mib or scratch_mib, or request_mib and response_mib{other}."
    raise BadInput("plan_too_large", problem, advice)


def _provisioning(choices: Choices, size: Size, gpu: bool) -> Provisioning:
    """Google lends a single H100 only by flex-start or Spot, and no C3 by flex-start."""
    offered = [Provisioning.FLEX_START if gpu else Provisioning.ON_DEMAND, Provisioning.SPOT]
    chosen = Provisioning(choices.provisioning or offered[0])
    if chosen not in offered:
        problem = f"Google does not offer {size.machine_type} as {chosen}"
        raise BadInput("bad_provisioning", problem, f"Choose {' or '.join(offered)}.")
    if chosen is Provisioning.FLEX_START and size.hours > FLEX_START_MAX_HOURS:
        problem = f"a flex-start VM lasts at most {FLEX_START_MAX_HOURS} hours, not {size.hours:,}"
        advice = (
            f"Shorten the plan's deadlines, or pass --max-hours {FLEX_START_MAX_HOURS}. "
            "--provisioning spot has no such limit, but Google can take that VM back at any time."
        )
        raise BadInput("plan_too_large", problem, advice)
    if choices.queue_minutes and chosen is not Provisioning.FLEX_START:
        problem = f"only a flex-start VM waits in a queue, and this one is {chosen}"
        raise BadInput("bad_usage", problem, "Leave out --queue-minutes.")
    return chosen


def _metadata_flags(
    plan: Plan, policy: ConfidentialSpacePolicy, choices: Choices, intel_key_copy: Path
) -> list[str]:
    repository = valid_option("repository", choices.repository)
    metadata = (
        f"--metadata=tee-image-reference={repository}@{policy.image_digest},"
        f"tee-restart-policy=Never,tee-env-{LAUNCH_VARIABLE}={plan.digest}"
    )
    if policy.requires_gpu:
        metadata += ",tee-install-gpu-driver=true"
    if policy.issuer != "intel":
        if choices.intel_api_key_file or choices.intel_region:
            problem = "the plan's tokens come from Google, so Intel's options have no use"
            advice = "Leave out --intel-api-key-file and --intel-region."
            raise BadInput("bad_usage", problem, advice)
        return [metadata]
    region = valid_option("intel-region", choices.intel_region)
    if choices.intel_api_key_file is None:
        raise _missing("intel-api-key-file", "a file with your Intel Trust Authority API key")
    if "," in str(intel_key_copy):
        problem = "gcloud would split the path of --state at its comma"
        raise BadInput("bad_option", problem, "Choose a folder without one.")
    return [f"{metadata},ita-region={region}", f"--metadata-from-file=ita-api-key={intel_key_copy}"]


def _missing(option: str, meaning: str) -> BadInput:
    return BadInput("missing_option", f"this launch needs --{option}", f"Give {meaning}.")


def valid_option(option: str, value: str | None) -> str:
    pattern, meaning = _FORMS[option]
    if not value:
        raise _missing(option, meaning)
    if not re.fullmatch(pattern, value):
        raise BadInput("bad_option", f"{value} is not valid for --{option}", f"Give {meaning}.")
    return value


def _allowed(option: str, given: str | None, listed: str | tuple[str, ...]) -> str:
    """Both parties would refuse a VM anywhere else, after it had begun to cost money."""
    if isinstance(listed, str):
        return valid_option(option, given)
    value = valid_option(option, given or (listed[0] if len(listed) == 1 else None))
    if value not in listed:
        problem = f"the plan does not allow the {option} {value}"
        raise BadInput("machine_not_allowed", problem, f"Choose from {', '.join(listed)}.")
    return value


def _source_ranges(given: Sequence[str]) -> list[str]:
    meaning = (
        "the public IPv4 address or range of each party and of this machine, such as "
        "203.0.113.0/24, or 0.0.0.0/0 to admit anyone"
    )
    if not given:
        raise _missing("allow-from", meaning)
    try:
        ranges = [ipaddress.IPv4Network(part.strip()) for each in given for part in each.split(",")]
    except ValueError as error:
        raise BadInput("bad_option", f"--allow-from: {error}", f"Give {meaning}.") from None
    return list(dict.fromkeys(map(str, ranges)))
