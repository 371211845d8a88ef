"""From a plan and the host's choices to the exact commands that create a VM. No I/O."""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from attestation.evidence import LAUNCH_VARIABLE
from attestation.policy import ConfidentialSpacePolicy
from orchestrator.launchers.provisioning import MAX_QUEUE_MINUTES, Provisioning, choose
from orchestrator.launchers.sizing import H100_ZONES, Size, size_for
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


@dataclass(frozen=True)
class Deployment:
    place: Place
    size: Size
    plan_digest: str
    gpu: bool
    provisioning: Provisioning
    queue_minutes: int
    create_rule: list[str]
    create_vm: list[str]


def design(plan: Plan, choices: Choices, intel_key_copy: Path, launch_id: str) -> Deployment:
    policy = plan.attestation
    if policy.kind != "confidential-space" or policy.simulated:
        problem = "this plan does not ask for a real Confidential Space VM"
        raise BadInput("wrong_platform", problem, "Write one with `plan init --image DIGEST`.")
    place = Place(
        _allowed("project", choices.project, policy.projects),
        _allowed("zone", choices.zone, policy.zones),
        f"blindeval-{plan.digest[:20]}",
        f"blindeval-launch-{launch_id}",
    )
    size = size_for(plan, choices.machine_type, choices.max_hours)
    provisioning = choose(choices.provisioning, size.machine_type, policy.requires_gpu, size.hours)
    if choices.queue_minutes and provisioning is not Provisioning.FLEX_START:
        problem = f"only a flex-start VM waits in a queue, and this one is {provisioning}"
        raise BadInput("bad_usage", problem, "Leave out --queue-minutes.")
    queue_minutes = choices.queue_minutes or MAX_QUEUE_MINUTES
    network = f"--network={valid_option('network', choices.network or 'default')}"
    description = f"--description={place.description}"
    rule = [
        description,
        network,
        "--direction=INGRESS",
        f"--allow=tcp:{PORT}",
        f"--source-ranges={','.join(_source_ranges(choices.allow_from))}",
        f"--target-tags={place.name}",
    ]
    vm = [
        description,
        f"--machine-type={size.machine_type}",
        "--confidential-compute-type=TDX",
        "--shielded-secure-boot",
        "--image-project=confidential-space-images",
        "--image-family=confidential-space",
        f"--boot-disk-size={size.disk_gib}GB",
        "--boot-disk-type=pd-balanced",
        *provisioning.flags(queue_minutes),
        "--maintenance-policy=TERMINATE",
        "--no-restart-on-failure",
        f"--max-run-duration={size.hours}h",
        "--instance-termination-action=DELETE",
        f"--service-account={valid_option('service-account', choices.service_account)}",
        "--scopes=cloud-platform",
        network,
        *([f"--subnet={valid_option('subnet', choices.subnet)}"] if choices.subnet else []),
        f"--tags={place.name}",
        f"--metadata={_metadata(plan, policy, choices)}",
    ]
    if policy.issuer == "intel":
        if "," in str(intel_key_copy):
            problem = "gcloud would split the path of --state at its comma"
            raise BadInput("bad_option", problem, "Choose a folder without one.")
        vm.append(f"--metadata-from-file=ita-api-key={intel_key_copy}")
    return Deployment(
        place,
        size,
        plan.digest,
        policy.requires_gpu,
        provisioning,
        queue_minutes,
        create_rule=place.command("firewall-rules", "create", *rule),
        create_vm=place.command("instances", "create", *vm),
    )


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
    if deployment.gpu and deployment.place.zone not in H100_ZONES:
        found.append(f"Confidential H100s are known in {', '.join(H100_ZONES)} only.")
    return found


def _metadata(plan: Plan, policy: ConfidentialSpacePolicy, choices: Choices) -> str:
    repository = valid_option("repository", choices.repository)
    entries = {
        "tee-image-reference": f"{repository}@{policy.image_digest}",
        "tee-restart-policy": "Never",
        f"tee-env-{LAUNCH_VARIABLE}": plan.digest,
    }
    if policy.requires_gpu:
        entries["tee-install-gpu-driver"] = "true"
    if policy.issuer == "intel":
        entries["ita-region"] = valid_option("intel-region", choices.intel_region)
        if choices.intel_api_key_file is None:
            raise _missing("intel-api-key-file", "a file with your Intel Trust Authority API key")
    elif choices.intel_api_key_file or choices.intel_region:
        problem = "the plan's tokens come from Google, so Intel's options have no use"
        raise BadInput("bad_usage", problem, "Leave out --intel-api-key-file and --intel-region.")
    return ",".join(f"{key}={value}" for key, value in entries.items())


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
