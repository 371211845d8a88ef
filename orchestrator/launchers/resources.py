"""Looks at, and deletes, what a launch made."""

import time
from typing import Any, Literal

from orchestrator.launchers.deployment import PORT, Place
from orchestrator.launchers.gcloud import gcloud
from orchestrator.party import proxy
from orchestrator.protocol.errors import Refused

# The VM goes first, since it costs the most, and its disk normally goes with it.
KINDS = {"instances": "VM", "disks": "disk", "firewall-rules": "firewall rule"}
_RETRY_PAUSES = (5, 15, 30)
_CONNECT_SECONDS = 5


def describe(place: Place, kind: str) -> dict[str, Any] | None:
    """None only if Google says that this very thing does not exist. `list` hides its failures."""
    try:
        found = gcloud(place.command(kind, "describe"))
    except Refused as refusal:
        if refusal.reason == "not_found" and refusal.message.endswith(f"/{place.name}"):
            return None
        raise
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
            gcloud(place.command(kind, "delete", "--quiet"))
        except Refused as refusal:
            failure = refusal
        if describe(place, kind) is None:
            return
        # Something that is still being created or deleted is "not ready". Other causes last.
        if failure.reason != "cloud_error":
            break
    raise failure


def public_address(vm: dict[str, Any]) -> str | None:
    interfaces = vm.get("networkInterfaces", [])
    configs = (config for each in interfaces for config in each.get("accessConfigs", []))
    return next((config["natIP"] for config in configs if "natIP" in config), None)


def port_state(host: str | None) -> Literal["open", "closed", "unknown"]:
    """Google's firewall drops packets, so a refusal is taken to come from the VM itself."""
    if host is None:
        return "unknown"
    try:
        proxy.connect(host, PORT, _CONNECT_SECONDS).close()
    except ConnectionRefusedError:
        return "closed"
    except OSError:
        return "unknown"
    return "open"
