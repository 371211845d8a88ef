"""Peak memory of each client and of the trusted processes, from `check` to the receipt."""

import json
import os
import subprocess
from collections.abc import Iterator
from concurrent import futures

from benchmarks.harness import Bench, Row, Samples, peak_megabytes, require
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


def _peak_of_command(stage: Stage, role: Role, *words: object) -> float:
    process = subprocess.Popen(stage.command_line(role, *words), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    require(process.returncode == 0, f"the {role}'s command to succeed")
    return usage.ru_maxrss * KIB / 1e6


def _peaks(bench: Bench, size: int) -> dict[str, float]:
    with bench.folder() as folder, futures.ThreadPoolExecutor() as pool:
        stage = Stage(folder, "--model-code=own")
        weights, code = stage.write("weights.bin"), stage.write("model.py", _MODEL)
        os.truncate(weights, size)  # Sparse at home. The enclave stores every byte.
        row = {"prompt": "How many bytes?", "answer": str(size)}
        prompts = stage.write("prompts.jsonl", json.dumps(row))
        before_launch = {}
        for role, brings in ((Role.OWNER, [weights, code]), (Role.EVALUATOR, [prompts])):
            steps = (stage.check(role, *brings), ["mock"])
            before_launch[role] = [_peak_of_command(stage, role, *step) for step in steps]
        with stage.enclave() as (address, pid):
            (supervisor,) = supervised(pid)
            words = ["run", "--enclave", address, "--skip-rehearsal", "--yes"]
            runs = {role: pool.submit(_peak_of_command, stage, role, *words) for role in Role}
            # The enclave exits once both have collected, so its figure is read while it lives.
            front = supervisors = 0.0
            while peak := peak_megabytes(pid):
                front, supervisors = peak, max(supervisors, peak_megabytes(supervisor))
                for run in futures.wait(runs.values(), timeout=0.02).done:
                    run.result()  # Raises if it failed, since the enclave would wait on.
            peaks = {f"the {role}": max(runs[role].result(), *before_launch[role]) for role in Role}
        view = json.loads((stage.workspace(Role.EVALUATOR) / "evaluator.json").read_bytes())
    require(view["metrics"]["accuracy"] == 1, "the model program to read all the weights")
    return peaks | {_TRUSTED: front + supervisors}


def measure(bench: Bench) -> Iterator[Row]:
    sizes = {f"{n:,} MiB of weights": n for n in map(bench.scaled, (_LARGE_MIB, _SMALL_MIB))}
    rounds = bench.rounds(sizes, lambda size: _peaks(bench, size * MIB))
    for who in (*(f"the {role}" for role in Role), _TRUSTED):
        both = [Samples(name, tuple(each[who] for each in rounds[name])) for name in sizes]
        yield Row(f"Peak memory of {who}", "MB", *both, at_least=0.9, at_most=1.1)
        yield Row("The same", "MB", both[0], at_most=250)
