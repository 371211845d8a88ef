"""Repeats a party's `run` until it ends, killing it at each new point where it has an effect.

Usage: python -m tests.crashing_client RECORD ROLE FLAG...
"""

import os
import signal
import sys
from pathlib import Path

import evaluator_client.cli
import owner_client.cli
from orchestrator.session.connection import Connection
from tests.warm_server import warm_up

record, role, *flags = sys.argv[1:]


def die_once_at(point):
    if point not in Path(record).read_text().splitlines():
        with open(record, "a") as file:
            print(point, file=file)
        os.kill(os.getpid(), signal.SIGKILL)


def trap(owner, name, describe):
    original = getattr(owner, name)

    def trapped(*arguments):
        die_once_at(f"before {describe(*arguments)}")
        result = original(*arguments)
        die_once_at(f"after {describe(*arguments)}")
        return result

    setattr(owner, name, trapped)


trap(Connection, "send", lambda self, method, *_: method)
trap(Connection, "send_segments", lambda self, name, *_: f"segments of {name.bundle}")
for call in ("replace", "link", "rename"):
    trap(os, call, lambda source, target: f"writing {Path(target).name}")

command = {"owner": owner_client.cli.main, "evaluator": evaluator_client.cli.main}[role]
warm_up()
while child := os.fork():
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code != -signal.SIGKILL:
        sys.exit(code)
command(["run", "--yes", "--skip-rehearsal", *flags])
