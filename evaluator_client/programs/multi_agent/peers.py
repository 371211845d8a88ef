"""Finds the models that the evaluator brings. They run in its sandbox, and never see the broker."""

from collections.abc import Iterable

from evaluator_client.programs.file_names import in_any_case
from evaluator_client.programs.multi_agent.loading import Loaded
from evaluator_client.programs.multi_agent.playing import Generate
from evaluator_client.programs.multi_agent.scenario import MODEL
from orchestrator.confined.extras import require_extra
from orchestrator.protocol.errors import BadInput

FOLDER = "models"


def load_peers(loaded: Loaded, players: Iterable[str], device: str) -> dict[str, Generate]:
    """The models among `players`. The "meta" device checks them, and reads no weights."""
    wanted = sorted({player for player in players if player.startswith(MODEL)})
    return {player: _load(loaded, player.removeprefix(MODEL), device) for player in wanted}


def players_in(loaded: Loaded, conditions: Iterable[str]) -> list[str]:
    scenario = loaded.scenario
    return [scenario.player(seats, name) for name in conditions for seats in scenario.agents]


def _load(loaded: Loaded, name: str, device: str) -> Generate:
    folder, spec = in_any_case(loaded.folder, f"{FOLDER}/{name}"), loaded.scenario.models[name]
    if not folder.is_dir():
        advice = "Put a folder from save_pretrained() there, or a link to a hub snapshot."
        raise BadInput("no_peer_model", f"the scenario's model has no folder {folder}", advice)
    require_extra("hf", "a scenario's own model", "torch", "transformers", "accelerate")
    # Importing torch takes seconds, and most scenarios have no model.
    from evaluator_client.programs.judging.checkpoint import Checkpoint
    from evaluator_client.programs.multi_agent.peer_engine import PeerEngine

    dtype = spec.dtype or ("bfloat16" if device == "cuda" else "float32")
    return PeerEngine(Checkpoint(folder, dtype, device, "peer"), spec).generate
