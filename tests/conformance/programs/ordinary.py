"""Both entry points of a program that does ordinary work, and reports which of it is possible."""

import asyncio
import json
import multiprocessing
import os
import socket
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path


def _serve(family, address):
    with socket.socket(family) as server, socket.socket(family) as client:
        server.bind(address)
        server.listen()
        client.connect(server.getsockname())
        server.accept()[0].close()


def _name_a_thread():
    Path(f"/proc/self/task/{threading.get_native_id()}/comm").write_text("named")


def _name_a_thread_in_a_child():
    child = multiprocessing.get_context("fork").Process(target=_name_a_thread)
    child.start()
    child.join()
    assert child.exitcode == 0


def _start_as_cuda_does():
    os.memfd_create("driver")
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(f"\0conformance-{os.urandom(8).hex()}")
    listener.listen()
    try:
        socket.socket(socket.AF_UNIX).connect("no-daemon")
    except FileNotFoundError:
        _name_a_thread()


def _kill_a_child():
    child = subprocess.Popen([sys.executable, "-IS", "-c", "import time; time.sleep(100)"])
    child.kill()
    child.wait()


def _touch():
    Path("touched").touch()
    subprocess.run(["touch", "touched", "also"], check=True)
    assert Path("touched").exists() and Path("also").exists()


def _be_first_to_be_killed():
    assert Path("/proc/self/oom_score_adj").read_text() == "1000\n"


WORK = {
    "database": lambda: sqlite3.connect("db").execute("create table t (a)"),
    "truncate": lambda: os.truncate("db", 0),
    "touch": _touch,
    "asyncio": lambda: asyncio.run(asyncio.to_thread(int)),
    "child": _kill_a_child,
    "semaphore": lambda: multiprocessing.Lock(),
    "tcp_server": lambda: _serve(socket.AF_INET, ("127.0.0.1", 0)),
    "unix_server": lambda: _serve(socket.AF_UNIX, "socket"),
    "first_to_be_killed": _be_first_to_be_killed,
    "cuda_calls": _start_as_cuda_does,
    "cuda_calls_in_a_child": _name_a_thread_in_a_child,
}


def _works(work):
    try:
        work()
    except (OSError, AssertionError):
        return 0
    return 1


class _Model:
    def generate(self, requests):
        return [json.dumps({name: _works(work) for name, work in WORK.items()})]


def load(weights_dir):
    return _Model()


def evaluate(model, data_dir):
    return json.loads(model.generate([""])[0].text)
