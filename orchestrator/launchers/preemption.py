"""Google's report that it ended a VM, as a file that the host sends to the parties.

Nobody signs it. It is the host's word, which a reader of the project can check with Google.
"""

from dataclasses import asdict, dataclass
from pathlib import Path

from orchestrator.launchers.deployment import Place
from orchestrator.launchers.gcloud import gcloud
from orchestrator.protocol.formats import Format
from orchestrator.storage.files import json_bytes, write_file

# By Google's type of operation. A TDX VM cannot migrate, so maintenance ends it too.
_CAUSES = {
    "compute.instances.preempted": "preempted",
    "compute.instances.terminateOnHostMaintenance": "maintenance",
    "compute.instances.hostError": "hardware_fault",
}
_WORDS = {
    "preempted": "pre-empted the VM",
    "maintenance": "ended the VM for maintenance",
    "hardware_fault": "lost the VM to a fault in its machine",
}


@dataclass(frozen=True)
class Preemption:
    project: str
    zone: str
    instance_name: str
    # The same as `instance_id` in the enclave's token.
    instance_id: str
    cause: str
    time: str
    operation: str

    @property
    def words(self) -> str:
        return _WORDS[self.cause]


def find(place: Place, instance_id: str) -> Preemption | None:
    where = [f"--project={place.project}", f"--zones={place.zone}"]
    only = f"--filter=targetId={instance_id}"
    for each in gcloud(["compute", "operations", "list", *where, only]) or []:
        if each.get("targetId") == instance_id and each.get("operationType") in _CAUSES:
            cause = _CAUSES[each["operationType"]]
            time, name = each.get("insertTime", ""), each.get("name", "")
            return Preemption(place.project, place.zone, place.name, instance_id, cause, time, name)
    return None


def write(preemption: Preemption, plan_digest: str, folder: Path) -> Path:
    path = folder / f"preemption-{preemption.instance_id}.json"
    fields = {**Format.PREEMPTION.heading, "plan_digest": plan_digest, **asdict(preemption)}
    write_file(path, json_bytes(fields), private=False)
    return path
