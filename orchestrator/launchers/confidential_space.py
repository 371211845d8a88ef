"""A VM's life. A record of it is written before anything is created, and goes after everything."""

import contextlib
import hashlib
import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from orchestrator.launchers import gcloud, host
from orchestrator.launchers.deployment import PORT, Choices, Deployment, Place, Provisioning
from orchestrator.party import proxy
from orchestrator.protocol.encoding import Format, added
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.parties import Role, StoredPartyId
from orchestrator.protocol.plan import Plan
from orchestrator.storage.files import json_bytes, read_text, write_file
from orchestrator.storage.stored import read_document

_POLL_SECONDS = 10
# Google ends a wait in its queue itself. This is for when it does not say so.
_QUEUE_MARGIN_SECONDS = 900
_FILE_BYTES = 4096
_ALIVE = ("PENDING", "PROVISIONING", "STAGING", "RUNNING")
_CONNECT_SECONDS = 5
# From the user's own file, gcloud would send a line end and a byte order mark as part of the key.
_INTEL_KEY_COPY = "intel-api-key"

Say = Callable[[str], None]


@dataclass(frozen=True)
class Removal:
    place: Place
    removed: list[str]
    spared: list[str]
    was_running: bool
    preemption: gcloud.Preemption | None
    preemption_file: Path | None
    # Why Google could not say how the VM ended. The record then stays, for another `stop`.
    unanswered: str | None
    kept: host.Kept


class _Record(BaseModel):
    project: str
    zone: str
    name: str = Field(pattern="^blindeval-")
    description: str
    instance_id: str = Field(pattern="^[0-9]*$")
    # A record without the digest still has its start, in the name.
    plan_digest: str = Field(default_factory=lambda given: given["name"].removeprefix("blindeval-"))
    parties: dict[StoredPartyId, Role] = added(host.USUAL_PARTIES)


def prepare(plan: Plan, choices: Choices, state: Path) -> Deployment:
    """All that can be checked without Google."""
    # A folder has one launch at a time. Its id is not random, so --dry-run prints what will run.
    folder = os.fsencode(f"{socket.gethostname()}:{state.resolve()}")
    launch_id = hashlib.sha256(folder).hexdigest()[:16]
    deployment = Deployment(plan, choices, state / _INTEL_KEY_COPY, launch_id)
    _intel_key(choices)
    return deployment


def launch(deployment: Deployment, state: Path, minutes: int, say: Say) -> str:
    """The enclave's address, once it listens. On any failure, nothing is left behind."""
    place = deployment.place
    _require_nothing_there(place, state)
    with _interruptions(say) as pause, _exclusive_use(state) as lock:
        _note(state, deployment, replace=False)
        name_is_ours = False
        try:
            say(f"Creating the firewall rule {place.name}.")
            gcloud.run(deployment.create_rule, lock)
            name_is_ours = True
            pause(0)
            say(f"Creating the VM {place.name} in {place.zone}.")
            created = _create_vm(deployment, state, lock)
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
            is_taken = isinstance(error, Refused) and error.reason == "already_running"
            if is_taken and not name_is_ours:
                _forget(state)  # Another launch of this plan made the rule first.
                raise
            raise _undo(error, place, state, say) from None


def stop(state: Path, force: bool, say: Say) -> Removal:
    with _exclusive_use(state):
        advice = "Delete the VM, disk and firewall rule blindeval-... with gcloud, then this file."
        path = host.record_in(state)
        record = read_document(path, _Record, Format.LAUNCH, _FILE_BYTES, "bad_record", advice)
        place = Place(record.project, record.zone, record.name, record.description)
        vm = gcloud.describe(place, "instances")
        running = vm is not None and gcloud.is_ours(place, vm) and vm.get("status") in _ALIVE
        kept = {}
        if vm and running and vm.get("status") != "PENDING":
            kept = _keep_results(public_address(vm), record, state, force)
        report = file = unanswered = None
        if record.instance_id and not running:
            try:
                report = gcloud.find_preemption(place, record.instance_id)
            except Refused as refusal:
                unanswered = None if force else refusal.message
        if report:
            file = report.write(record.plan_digest, state)
        say(f"Deleting {place.name} from {place.project}.")
        removed, spared = gcloud.remove_all(place)
        if not unanswered:
            _forget(state)
    return Removal(place, removed, spared, running, report, file, unanswered, kept)


def _keep_results(ip: str | None, record: _Record, state: Path, force: bool) -> host.Kept:
    port = port_state(ip)
    if port == "open":
        address = f"{ip}:{PORT}"
        return host.keep_for_the_parties(address, record.plan_digest, record.parties, state, force)
    # An enclave exits once both have collected, and its VM stays on for two minutes more.
    if port != "closed" and not force:
        problem = "the enclave does not answer, so it may hold a run or an uncollected result"
        advice = "Run `stop` from an address in --allow-from, or pass --force to lose it."
        raise Refused("uncollected", problem, advice)
    return {}


@contextlib.contextmanager
def _exclusive_use(state: Path) -> Iterator[tuple[int, ...]]:
    """Keeps `stop` from calling a VM gone while a killed `launch`'s gcloud is still creating it."""
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    with host.locked(state, os.O_RDONLY) as lock:
        if lock is None:
            problem = f"a `launch` or `stop` from {state}, or its gcloud, is still at work"
            advice = "Repeat this when it has ended. Ctrl-C makes a `launch` undo its work."
            raise Refused("in_progress", problem, advice)
        yield lock


def _require_nothing_there(place: Place, state: Path) -> None:
    if host.record_in(state).exists():
        raise _already_launched(state)
    for kind, name in gcloud.KINDS.items():
        if gcloud.describe(place, kind) is not None:
            problem = f"the {name} {place.name} exists, from another launch of this plan"
            advice = (
                "Run `blindeval stop` where it was launched, or else "
                f"`gcloud {' '.join(place.command(kind, 'delete'))}`."
            )
            raise Refused("already_running", problem, advice)


def _already_launched(state: Path) -> Refused:
    advice = "Run `blindeval stop` first, or pass another --state."
    return Refused("already_running", f"a VM was launched from {state}", advice)


def _create_vm(deployment: Deployment, state: Path, lock: Sequence[int]) -> Any:
    """The VM, or with --async the operation that creates it."""
    try:
        if key := _intel_key(deployment.choices):
            write_file(state / _INTEL_KEY_COPY, key.encode())
        (created,) = gcloud.run(deployment.create_vm, lock)
    finally:
        (state / _INTEL_KEY_COPY).unlink(missing_ok=True)
    return created


def _wait_in_queue(deployment: Deployment, operation: str, pause: Callable[[float], None]) -> None:
    place = deployment.place
    deadline = time.monotonic() + 60 * deployment.queue_minutes + _QUEUE_MARGIN_SECONDS
    listed = False
    while time.monotonic() < deadline:
        try:
            if gcloud.has_ended(place, operation):
                return
            listed = listed or gcloud.describe(place, "instances") is not None
        except Refused as refusal:
            if refusal.reason != "cloud_error" or isinstance(refusal, gcloud.OperationFailed):
                raise
        # Until Google lists the VM, an interruption would find nothing to delete.
        (pause if listed else time.sleep)(_POLL_SECONDS)
    problem = f"no machine came free within {deployment.queue_minutes} minutes"
    raise Refused("no_capacity", problem, "Try again, or in another zone that the plan allows.")


def _wait(place: Place, instance_id: str, minutes: int, pause: Callable[[float], None]) -> str:
    deadline = time.monotonic() + 60 * minutes
    while True:
        try:
            ip = _address_if_alive(place, instance_id)
        except Refused as refusal:
            # A scarce machine is not given up for one lost request.
            if refusal.reason != "cloud_error" or time.monotonic() >= deadline:
                raise
            ip = None
        listening = port_state(ip) == "open"
        pause(0 if listening else _POLL_SECONDS)
        if listening:
            return f"{ip}:{PORT}"
        if time.monotonic() >= deadline:
            problem = f"the enclave did not answer on port {PORT} within {minutes} minutes"
            advice = (
                "Check that --allow-from covers this machine's public address, and that your "
                f"network lets it reach port {PORT}. For a slow start, raise --wait-minutes."
            )
            raise Refused("launch_timed_out", problem, advice)


def _address_if_alive(place: Place, instance_id: str) -> str | None:
    if (vm := gcloud.describe(place, "instances")) and vm.get("status") in _ALIVE:
        return public_address(vm)
    report = None
    with contextlib.suppress(Refused):  # It only explains the end, which is certain.
        report = gcloud.find_preemption(place, instance_id)
    if report:
        advice = "Launch again, later or in another zone. The plan is still good."
        raise Refused("preempted", f"Google {report.words} before it was ready", advice)
    advice = (
        "Check that the plan's image was pushed to --repository, and that the service account "
        "has its three roles. The launcher's own log is `confidential-space-launcher` in Cloud "
        "Logging."
    )
    raise Refused("vm_stopped", "the VM shut down before the enclave listened", advice)


def _undo(error: BaseException, place: Place, state: Path, say: Say) -> BaseException:
    _try_to(say, "Removing whatever was created.")
    try:
        gcloud.remove_all(place)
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

    with host.handling_stop_signals(note):
        yield pause


def _intel_key(choices: Choices) -> str | None:
    if (file := choices.intel_api_key_file) is None:
        return None
    words = read_text(file, "Intel's API key", _FILE_BYTES).split()
    if len(words) != 1:
        raise BadInput("bad_option", f"{file} does not hold one API key", "Put only the key in it.")
    return words[0]


def _note(state: Path, deployment: Deployment, instance_id: str = "", replace: bool = True) -> None:
    plan, place = deployment.plan, asdict(deployment.place)
    record = _Record(
        **place, instance_id=instance_id, plan_digest=plan.digest, parties=host.roles_in(plan)
    )
    fields = Format.LAUNCH.heading | record.model_dump()
    try:
        write_file(host.record_in(state), json_bytes(fields), replace=replace)
    except FileExistsError:
        raise _already_launched(state) from None


def _forget(state: Path) -> None:
    for path in (state / _INTEL_KEY_COPY, host.record_in(state)):
        path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        state.rmdir()


def public_address(vm: dict[str, Any]) -> str | None:
    interfaces = vm.get("networkInterfaces", [])
    configs = (config for each in interfaces for config in each.get("accessConfigs", []))
    return next((config["natIP"] for config in configs if "natIP" in config), None)


def port_state(ip: str | None) -> Literal["open", "closed", "unknown"]:
    """Google's firewall drops packets, so a refusal is taken to come from the VM itself."""
    if ip is None:
        return "unknown"
    try:
        proxy.connect(ip, PORT, _CONNECT_SECONDS).close()
    except ConnectionRefusedError:
        return "closed"
    except (OSError, Refused):
        return "unknown"
    return "open"
