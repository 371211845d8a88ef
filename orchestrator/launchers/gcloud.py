"""Asks Google Cloud through `gcloud`, deletes what a launch made, and explains each failure."""

import json
import os
import re
import shutil
import subprocess
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.launchers.deployment import Place
from orchestrator.protocol.encoding import Format
from orchestrator.protocol.errors import Refused
from orchestrator.storage.files import json_bytes, write_file

_TIMEOUT_SECONDS = 900
_MESSAGE_CHARACTERS = 400
_SETTINGS = {
    # The account is the one that the user logged in with. With neither of these, gcloud asks the
    # metadata server whether it runs on a VM, and would act as that VM.
    "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
    "CLOUDSDK_METRICS_ENVIRONMENT": "blindeval",
    "CLOUDSDK_CORE_DISABLE_PROMPTS": "true",
    "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
}
# What gcloud says, then our reason, cause and advice. The first match counts.
_FAILURES = [
    (
        "active account selected|refreshing your current auth|Reauthentication|valid credentials",
        "not_logged_in",
        "gcloud is not logged in, or its login has expired",
        "Run `gcloud auth login`, then repeat the command.",
    ),
    (
        r"Quota '(\w+)' exceeded",
        "quota_exceeded",
        "the project has too little of the quota {}",
        "Ask for more under IAM & Admin > Quotas in Google's console, or try another zone.",
    ),
    (
        "ZONE_RESOURCE_POOL_EXHAUSTED|does not have enough resources",
        "no_capacity",
        "the zone has no such machine free at the moment",
        "Try again later, or in another zone that the plan allows.",
    ),
    (
        "SERVICE_DISABLED|has not been used in project|not enabled on project",
        "api_disabled",
        "the project has not enabled Compute Engine",
        "Run `gcloud services enable compute.googleapis.com --project PROJECT`.",
    ),
    (
        r"Required '([\w.]+)' permission",
        "permission_denied",
        "your account lacks the permission {}",
        "Check --project, or ask for the roles that docs/how-to/deploy.md lists.",
    ),
    (
        "does not have access to service account '([^']+)'",
        "permission_denied",
        "your account may not use the service account {}",
        "Check its address, or ask for the role iam.serviceAccountUser on it.",
    ),
    (
        "resource '([^']+)' already exists",
        "already_running",
        "{} already exists",
        "Run `blindeval stop` where this plan was launched.",
    ),
]

# The VM goes first, since it costs the most, and its disk normally goes with it.
KINDS = {"instances": "VM", "disks": "disk", "firewall-rules": "firewall rule"}
_RETRY_PAUSES = (5, 15, 30)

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


class OperationFailed(Refused):
    """Google's last word on a request, where other failures may only be a lost connection."""


class NotFound(Refused):
    """Google says that the very thing that the command names does not exist."""


def run(words: Sequence[str], inherited: Sequence[int] = ()) -> Any:
    """The command's JSON result."""
    executable = shutil.which("gcloud")
    if executable is None:
        advice = "Install the Google Cloud CLI, then run `gcloud auth login`."
        raise Refused("needs_gcloud", "gcloud is not on the PATH", advice)
    try:
        done = subprocess.run(
            [executable, *words, "--format=json"],
            env={**os.environ, **_SETTINGS},
            stdin=subprocess.DEVNULL,
            pass_fds=inherited,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
            # Out of reach of Ctrl-C: Google goes on creating what a killed gcloud asked for.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
    except subprocess.TimeoutExpired:
        raise _unexplained(words, f"no answer in {_TIMEOUT_SECONDS // 60} minutes") from None
    if done.returncode:
        raise _explain(words, done.stderr)
    try:
        return json.loads(done.stdout or "null")
    except ValueError:
        raise _unexplained(words, "its answer is not JSON") from None


def has_ended(place: Place, operation: str) -> bool:
    """Whether what `--async` began is over. If it failed, this raises what gcloud would have."""
    found = run(replace(place, name=operation).command("operations", "describe"))
    if errors := found.get("error", {}).get("errors"):
        said = " ".join(f"{each.get('code', '')} {each.get('message', '')}" for each in errors)
        raise OperationFailed(*_explain(place.command("instances", "create"), said).parts)
    return bool(found.get("status") == "DONE")


def _explain(words: Sequence[str], printed: str) -> Refused:
    # Warnings come first, and long messages are wrapped.
    error = " ".join(printed[max(printed.find("ERROR:"), 0) :].split())
    for pattern, reason, cause, advice in _FAILURES:
        if match := re.search(pattern, error):
            return Refused(reason, cause.format(*match.groups()), advice)
    if match := re.search("resource '([^']+)' was not found", error):
        advice = "Check --project, --zone, --network and --subnet."
        kind = NotFound if match[1].endswith(f"/{words[3]}") else Refused
        return kind("not_found", f"Google Cloud has no {match[1]}", advice)
    return _unexplained(words, error[:_MESSAGE_CHARACTERS].rstrip("."))


def _unexplained(words: Sequence[str], detail: str) -> Refused:
    problem = f"`gcloud {' '.join(words[:3])}` failed: {detail}"
    return Refused("cloud_error", problem, "Fix that and repeat the command.")


def describe(place: Place, kind: str) -> dict[str, Any] | None:
    """None only if Google says that this very thing does not exist. `list` hides its failures."""
    try:
        found = run(place.command(kind, "describe"))
    except NotFound:
        return None
    if not isinstance(found, dict):
        problem = f"gcloud did not describe the {KINDS[kind]} {place.name}"
        raise Refused("cloud_error", problem, "Update gcloud, and repeat the command.")
    return found


def is_ours(place: Place, found: dict[str, Any]) -> bool:
    return found.get("description") == place.description


def remove_all(place: Place) -> tuple[list[str], list[str]]:
    """What was removed, and what was spared as another launch's. One failure stops no other."""
    removed: list[str] = []
    spared: list[str] = []
    failures = {}
    for kind, name in KINDS.items():
        try:
            if (found := describe(place, kind)) is None:
                continue
            # A boot disk has no description. Google refuses to delete one that is in use.
            if (KINDS["instances"] in spared) if kind == "disks" else not is_ours(place, found):
                spared.append(name)
            else:
                _remove(place, kind)
                removed.append(name)
        except Refused as refusal:
            failures[name] = refusal
    if failures:
        cause = next(iter(failures.values()))
        problem = (
            f"the {' and '.join(failures)} {place.name} in {place.project} may still exist and "
            f"cost money, because {cause.message}"
        )
        advice = "" if cause.reason == "cloud_error" else f"{cause.advice} "
        raise Refused("not_removed", problem, f"{advice}Run `blindeval stop` to finish the job.")
    return removed, spared


def _remove(place: Place, kind: str) -> None:
    for pause in (0, *_RETRY_PAUSES):
        time.sleep(pause)
        failure = Refused("cloud_error", "Google Cloud still lists it after its deletion")
        try:
            run(place.command(kind, "delete", "--quiet"))
        except Refused as refusal:
            failure = refusal
        if describe(place, kind) is None:
            return
        # Something that is still being created or deleted is "not ready". Other causes last.
        if failure.reason != "cloud_error":
            break
    raise failure


@dataclass(frozen=True)
class Preemption:
    """Google's report that it ended a VM, which the host sends to the parties.

    Nobody signs it. It is the host's word, which a reader of the project can check with Google.
    """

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

    def write(self, plan_digest: str, folder: Path) -> Path:
        path = folder / f"preemption-{self.instance_id}.json"
        fields = {**Format.PREEMPTION.heading, "plan_digest": plan_digest, **asdict(self)}
        write_file(path, json_bytes(fields), private=False)
        return path


def find_preemption(place: Place, instance_id: str) -> Preemption | None:
    where = [f"--project={place.project}", f"--zones={place.zone}"]
    only = f"--filter=targetId={instance_id}"
    for each in run(["compute", "operations", "list", *where, only]) or []:
        if each.get("targetId") == instance_id and each.get("operationType") in _CAUSES:
            cause = _CAUSES[each["operationType"]]
            time, name = each.get("insertTime", ""), each.get("name", "")
            return Preemption(place.project, place.zone, place.name, instance_id, cause, time, name)
    return None
