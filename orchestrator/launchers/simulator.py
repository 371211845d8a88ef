"""Starts and stops a simulated enclave, as a process of its own."""

import contextlib
import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from attestation.policy import Policy
from attestation.simulator.machine import FAULTS, kind_of, measure, policy_for
from orchestrator.launchers import host
from orchestrator.party.processes import python_module, require_linux
from orchestrator.plan.file import read_plan
from orchestrator.protocol.encoding import Document, Format, Hex32, added
from orchestrator.protocol.errors import BadInput, Refused
from orchestrator.protocol.lifecycle import Phase
from orchestrator.protocol.parties import Role, StoredPartyId
from orchestrator.protocol.programs import PACKAGES
from orchestrator.storage import stored
from orchestrator.storage.files import PathLike, write_file

DEFAULT_STATE = "enclave.workspace"

_SOURCE_ROOT = Path(__file__).resolve().parents[2]
_EXIT_SECONDS = 10
_RECORD = "enclave.json"
_SERVED = "served.json"
_LOCK = "lock"


class _Process(Document):
    version: Annotated[int, Format.LAUNCH] = Format.LAUNCH.version
    pid: int


class _Served(Document):
    version: Annotated[int, Format.LAUNCH] = Format.LAUNCH.version
    address: str
    plan_digest: Hex32
    parties: dict[StoredPartyId, Role] = added(host.USUAL_PARTIES)


@dataclass(frozen=True)
class Launched:
    address: str
    plan_digest: str
    pid: int


def simulated_policy(kind: str) -> Policy:
    """The policy that accepts a simulated enclave which runs this very source."""
    return policy_for(kind, measure(_SOURCE_ROOT, PACKAGES))


def launch(
    plan: PathLike,
    state: PathLike = DEFAULT_STATE,
    *,
    listen: str = "127.0.0.1:0",
    fault: str | None = None,
    allow_weak_sandbox: bool = False,
    _without_layers: Sequence[str] = (),
) -> Launched:
    """Start a SIMULATED enclave for a plan file. It keeps its files in the folder `state`."""
    require_linux("the simulator")
    if host.record_in(Path(state)).exists():  # `stop` would then delete the VM, and not end this.
        problem = f"a VM was launched from {state}"
        raise Refused("already_running", problem, "Pass another --state for the simulator.")
    agreed, folder = read_plan(plan), Path(state).resolve()
    _require_simulable(agreed.attestation, fault)
    if not re.fullmatch(r".+:[0-9]{1,5}", listen):
        raise BadInput("bad_address", f"{listen} is not HOST:PORT", "Try --listen 127.0.0.1:8443.")
    orders = {
        "state": str(folder),
        "plan_digest": agreed.digest,
        "policy": agreed.attestation.model_dump_json(),
        "address": listen,
        "fault": fault,
        "without": list(_without_layers),
        "allow_weak_sandbox": allow_weak_sandbox,
    }
    stored.require_replaceable(folder / _RECORD, _Process)
    folder.mkdir(mode=0o711, parents=True, exist_ok=True)
    with host.locked(folder / _LOCK) as lock:
        if lock is None:
            advice = "Run `blindeval stop` first, or pass another --state."
            raise Refused("already_running", f"an enclave is running from {folder}", advice)
        _clear(folder)
        pid, port = _start(orders, folder, lock)
        address = f"{listen.rpartition(':')[0]}:{port}"
        served = _Served(address=address, plan_digest=agreed.digest, parties=host.roles_in(agreed))
        stored.save(folder / _SERVED, served)
    return Launched(address, agreed.digest, pid)


def stop(state: PathLike = DEFAULT_STATE, *, force: bool = False) -> bool:
    """End a simulated enclave and remove what it held. False if it had already exited.

    Each party's sealed result is first kept under `state`, as `results-ID/result-for-PARTY.json`.
    """
    return stop_and_keep(state, force)[0]


def stop_and_keep(state: PathLike, force: bool) -> tuple[bool, host.Kept]:
    require_linux("the simulator")
    folder = Path(state).resolve()
    advice = "End the simulator's process yourself, then delete that folder."
    process = stored.load_or_refuse(folder / _RECORD, _Process, "bad_record", advice)
    if process is None:
        advice = "Pass the --state folder that `launch` used."
        raise BadInput("not_launched", f"no enclave was launched from {folder}", advice)
    was_running, kept = _is_running(folder), {}
    if was_running:
        kept = _keep_results(folder, force)
        pid = process.pid
        if not (_signal(folder, pid, signal.SIGINT) or _signal(folder, pid, signal.SIGKILL)):
            raise Refused("still_running", f"process {pid} has not exited", "Repeat `stop`.")
    _clear(folder)
    return was_running, kept


def _keep_results(folder: Path, force: bool) -> host.Kept:
    try:
        with contextlib.suppress(stored.Damaged):
            served = stored.load(folder / _SERVED, _Served)
            if served and _phase(folder) == Phase.RELEASING:
                return host.keep_for_the_parties(
                    served.address, served.plan_digest, served.parties, folder, force
                )
    except Refused:
        if _phase(folder) != Phase.CLOSED:  # It may just have seen both parties collect.
            raise
    if not force and _phase(folder) == Phase.LOAD_FAILED:
        problem = "the model failed to load, and the enclave waits for the owner's new upload"
        advice = "Let a party `abort` and both `collect`. With --force the attempt stays counted."
        raise Refused("uncollected", problem, advice)
    if not force and _phase(folder) in (Phase.RUNNING, Phase.WIPING, Phase.RELEASING):
        problem = "the enclave has a result under way"
        advice = "Repeat `stop` once the run has ended, or pass --force to lose it."
        raise Refused("uncollected", problem, advice)
    return {}


def _require_simulable(policy: Policy, fault: str | None) -> None:
    if not policy.simulated:
        problem = "this plan calls for real hardware, and `launch` starts the simulator"
        advice = "Pass --platform confidential-space, or run `blindeval-enclave` on that hardware."
        raise BadInput("not_simulated", problem, advice)
    known = [name for name, each in FAULTS.items() if kind_of(policy) in each.kinds]
    if fault is not None and fault not in known:
        problem = f"the {kind_of(policy)} simulator has no fault named {fault}"
        raise BadInput("unknown_fault", problem, f"Choose from {', '.join(known)}.")


def _start(orders: Mapping[str, object], folder: Path, lock: Sequence[int]) -> tuple[int, int]:
    log = folder / "enclave.log"
    write_file(log, b"")
    with log.open("ab") as errors:
        # The enclave inherits the lock, so the lock is held exactly as long as its pid is its own.
        process = subprocess.Popen(
            python_module("enclave.dev.simulator"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            pass_fds=lock,
            start_new_session=True,
        )
    assert process.stdin and process.stdout
    with process.stdout:
        with process.stdin:
            stored.save(folder / _RECORD, _Process(pid=process.pid))
            process.stdin.write(json.dumps(orders).encode())
        answer = json.loads(process.stdout.readline() or "{}")
    if "port" not in answer:
        process.wait()
        crashed = ["launch_failed", "the simulator did not start", f"See {log}."]
        reason, message, advice = answer.get("refusal", crashed)
        extra = " To go on without one, pass --allow-weak-sandbox." * (reason == "sandbox_failed")
        raise Refused(reason, message, advice + extra)
    return process.pid, answer["port"]


def _is_running(folder: Path) -> bool:
    with host.locked(folder / _LOCK) as lock:
        return lock is None


def _phase(folder: Path) -> str:
    return (folder / "phase").read_text() if (folder / "phase").exists() else ""


def _signal(folder: Path, pid: int, number: signal.Signals) -> bool:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)
    deadline = time.monotonic() + _EXIT_SECONDS
    while _is_running(folder) and time.monotonic() < deadline:
        time.sleep(0.02)
    return not _is_running(folder)


def _clear(folder: Path) -> None:
    """A killed enclave cannot wipe its vault. Real hardware forgets the disk's key instead."""
    for vault in folder.glob("blindeval-vault-*"):
        # The enclave's own wipe copes with any tree that a hostile program may have left.
        wipe = [*python_module("enclave.dev.leftovers"), str(vault)]
        if subprocess.run(wipe, capture_output=True).returncode:
            problem = f"{vault} holds secrets and could not be removed"
            raise Refused("wipe_failed", problem, "Remove it as the user who launched the enclave.")
    (folder / "phase").unlink(missing_ok=True)
