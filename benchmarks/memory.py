"""Peak memory of each client and of the trusted processes, from `check` to the receipt."""

import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Bench, Row, Samples, note, require
from benchmarks.stage import Stage, supervised
from orchestrator.protocol.limits import KIB, MIB
from orchestrator.protocol.parties import Role

_SMALL_MIB, _LARGE_MIB = 1024, 10_240
_TRUSTED = "the front and the supervisor together"
# The score shows that the program could read the weights to their end.
_MODEL = """
class load:
    def __init__(self, weights_dir):
        with open(weights_dir / "weights.bin", "rb") as file:
            self.size = sum(map(len, iter(lambda: file.read(2**20), b"")))
    def generate(self, requests): return [str(self.size)] * len(requests)
"""


def _start(stage: Stage, role: Role, *words: object) -> subprocess.Popen[bytes]:
    return subprocess.Popen(stage.command_line(role, *words), stdout=subprocess.DEVNULL)


def _peak_at_exit(role: Role, process: subprocess.Popen[bytes]) -> float:
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    require(process.returncode == 0, f"the {role}'s command to succeed")
    return usage.ru_maxrss * KIB / 1e6


def _peak_so_far(pid: int) -> float:
    """Of that process alone. Its exit status would count the programs too."""
    try:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    except OSError:
        return 0
    return int(found[1]) * KIB / 1e6 if found else 0


def _peaks(bench: Bench, size: int) -> dict[str, float]:
    with bench.folder() as folder:
        weights, code, prompts = (folder / n for n in ("weights.bin", "model.py", "prompts.jsonl"))
        with weights.open("wb") as file:
            file.truncate(size)  # Sparse at home. The enclave stores every byte.
        code.write_text(_MODEL)
        prompts.write_text(json.dumps({"prompt": "How many bytes?", "answer": str(size)}))
        stage = Stage(folder, "--model-code=own")
        peaks: dict[Role, list[float]] = {}
        for role, brings in ((Role.OWNER, [weights, code]), (Role.EVALUATOR, [prompts])):
            commands = stage.before_launch(role, *brings)
            peaks[role] = [_peak_at_exit(role, _start(stage, role, *each)) for each in commands]
        with stage.enclave() as (address, pid):
            (supervisor,) = supervised(pid)
            words = ["run", "--enclave", address, "--skip-rehearsal", "--yes"]
            runs = {role: _start(stage, role, *words) for role in Role}
            # The enclave exits once both have collected, so its figure is read while it lives.
            front = supervisors = 0.0
            while peak := _peak_so_far(pid):
                front, supervisors = peak, max(supervisors, _peak_so_far(supervisor))
                if any(_has_failed(each) for each in runs.values()):
                    break
                time.sleep(0.02)
            for role, run in runs.items():
                peaks[role].append(_peak_at_exit(role, run))
        view = json.loads((stage.workspace(Role.EVALUATOR) / "evaluator.json").read_bytes())
    require(view["metrics"]["accuracy"] == 1, "the model program to read all the weights")
    return {f"the {role}": max(each) for role, each in peaks.items()} | {
        _TRUSTED: front + supervisors
    }


def _has_failed(process: subprocess.Popen[bytes]) -> bool:
    ended = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    return bool(ended and ended.si_status)


def measure(bench: Bench) -> Iterator[Row]:
    sizes = bench.scaled(_LARGE_MIB), bench.scaled(_SMALL_MIB)
    rounds: dict[int, list[dict[str, float]]] = {size: [] for size in sizes}
    for _ in range(bench.repeats):
        for size, results in rounds.items():
            results.append(_peaks(bench, size * MIB))
            note(f"{size:,} MiB: {results[-1]}")
    for who in rounds[sizes[0]][0]:
        large, small = (
            Samples(f"{size:,} MiB of weights", tuple(each[who] for each in rounds[size]))
            for size in sizes
        )
        yield Row(f"Peak memory of {who}", "MB", large, small, at_least=0.9, at_most=1.1)
        yield Row("The same", "MB", large, at_most=250)
