"""Greedy replies from a chat model that the evaluator brings."""

from collections.abc import Sequence

import transformers

from evaluator_client.judges.checkpoint import Checkpoint, GreedyWriter
from evaluator_client.programs.worlds.scenario import PeerModel
from orchestrator.confined.program import GenerateRequest, Generation, Message
from orchestrator.protocol.errors import BadInput

_PROBE = GenerateRequest((Message("system", "Be brief."), Message("user", "Is the shop open?")))


class PeerEngine:
    def __init__(self, checkpoint: Checkpoint, spec: PeerModel) -> None:
        self._checkpoint = checkpoint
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
