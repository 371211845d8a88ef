"""The server's command line and environment, with the plan's placeholders filled in."""

import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.confined.program import ProgramContext
from orchestrator.protocol.errors import BadInput
from owner_client.programs.server.settings import Settings

HOST = "127.0.0.1"

_PLACEHOLDER = re.compile(r"\{([a-z_]+)\}")
_IN_WEIGHTS = re.compile(r"\{weights\}/([^\s:,\"']+)")
# Where a confined program looks for commands.
_PATH = (os.path.dirname(sys.executable), "/usr/local/bin", "/usr/bin", "/bin")
# A server that tried to reach its hub or its makers would only wait for a timeout.
_OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": HOST,
}


@dataclass(frozen=True)
class Command:
    words: list[str]
    environment: dict[str, str]


def build(settings: Settings, weights: Path, port: int, context: ProgramContext) -> Command:
    values = {
        "weights": weights,
        "host": HOST,
        "port": port,
        "context_tokens": context.context_tokens,
    }

    def fill(found: re.Match[str]) -> str:
        if found[1] not in values:
            known = ", ".join(f"{{{name}}}" for name in values)
            problem = f"the server's command has the unknown placeholder {found[0]}"
            raise BadInput("bad_command", problem, f"Choose from {known}.")
        return str(values[found[1]])

    words = [_PLACEHOLDER.sub(fill, word) for word in settings.command]
    variables = dict(_PLACEHOLDER.sub(fill, each).split("=", 1) for each in settings.environment)
    if not any("{port}" in each for each in settings.command + settings.environment):
        problem = "the server's command does not say which port to listen on"
        raise BadInput("bad_command", problem, "Add an option such as --port {port}.")
    return Command(words, _OFFLINE | variables)


def describe(settings: Settings, path: Path, context: ProgramContext) -> dict[str, Any]:
    """Refuse a command that could not start in the sandbox, as far as that shows from here."""
    build(settings, path, 0, context)
    for name in _IN_WEIGHTS.findall(" ".join(settings.command + settings.environment)):
        # One file arrives in a folder of its own, and hidden files at the top stay at home.
        travels = (path / name).exists() if path.is_dir() else name == path.name
        if name.startswith(".") or not travels:
            problem = f"the server's command names {name}, which is not among the weights"
            raise BadInput("not_found", problem, "Add it, or correct the plan's command.")
    program = settings.command[0]
    if program.startswith("{weights}/"):
        return {"server": program, "server_from": "the weights"}
    found = shutil.which(program, path=os.pathsep.join(_PATH))
    if not found or os.path.dirname(found) not in _PATH:
        raise BadInput(
            "server_not_found",
            f"the sandbox would not find {program}: it looks in {', '.join(_PATH)}",
            "Install it there, or put it among the weights and name it as {weights}/NAME.",
        )
    return {"server": found, "server_from": "this machine; the enclave's image must have it too"}
