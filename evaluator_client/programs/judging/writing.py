"""Greedy decoding in batches, for a model that the evaluator brings."""

from typing import Any

import torch

from evaluator_client.programs.judging.checkpoint import Checkpoint
from evaluator_client.programs.judging.thoughts import ThoughtDecoder
from orchestrator.confined.program import Generation
from orchestrator.confined.thinking import opens_thought, split_thinking

# What a model that thinks gets besides max_new_tokens, as far as its context has room.
THINKING_TOKENS = 4096

_TOKENS_OF_A_TAG = 16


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
        self._decode = ThoughtDecoder(self._tokenizer)

    def write(self, prompts: list[list[int]]) -> list[Generation]:
        """Each reply, with any thought apart. Where a thought ran out of tokens, it gets more."""
        replies = self._replies(prompts, self._max_new_tokens)
        by_budget: dict[int, list[int]] = {}
        for n, reply in enumerate(replies):
            if reply.stop_reason == "length" and reply.thinking:
                spare = self.room - len(prompts[n]) * self._continues_prompt
                by_budget.setdefault(min(THINKING_TOKENS, spare), []).append(n)
        for budget, numbers in by_budget.items():
            longer = self._replies([prompts[n] for n in numbers], self._max_new_tokens + budget)
            for n, reply in zip(numbers, longer, strict=True):
                replies[n] = reply
        return replies

    @torch.inference_mode()
    def _replies(self, prompts: list[list[int]], max_new_tokens: int) -> list[Generation]:
        inputs = self._tokenizer.pad({"input_ids": prompts}, return_tensors="pt")
        written = self._network.generate(
            **inputs.to(self._network.device),
            do_sample=False,
            num_beams=1,
            max_new_tokens=max_new_tokens,
            eos_token_id=self._ends,
            pad_token_id=self._tokenizer.pad_token_id,
        )
        start = inputs.input_ids.shape[1] if self._continues_prompt else 1
        return list(map(self._reply, prompts, written[:, start:].tolist()))

    def _reply(self, prompt: list[int], ids: list[int]) -> Generation:
        end = next((n for n, token in enumerate(ids) if token in self._ends), None)
        text = self._decode(ids[:end])
        opened = opens_thought(self._decode(prompt[-_TOKENS_OF_A_TAG:]))
        split = split_thinking(text, opened)
        # A thought may be cut off before its first word, or be empty.
        thought = split.thinking or ("\n" if split.text != text or split.is_open else "")
        return Generation(split.text, "length" if end is None else "stop", thinking=thought)
