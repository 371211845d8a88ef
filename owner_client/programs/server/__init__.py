"""`stock:server`: starts the owner's OpenAI-compatible server, and passes on the broker's calls.

The command is the owner's code. The `namespaced` sandbox is what contains it.
"""

from pathlib import Path
from typing import Any

from orchestrator.confined.hugging_face.folder import refuse_incomplete
from orchestrator.confined.program import ProgramContext
from orchestrator.confined.stock import StockModel
from owner_client.programs.server.process import Server, Settings, describe_command
from owner_client.programs.server.relay import Relay


def load(weights_dir: Path) -> Relay:
    """The entry point. It returns once the server has answered each call that the plan offers."""
    context = ProgramContext.current()
    server = Server(Settings.of(context.settings), weights_dir, context)
    try:
        return Relay(server, context)
    except BaseException:
        server.stop()
        raise


def check(path: Path, context: ProgramContext) -> dict[str, Any]:
    """Check the command without starting it. `rehearse` starts it, confined."""
    settings = Settings.of(context.settings)
    refuse_incomplete(path)
    thinks = "`rehearse --show-log` starts the server, and says"
    return {
        **describe_command(settings, path, context),
        "thinks": thinks,
        "settings": settings.model_dump(),
    }


PROGRAM = StockModel(load=load, check=check, settings=Settings)
