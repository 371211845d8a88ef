"""Weights into the enclave, beside `age` over TCP and a bare gRPC stream.

Each time is that of the sending command, start-up included, with the receiver already listening.
"""

import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from subprocess import PIPE

from benchmarks.harness import ROOT, Bench, Row, require, run_module, seconds
from benchmarks.stage import TINY, Stage
from orchestrator.protocol.limits import MIB
from orchestrator.protocol.parties import Role
from orchestrator.protocol.rpc import TLS_NAME

_MEBIBYTES = 2048
_SHA256 = ["openssl", "dgst", "-sha256", "-r"]


def _ours(folder: Path, weights: Path, seal_first: bool = False) -> float:
    stage = Stage(folder, "--model-code=own")
    stage.bring(Role.OWNER, weights, TINY / "model.py")
    if seal_first:
        stage.ask(Role.OWNER, "seal")
    with stage.enclave() as (address, _):
        stage.ask(Role.OWNER, "attest", "--enclave", address)
        os.sync()
        return seconds(lambda: stage.ask(Role.OWNER, "upload"))


def _age(folder: Path, weights: Path) -> float:
    key = folder / "age.key"
    subprocess.run(["age-keygen", "-o", key], check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        near = socket.create_connection(listener.getsockname())
        far = listener.accept()[0]
    with far:
        opened = subprocess.Popen(["age", "-d", "-i", key], stdin=far.fileno(), stdout=PIPE)
    stored = subprocess.Popen(["tee", folder / "received"], stdin=opened.stdout, stdout=PIPE)
    hashed = subprocess.Popen(_SHA256, stdin=stored.stdout, stdout=PIPE)

    def send() -> None:
        at_home = subprocess.Popen([*_SHA256, weights], stdout=PIPE)
        with near:
            subprocess.run(["age", "-e", "-i", key, weights], stdout=near.fileno(), check=True)
        digests = {each.communicate()[0].split()[0] for each in (at_home, hashed)}
        require(len(digests) == 1, "age to deliver what it was given")

    with opened, stored:
        return seconds(send)


def _bare_grpc(folder: Path, weights: Path) -> float:
    serve = [sys.executable, "-m", "benchmarks.bare_grpc", "serve", str(folder)]
    with subprocess.Popen(serve, cwd=ROOT, stdin=PIPE, stdout=PIPE, text=True) as server:
        assert server.stdout
        port = server.stdout.readline().strip()
        elapsed, _ = run_module("bare_grpc", "send", folder, port, TLS_NAME, weights)
    require((folder / "received").stat().st_size == weights.stat().st_size, "the whole stream")
    return elapsed


def _speed(bench: Bench, weights: Path, transfer: Callable[[Path, Path], float]) -> float:
    os.sync()  # Or one contender would pay for writing out the last one's file.
    with bench.folder() as folder:
        return weights.stat().st_size / 1e6 / transfer(folder, weights)


def measure(bench: Bench) -> Iterator[Row]:
    require(all(map(shutil.which, ("age", "openssl"))), "age and openssl to be installed")
    transfers = {
        "`upload`": _ours,
        "`upload` after `seal`": partial(_ours, seal_first=True),
        "`age` over TCP": _age,
        "bare grpcio with TLS": _bare_grpc,
    }
    with bench.folder() as folder:
        weights, size = folder / "weights.bin", bench.scaled(_MEBIBYTES)
        with weights.open("wb") as file:
            file.writelines(os.urandom(MIB) for _ in range(size))
        whole, presealed, age, bare = bench.in_turn(transfers, partial(_speed, bench, weights))
    work = f"Upload {size:,} MiB, sealed, and hashed at both ends"
    yield Row(work, "MB/s", whole, age, at_least=2)
    yield Row("The same", "MB/s", whole, bare, at_least=0.75)
    yield Row("The same, sealed and hashed before launch", "MB/s", presealed, age)
    yield Row("The same", "MB/s", presealed, bare)
