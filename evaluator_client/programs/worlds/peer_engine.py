"""Greedy replies from a chat model that the evaluator brings."""

from collections.abc import Sequence

import transformers

from evaluator_client.programs.judging.batches import in_batches
from evaluator_client.programs.judging.checkpoint import Checkpoint
from evaluator_client.programs.judging.writing import GreedyWriter
from evaluator_client.programs.worlds.scenario import PeerModel
from orchestrator.confined.program import GenerateRequest, Generation, Message
from orchestrator.protocol.errors import BadInput

_TOO_LONG = Generation(stop_reason="too_long")
_FAILED = Generation(stop_reason="error")
_PROBE = GenerateRequest((Message("system", "Be brief."), Message("user", "Is the shop open?")))


class PeerEngine:
    def __init__(self, checkpoint: Checkpoint, spec: PeerModel) -> None:
        self._checkpoint, self._batch_size = checkpoint, spec.batch_size
        network = checkpoint.network(transformers.MODEL_FOR_CAUSAL_LM_MAPPING, "a chat model")
        self._writer = GreedyWriter(checkpoint, network, spec.max_new_tokens)
        try:
            shows_prompt = all(turn.content in self._chat(_PROBE) for turn in _PROBE.messages)
        except Exception:  # a template can fail in any way it likes
            shows_prompt = False
        if not shows_prompt:
            problem = "the peer's chat template is missing, fails, or leaves out the prompt"
            raise BadInput("bad_peer_model", problem, "Use a chat model.")

    def generate(self, requests: Sequence[GenerateRequest]) -> list[Generation]:
        tokenizer = self._checkpoint.tokenizer
        prompts = [
            tokenizer.encode(self._chat(each), add_special_tokens=False, verbose=False)
            for each in requests
        ]
        room = self._writer.room
        fitting = [ids for ids in prompts if len(ids) <= room]
        written = iter(in_batches(self._writer.write, fitting, self._batch_size, len))
        return [(next(written) or _FAILED) if len(ids) <= room else _TOO_LONG for ids in prompts]

    def _chat(self, request: GenerateRequest) -> str:
        """One user's turn, since some templates have no system role."""
        content = self._checkpoint.as_text("\n\n".join(turn.content for turn in request.messages))
        text: str = self._checkpoint.tokenizer.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True, tokenize=False
        )
        return text
