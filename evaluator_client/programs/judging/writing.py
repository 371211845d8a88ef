"""Greedy decoding in batches, for a model that the evaluator brings."""

from typing import Any

import torch

from evaluator_client.programs.judging.checkpoint import Checkpoint


class GreedyWriter:
    """`room` is the most tokens that a prompt may have."""

    def __init__(self, checkpoint: Checkpoint, network: Any, max_new_tokens: int) -> None:
        self._network, self._tokenizer = network, checkpoint.tokenizer
        self._max_new_tokens = max_new_tokens
        self._continues_prompt = not checkpoint.config.is_encoder_decoder
        self.room = checkpoint.context_tokens - max_new_tokens * self._continues_prompt
        self._ends = checkpoint.end_ids(network)
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        self._tokenizer.padding_side = "left" if self._continues_prompt else "right"

    @torch.inference_mode()
    def write(self, prompts: list[list[int]]) -> list[tuple[str, bool]]:
        """Each reply, and whether the model finished it."""
        inputs = self._tokenizer.pad({"input_ids": prompts}, return_tensors="pt")
        written = self._network.generate(
            **inputs.to(self._network.device),
            do_sample=False,
            num_beams=1,
            max_new_tokens=self._max_new_tokens,
            eos_token_id=self._ends,
            pad_token_id=self._tokenizer.pad_token_id,
        )
        start = inputs.input_ids.shape[1] if self._continues_prompt else 1
        return [
            (
                self._tokenizer.decode(ids, skip_special_tokens=True),
                not set(ids).isdisjoint(self._ends),
            )
            for ids in written[:, start:].tolist()
        ]
