"""The chat models that the evaluator brings. They run in its sandbox, and never see the broker."""

from collections.abc import Iterable, Sequence

from evaluator_client.programs.worlds.guard import Loaded
from evaluator_client.programs.worlds.players import Generate
from evaluator_client.programs.worlds.scenario import MODEL
from orchestrator.confined.assets import in_any_case
from orchestrator.confined.extras import require_extra
from orchestrator.confined.program import GenerateRequest, Generation, Message
from orchestrator.protocol.errors import BadInput

_FOLDER = "models"
_PROBE = GenerateRequest((Message("system", "Be brief."), Message("user", "Is the shop open?")))


def load_peers(
    loaded: Loaded, conditions: Iterable[str], device: str, stand_in: str = ""
) -> dict[str, Generate]:
    """The models that play in these conditions. The "meta" device checks them without weights."""
    scenario = loaded.scenario
    players = {scenario.player(seats, name) for name in conditions for seats in scenario.agents}
    wanted = sorted(player for player in {*players, stand_in} if player.startswith(MODEL))
    return {player: _Peer(loaded, player.removeprefix(MODEL), device).generate for player in wanted}


class _Peer:
    """Its replies are greedy."""

    def __init__(self, loaded: Loaded, name: str, device: str) -> None:
        folder, spec = in_any_case(loaded.folder, f"{_FOLDER}/{name}"), loaded.scenario.models[name]
        if not folder.is_dir():
            advice = "Put a folder from save_pretrained() there, or a link to a hub snapshot."
            raise BadInput("no_peer_model", f"the scenario's model has no folder {folder}", advice)
        require_extra("hf", "a scenario's own model", "torch", "transformers", "accelerate")
        # Importing torch takes seconds, and most scenarios have no model.
        import transformers

        from evaluator_client.judges.checkpoint import Checkpoint, GreedyWriter

        dtype = spec.dtype or ("bfloat16" if device == "cuda" else "float32")
        self._checkpoint = checkpoint = Checkpoint(folder, dtype, device, "peer")
        network = checkpoint.network(transformers.MODEL_FOR_CAUSAL_LM_MAPPING, "a chat model")
        self._writer = GreedyWriter(checkpoint, network, spec.max_new_tokens, spec.batch_size)
        try:
            shows_prompt = all(turn.content in self._chat(_PROBE) for turn in _PROBE.messages)
        except Exception:  # a template can fail in any way it likes
            shows_prompt = False
        if not shows_prompt:
            problem = "the peer's chat template is missing, fails, or leaves out the prompt"
            raise BadInput("bad_peer_model", problem, "Use a chat model.")

    def generate(self, requests: Sequence[GenerateRequest]) -> list[Generation]:
        return self._writer.write([self._chat(request) for request in requests])

    def _chat(self, request: GenerateRequest) -> str:
        """One user's turn, since some templates have no system role."""
        content = self._checkpoint.as_text("\n\n".join(turn.content for turn in request.messages))
        return self._checkpoint.chat(user=content)
