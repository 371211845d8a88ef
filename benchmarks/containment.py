"""From an alert to its containment, against a model program that does its best to die slowly."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Bench, Row, Samples, require, wait_for
from benchmarks.stage import TINY, Stage, command_line, descendants, supervised
from orchestrator.protocol.parties import Role

_GOAL_MS = 1000
_POLL_SECONDS = 0.005
_READY = "ready-to-die"
_MODEL = """
import pathlib, threading, time

def load(weights_dir):
    held = b"x" * {mib} * 2**20
    for _ in range({threads}):
        threading.Thread(target=time.sleep, args=[600]).start()
    # A full scratch folder slows the watchdog that would otherwise do the killing.
    for number in range({files}):
        pathlib.Path(str(number)).write_bytes(b"")
    pathlib.Path("{ready}").write_bytes(b"")
    while held:
        pass
"""


def _is_ready(stage: Stage, pid: int) -> bool:
    """Under bubblewrap, scratch is in memory and shows only through the program's own root."""
    inside = (f"/proc/{each}/root/cell/scratch/{_READY}" for each in descendants(pid))
    return any(map(os.path.exists, inside)) or any(stage.state.glob(f"*/*/scratch/{_READY}"))


def _until_gone(command: list[str], programs: list[int]) -> tuple[float, dict[str, int]]:
    """Milliseconds from starting the command until no process of either program exists."""
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as stopping:
        while any(Path(f"/proc/{pid}").exists() for pid in programs):
            require(not stopping.poll(), "the command to succeed")
            time.sleep(_POLL_SECONDS)
        taken = 1000 * (time.perf_counter() - started)
        return taken, json.loads(stopping.communicate()[0])


def _stop_a_run(bench: Bench, by_alert: bool) -> tuple[float, dict[str, int]]:
    with bench.folder() as folder:
        stage = Stage(folder, "--model-code", "own")
        mib, threads, files = map(bench.scaled, (512, 200, 20_000))
        model = _MODEL.format(ready=_READY, mib=mib, threads=threads, files=files)
        stage.bring(Role.OWNER, TINY / "weights", stage.write("model.py", model))
        stage.bring(Role.EVALUATOR, TINY / "prompts.jsonl")
        with stage.enclave() as (address, pid):
            for step in ("attest", "upload", "review", "approve"):
                for role in Role:
                    stage.ask(role, step, "--enclave", address)
            wait_for(lambda: _is_ready(stage, pid), "the model program to start")
            _, *programs = supervised(pid)
            require(len(programs) >= len(Role), "both programs to be running")
            alert = ["case", "raise", "--key", folder / "evaluator.key", "--plan", stage.plan]
            alert += ["--reason", "hostile_program", "--enclave", address, "--allow-simulated"]
            abort = stage.command_line(Role.EVALUATOR, "abort")
            command = command_line(None, *alert) if by_alert else abort
            return _until_gone([*command, "--json"], programs)


def measure(bench: Bench) -> Iterator[Row]:
    stops = bench.rounds({"`case raise`": True, "`abort`": False}, partial(_stop_a_run, bench))
    alert, abort = (Samples(name, tuple(taken for taken, _ in stops[name])) for name in stops)
    recorded = Samples(alert.name, tuple(said["containment_ms"] for _, said in stops[alert.name]))
    yield Row("Alert to containment, as its case records it", "ms", recorded, at_most=_GOAL_MS)
    yield Row("Starting the command to the programs' last process gone", "ms", alert, abort)
