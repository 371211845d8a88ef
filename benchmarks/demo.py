"""The whole demo on the tiny model, beside syft-enclave's in-memory job."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Bench, Row, require, run_module, timed
from benchmarks.stage import ask


def _demo(bench: Bench) -> float:
    with bench.folder() as folder:
        elapsed, said = timed(lambda: ask(None, "demo", "--out", folder))
    require(said["outcome"] == "completed", "the demo to complete")
    return elapsed


def _peer_environment() -> dict[str, str]:
    """Each of its jobs makes a Python 3.12 environment with uv, which lies beside our Python."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    # Where pyenv has a 3.12 that is not selected, its shim fails and uv looks no further.
    environment = os.environ | {"PATH": path, "PYENV_VERSION": "3.12"}
    trial = ["uv", "run", "--no-project", "--python=3.12", "python", "-V"]
    found = subprocess.run(trial, env=environment, capture_output=True, text=True)
    require(found.returncode == 0, f"uv to find or fetch Python 3.12:\n{found.stderr}")
    return environment


def _peer(bench: Bench, environment: dict[str, str]) -> float:
    with bench.folder() as folder:
        try:
            elapsed, printed = run_module("syft_enclave_job", folder, **environment)
        finally:
            for record in folder.glob("boxes.json"):
                for box in json.loads(record.read_text()):
                    for suffix in ("", "-events", "-event-messages"):
                        shutil.rmtree(box + suffix, ignore_errors=True)
    require(printed.split()[-1:] == ["2"], "syft-enclave's job to count two right answers")
    return elapsed


def measure(bench: Bench) -> Iterator[Row]:
    peer = partial(_peer, bench, _peer_environment())
    contenders = {"`blindeval demo`": partial(_demo, bench), "syft-enclave": peer}
    for warm_up in contenders.values():  # Or the baseline would be charged for its downloads.
        warm_up()
    yield Row("A two-party job on a tiny model", "s", *bench.in_turn(contenders), at_most=0.25)
