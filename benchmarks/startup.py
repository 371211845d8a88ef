"""How long `--help` takes, beside a Python that only imports the command-line library."""

import subprocess
import sys
from collections.abc import Iterator

from benchmarks.harness import Bench, Row, seconds
from benchmarks.stage import command_line
from orchestrator.protocol.parties import Role


def _milliseconds(command: list[str]) -> float:
    return 1000 * seconds(lambda: subprocess.run(command, capture_output=True, check=True))


def measure(bench: Bench) -> Iterator[Row]:
    commands = {
        "`import click`": [sys.executable, "-c", "import click"],
        "`blindeval`": command_line(None, "--help"),
        "`blindeval-owner`": command_line(Role.OWNER, "--help"),
    }
    bare, *ours = bench.in_turn(commands, _milliseconds)
    for each in ours:
        yield Row("`--help`", "ms", each, bare)
