"""A VM's life. A record of it is written before anything is created, and goes after everything."""

import contextlib
import hashlib
import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from orchestrator.launchers import preemption, record_in, resources
from orchestrator.launchers.deployment import PORT, Choices, Deployment, Place, design
from orchestrator.launchers.gcloud import OperationFailed, gcloud, has_ended
from orchestrator.launchers.lock import exclusive_use
from orchestrator.launchers.provisioning import Provisioning
from orchestrator.launchers.stop_signals import handling_stop_signals
from orchestrator.party.sealed_result import keep_for_the_parties
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.formats import Format
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.storage.files import json_bytes, read_json, read_text, write_file

_POLL_SECONDS = 10
# Google ends a wait in its queue itself. This is for when it does not say so.
_QUEUE_MARGIN_SECONDS = 900
_FILE_BYTES = 4096
_ALIVE = ("PENDING", "PROVISIONING", "STAGING", "RUNNING")

Say = Callable[[str], None]


@dataclass(frozen=True)
class Removal:
    place: Place
    removed: list[str]
    spared: list[str]
    was_running: bool
    preemption: preemption.Preemption | None
    preemption_file: Path | None
    # Why Google could not say how the VM ended. The record then stays, for another `stop`.
    unanswered: str | None
    kept: dict[str, Path]


def prepare(plan: Plan, choices: Choices, state: Path) -> Deployment:
    """All that can be checked without Google."""
    deployment = design(plan, choices, _intel_key_copy(state), _launch_id(state))
    _intel_key(choices)
    return deployment


def _launch_id(state: Path) -> str:
    """A folder has one launch at a time. Not random, so that --dry-run prints what will run."""
    return hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{state.resolve()}")).hexdigest()[:16]


def launch(deployment: Deployment, choices: Choices, state: Path, minutes: int, say: Say) -> str:
    """The enclave's address, once it listens. On any failure, nothing is left behind."""
    place = deployment.place
    _require_nothing_there(place, state)
    with _interruptions(say) as pause, exclusive_use(state) as lock:
        _note(state, deployment, replace=False)
        name_is_ours = False
        try:
            say(f"Creating the firewall rule {place.name}.")
            gcloud(deployment.create_rule, lock)
            name_is_ours = True
            pause(0)
            say(f"Creating the VM {place.name} in {place.zone}.")
            created = _create_vm(deployment, choices, state, lock)
            queued = deployment.provisioning is Provisioning.FLEX_START
            instance_id = str(created["targetId" if queued else "id"])
            _note(state, deployment, instance_id)
            if queued:
                say(
                    f"Waiting up to {deployment.queue_minutes} minutes in Google's queue for a "
                    "machine. Ctrl-C withdraws the request."
                )
                _wait_in_queue(deployment, created["name"], pause)
            say("Waiting for the enclave to listen. That takes a few minutes.")
            return _wait(place, instance_id, minutes, pause)
        except BaseException as error:
            if not name_is_ours and getattr(error, "reason", "") == "already_running":
                _forget(state)  # Another launch of this plan made the rule first.
                raise
            raise _undo(error, place, state, say) from None


def stop(state: Path, force: bool, say: Say) -> Removal:
    with exclusive_use(state):
        return _stop(state, force, say)


def _stop(state: Path, force: bool, say: Say) -> Removal:
    place, instance_id, plan_digest = _read_record(state)
    vm = resources.describe(place, "instances")
    running = vm is not None and resources.is_ours(place, vm) and vm.get("status") in _ALIVE
    kept = {}
    if vm and running and vm.get("status") != "PENDING":
        kept = _keep_results(resources.public_address(vm), plan_digest, state, force)
    report = file = unanswered = None
    if instance_id and not running:
        try:
            report = preemption.find(place, instance_id)
        except Refused as refusal:
            unanswered = None if force else refusal.message
    if report:
        file = preemption.write(report, plan_digest, state)
    say(f"Deleting {place.name} from {place.project}.")
    removed, spared = resources.remove_all(place)
    if not unanswered:
        _forget(state)
    return Removal(place, removed, spared, running, report, file, unanswered, kept)


def _keep_results(host: str | None, plan_digest: str, state: Path, force: bool) -> dict[str, Path]:
    port = resources.port_state(host)
    if port == "open":
        return keep_for_the_parties(f"{host}:{PORT}", plan_digest, list(Role), state, force)
    # An enclave exits once both have collected, and its VM stays on for two minutes more.
    if port != "closed" and not force:
        problem = "the enclave does not answer, so it may hold a run or an uncollected result"
        advice = "Run `stop` from an address in --allow-from, or pass --force to lose it."
        raise Refused("uncollected", problem, advice)
    return {}


def _require_nothing_there(place: Place, state: Path) -> None:
    if record_in(state).exists():
        raise _already_launched(state)
    for kind, name in resources.KINDS.items():
        if resources.describe(place, kind) is not None:
            problem = f"the {name} {place.name} exists, from another launch of this plan"
            advice = (
                "Run `blindeval stop` where it was launched, or else "
                f"`gcloud {' '.join(place.command(kind, 'delete'))}`."
            )
            raise Refused("already_running", problem, advice)


def _already_launched(state: Path) -> Refused:
    advice = "Run `blindeval stop` first, or pass another --state."
    return Refused("already_running", f"a VM was launched from {state}", advice)


def _create_vm(deployment: Deployment, choices: Choices, state: Path, lock: Sequence[int]) -> Any:
    """The VM, or with --async the operation that creates it."""
    try:
        if key := _intel_key(choices):
            write_file(_intel_key_copy(state), key.encode())
        (created,) = gcloud(deployment.create_vm, lock)
    finally:
        _intel_key_copy(state).unlink(missing_ok=True)
    return created


def _wait_in_queue(deployment: Deployment, operation: str, pause: Callable[[float], None]) -> None:
    place = deployment.place
    deadline = time.monotonic() + 60 * deployment.queue_minutes + _QUEUE_MARGIN_SECONDS
    listed = False
    while time.monotonic() < deadline:
        try:
            if has_ended(place.project, place.zone, operation):
                return
            listed = listed or resources.describe(place, "instances") is not None
        except Refused as refusal:
            if refusal.reason != "cloud_error" or isinstance(refusal, OperationFailed):
                raise
        # Until Google lists the VM, an interruption would find nothing to delete.
        (pause if listed else time.sleep)(_POLL_SECONDS)
    problem = f"no machine came free within {deployment.queue_minutes} minutes"
    raise Refused("no_capacity", problem, "Try again, or in another zone that the plan allows.")


def _wait(place: Place, instance_id: str, minutes: int, pause: Callable[[float], None]) -> str:
    deadline = time.monotonic() + 60 * minutes
    while True:
        try:
            host = _address_if_alive(place, instance_id)
        except Refused as refusal:
            # A scarce machine is not given up for one lost request.
            if refusal.reason != "cloud_error" or time.monotonic() >= deadline:
                raise
            host = None
        listening = resources.port_state(host) == "open"
        pause(0 if listening else _POLL_SECONDS)
        if listening:
            return f"{host}:{PORT}"
        if time.monotonic() >= deadline:
            problem = f"the enclave did not answer on port {PORT} within {minutes} minutes"
            advice = (
                "Check that --allow-from covers this machine's public address, and that your "
                f"network lets it reach port {PORT}. For a slow start, raise --wait-minutes."
            )
            raise Refused("launch_timed_out", problem, advice)


def _address_if_alive(place: Place, instance_id: str) -> str | None:
    vm = resources.describe(place, "instances")
    if vm is None or vm.get("status") not in _ALIVE:
        raise _ended_early(place, instance_id)
    return resources.public_address(vm)


def _ended_early(place: Place, instance_id: str) -> Refused:
    with contextlib.suppress(Refused):  # It only explains the end, which is certain.
        if report := preemption.find(place, instance_id):
            advice = "Launch again, later or in another zone. The plan is still good."
            return Refused("preempted", f"Google {report.words} before it was ready", advice)
    advice = (
        "Check that the plan's image was pushed to --repository, and that the service account "
        "has its three roles. The launcher's own log is `confidential-space-launcher` in Cloud "
        "Logging."
    )
    return Refused("vm_stopped", "the VM shut down before the enclave listened", advice)


def _undo(error: BaseException, place: Place, state: Path, say: Say) -> BaseException:
    _try_to(say, "Removing whatever was created.")
    try:
        resources.remove_all(place)
    except Refused as left:
        cause = error.message if isinstance(error, Refused) else "the launch failed"
        return Refused(left.reason, f"{cause}; and {left.message}", left.advice)
    _forget(state)
    if isinstance(error, Refused):
        return Refused(error.reason, error.message, f"{error.advice} Nothing was left behind.")
    return error


def _try_to(say: Say, line: str) -> None:
    """A terminal that has gone must not stop the clean-up."""
    with contextlib.suppress(OSError, RuntimeError):
        say(line)


@contextlib.contextmanager
def _interruptions(say: Say) -> Iterator[Callable[[float], None]]:
    """Yields a sleep, which is the only place where Ctrl-C, SIGTERM or a hang-up takes effect."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        received.append(number)
        _try_to(say, "Interrupted. Letting this step finish, so that it can be undone.")

    def pause(seconds: float) -> None:
        end = time.monotonic() + seconds
        while not received and time.monotonic() < end:
            time.sleep(0.05)
        if received:
            raise Refused("interrupted", "the launch was interrupted", "Repeat it when you like.")

    with handling_stop_signals(note):
        yield pause


def _intel_key_copy(state: Path) -> Path:
    """gcloud would send a file's line end and byte order mark as part of the key."""
    return state / "intel-api-key"


def _intel_key(choices: Choices) -> str | None:
    if (file := choices.intel_api_key_file) is None:
        return None
    words = read_text(file, "Intel's API key", _FILE_BYTES).split()
    if len(words) != 1:
        raise BadInput("bad_option", f"{file} does not hold one API key", "Put only the key in it.")
    return words[0]


def _note(state: Path, deployment: Deployment, instance_id: str = "", replace: bool = True) -> None:
    fields = {**Format.LAUNCH.heading, **asdict(deployment.place)}
    fields |= {"instance_id": instance_id, "plan_digest": deployment.plan_digest}
    try:
        write_file(record_in(state), json_bytes(fields), replace=replace)
    except FileExistsError:
        raise _already_launched(state) from None


def _read_record(state: Path) -> tuple[Place, str, str]:
    fields = read_json(record_in(state), "the launch's record", _FILE_BYTES)
    Format.LAUNCH.refuse_newer(fields, record_in(state))
    match fields:
        case {
            "project": str(project),
            "zone": str(zone),
            "name": str(name),
            "description": str(description),
            "instance_id": str(vm),
        }:
            if name.startswith("blindeval-") and (vm.isdecimal() or not vm):
                # A record without the digest still has its start, in the name.
                digest = str(fields.get("plan_digest", name.removeprefix("blindeval-")))
                return Place(project, zone, name, description), vm, digest
    problem = f"{record_in(state)} is not a record that `launch` wrote"
    advice = (
        "Delete the VM, disk and firewall rule named blindeval-... with gcloud, then this file."
    )
    raise BadInput("bad_record", problem, advice)


def _forget(state: Path) -> None:
    for path in (_intel_key_copy(state), record_in(state)):
        path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        state.rmdir()
