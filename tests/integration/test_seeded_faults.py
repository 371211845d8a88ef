"""Cut links, killed clients and an absent party. Both parties still end with a verified result."""

import contextlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest

from orchestrator import stop
from orchestrator.ledger.store import Ledger
from orchestrator.protocol.parties import Role
from tests.faulty_client import AWAY
from tests.peers import Wire
from tests.support import eventually

OPEN = {"model": {"shown": "open"}, "evaluation": {"shown": "open"}}
CALLS = ["Attest", "BeginUpload", "FinishUpload", "ReadProgram", "Approve", "Collect"]
CALLS += ["Acknowledge"]
EFFECTS = [
    *("Attest", "writing attested.json", "BeginUpload", "FinishUpload", "ReadProgram"),
    *("writing reviewed.json", "writing instance.json", "Approve", "Collect"),
    *("writing receipt.json", "Acknowledge"),
]
# In order. A party that has not attested is no part of the run, and has no result.
OTHER = {Role.OWNER: Role.EVALUATOR, Role.EVALUATOR: Role.OWNER}
POINTS = [f"{when} {what}" for what in EFFECTS for when in ("before", "after")][1:]
APPROVED = POINTS.index("after Approve")
CUT_SECONDS = 0.3


@pytest.fixture(autouse=True)
def as_for_a_user(monkeypatch):
    monkeypatch.delenv("BLINDEVAL_OUTAGE_SECONDS", raising=False)


class FlakyWire(Wire):
    """Passes nothing for a while after the file `down` is touched."""

    def __init__(self, target, down):
        self._down = down
        super().__init__(target)

    @property
    def allowance(self):
        is_down = self._down.exists() and time.time() - self._down.stat().st_mtime < CUT_SECONDS
        return 0 if is_down else float("inf")

    @allowance.setter
    def allowance(self, _):
        pass


@contextlib.contextmanager
def client(world, role, **schedule):
    files = {"record": world.write(f"{role}.faults", ""), "down": world.folder / f"{role}.down"}
    path = world.write(f"{role}.schedule", json.dumps(schedule | files, default=str))
    with FlakyWire(world.launched.address, files["down"]) as wire:
        words = ["-m", "tests.faulty_client", path, role, *world.flags(role)]
        with (world.folder / f"{role}.errors").open("w") as errors:
            process = subprocess.Popen(
                [sys.executable, *words, f"--enclave={wire.address}"],
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
            )
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def has_exited(world):
    return os.waitid(os.P_PID, world.launched.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)


def require_results(world, results, outcome):
    receipt = world.verify(*results.values()).receipt
    assert receipt.outcome == outcome
    assert results["owner"].receipt.read_bytes() == results["evaluator"].receipt.read_bytes()
    if outcome == "completed":
        assert results["evaluator"].metrics == {"accuracy": 0.75}
    for role in receipt.approvals:
        with Ledger(world.keys[role]) as ledger:
            assert ledger.attempt(world.plan.digest).number == 1
            assert ledger.outcome(world.plan.digest) == outcome


def take_away(new_world, absent, point, seed, share):
    """The absent party comes back once the enclave has gone, perhaps with nothing but its key."""
    runs = POINTS.index(point) >= APPROVED
    world = new_world(programs=OPEN, budgets={"collect_seconds": 1 if runs else 120}).launch()
    workspaces = {role: world.folder / f"{role}.workspace" for role in Role}
    faults = {"seed": seed, "kill": share, "cut": share}
    with (
        client(world, absent, **faults, away=point) as leaving,
        client(world, OTHER[absent], **faults, away=None) as staying,
    ):
        # If the other party collected first, the enclave may exit before that point comes.
        eventually(lambda: leaving.poll() is not None or has_exited(world), 300)
        assert leaving.poll() == AWAY or has_exited(world)
        if runs:
            eventually(lambda: has_exited(world), 300)
        else:
            eventually((workspaces[OTHER[absent]] / "attested.json").exists, 300)
            world.signal()
            assert staying.wait(300) == 1
            assert stop(world.state)
    for role in Role:
        errors = (world.folder / f"{role}.errors").read_text()
        assert "Error" not in errors.replace("Error [interrupted]", ""), errors
    sent = {}
    for role in Role:
        files = (workspaces[OTHER[role]] if runs else world.state).rglob(f"result-for-{role}.json")
        if file := next(files, None):
            sent[role] = shutil.copy(file, world.folder)
    if absent in sent and random.Random(seed).random() < 0.5:
        shutil.rmtree(workspaces[absent])
    results = {}
    for role in (Role.EVALUATOR, Role.OWNER):
        passed_on = results[OTHER[role]].others_result if results else None
        results[role] = world.party(role).collect(file=sent.get(role, passed_on))
    require_results(world, results, "completed" if runs else "interrupted")


@pytest.mark.parametrize(("seed", "absent", "runs"), [(1, "owner", 1), (2, "evaluator", 0)])
def test_a_seeded_sample_of_faults(new_world, seed, absent, runs):
    point = random.Random(seed).choice(POINTS[APPROVED:] if runs else POINTS[:APPROVED])
    take_away(new_world, Role(absent), point, seed, share=0.15)


@pytest.mark.long
@pytest.mark.parametrize("absent", Role)
@pytest.mark.parametrize("point", POINTS)
def test_a_party_can_be_away_from_every_step(new_world, absent, point):
    take_away(new_world, absent, point, f"{absent} {point}", share=0.1)


@pytest.mark.long
@pytest.mark.parametrize(("fault", "effects"), [("kill", EFFECTS), ("cut", CALLS)])
def test_one_run_survives_a_fault_at_every_step(new_world, fault, effects):
    world = new_world(programs=OPEN).launch()
    schedule = {"seed": 0, "kill": 0, "cut": 0, "away": None, fault: 1}
    with client(world, "owner", **schedule) as one, client(world, "evaluator", **schedule) as other:
        assert [one.wait(600), other.wait(600)] == [0, 0]
    assert world.exit_code() == 0
    for role in Role:
        struck = set((world.folder / f"{role}.faults").read_text().splitlines())
        assert {f"{fault} {w} {what}" for w in ("before", "after") for what in effects} <= struck
        for path in (world.folder / f"{role}.workspace").glob("[!.]*.json"):
            assert json.loads(path.read_bytes())
    require_results(world, {role: world.party(role).collect() for role in Role}, "completed")
