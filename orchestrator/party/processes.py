"""What it takes to start the simulator or a rehearsal on this machine."""

import sys

from orchestrator.protocol.errors import Refused


def python_module(name: str) -> list[str]:
    """The command that runs one of our modules. The current folder stays off its path."""
    return [sys.executable, "-P", "-m", name]


def require_linux(what: str) -> None:
    if sys.platform != "linux":
        advice = "Use a Linux machine, a container or WSL 2."
        raise Refused("needs_linux", f"{what} runs on Linux only", advice)
