"""A party's `run`, with faults at the points where it has an effect. It is restarted if killed.

Usage: python -m tests.faulty_client SCHEDULE ROLE FLAG...

SCHEDULE is a JSON file. `kill` and `cut` are the shares of all points that get those faults, chosen
by `seed`, and at the point `away` the party leaves. Each fault strikes once, and is then listed in
the file `record`. A cut touches the file `down`, which the test's relay watches.
"""

import json
import os
import random
import signal
import sys
from pathlib import Path

import evaluator_client.cli
import owner_client.cli
from orchestrator.party.connection import Connection
from orchestrator.party.outage import Unreachable
from tests.warm_server import warm_up

AWAY = 75


def strikes(fault, point):
    event, record = f"{fault} {point}", Path(schedule["record"])
    is_due = random.Random(f"{schedule['seed']} {role} {event}").random() < schedule[fault]
    if not is_due or event in record.read_text().splitlines():
        return False
    with record.open("a") as file:
        print(event, file=file)
    return True


def reach(point, on_the_link):
    if point == schedule["away"]:
        os._exit(AWAY)
    if strikes("kill", point):
        os.kill(os.getpid(), signal.SIGKILL)
    if on_the_link and strikes("cut", point):
        Path(schedule["down"]).touch()
        if point.startswith("after"):
            raise Unreachable("the relay")  # The call took effect, and its reply is lost.


def trap(owner, name, describe):
    original = getattr(owner, name)

    def trapped(*arguments):
        reach(f"before {describe(*arguments)}", owner is Connection)
        result = original(*arguments)
        reach(f"after {describe(*arguments)}", owner is Connection)
        return result

    setattr(owner, name, trapped)


if __name__ == "__main__":
    schedule, role, flags = json.loads(Path(sys.argv[1]).read_text()), sys.argv[2], sys.argv[3:]
    trap(Connection, "send", lambda self, method, *_: method)
    trap(Connection, "send_segments", lambda self, name, *_: f"segments of {name.bundle}")
    trap(Connection, "read_program", lambda self: "ReadProgram")
    for call in ("replace", "link", "rename"):
        trap(os, call, lambda source, target: f"writing {Path(target).name}")
    command = {"owner": owner_client.cli.main, "evaluator": evaluator_client.cli.main}[role]
    warm_up()
    while child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code != -signal.SIGKILL:
            sys.exit(code)
    command(["run", "--yes", "--skip-rehearsal", *flags])
