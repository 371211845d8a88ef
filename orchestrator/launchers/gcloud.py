"""Runs `gcloud`, and puts its failures in plain words."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from typing import Any

from orchestrator.protocol.errors import Refused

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
        "Check --project, or ask for the roles that docs/deploy.md lists.",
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
    (
        "resource '([^']+)' was not found",
        "not_found",
        "Google Cloud has no {}",
        "Check --project, --zone, --network and --subnet.",
    ),
]


class OperationFailed(Refused):
    """Google's last word on a request, where other failures may only be a lost connection."""


def gcloud(words: Sequence[str], inherited: Sequence[int] = ()) -> Any:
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


def has_ended(project: str, zone: str, operation: str) -> bool:
    """Whether what `--async` began is over. If it failed, this raises what gcloud would have."""
    words = ["compute", "operations", "describe", operation]
    found = gcloud([*words, f"--project={project}", f"--zone={zone}"])
    if errors := found.get("error", {}).get("errors"):
        said = " ".join(f"{each.get('code', '')} {each.get('message', '')}" for each in errors)
        failure = _explain(["compute", "instances", "create"], said)
        raise OperationFailed(failure.reason, failure.message, failure.advice)
    return bool(found.get("status") == "DONE")


def _explain(words: Sequence[str], printed: str) -> Refused:
    # Warnings come first, and long messages are wrapped.
    error = " ".join(printed[max(printed.find("ERROR:"), 0) :].split())
    for pattern, reason, cause, advice in _FAILURES:
        if match := re.search(pattern, error):
            return Refused(reason, cause.format(*match.groups()), advice)
    return _unexplained(words, error[:_MESSAGE_CHARACTERS].rstrip("."))


def _unexplained(words: Sequence[str], detail: str) -> Refused:
    problem = f"`gcloud {' '.join(words[:3])}` failed: {detail}"
    return Refused("cloud_error", problem, "Fix that and repeat the command.")
