"""One pass through the network."""

import inspect
from functools import cached_property
from typing import Any

import torch
from transformers import GenerationMixin

from owner_client.programs.transformers.caches import plain_bytes


class Forward:
    """Calls the network on left-padded rows, so that every row ends in the last column."""

    def __init__(self, network: Any) -> None:
        self._network = network
        self._accepted = inspect.signature(network.forward).parameters
        self._vocabulary = network.get_input_embeddings().num_embeddings
        # Without position ids, padding could move a row's tokens to other positions. Two kinds
        # of rotary scaling follow the longest row, so its neighbours would change an answer.
        rotary = str(getattr(network.config.get_text_config(), "rope_parameters", ""))
        follows_longest = "longrope" in rotary or "dynamic" in rotary
        self.can_batch = "position_ids" in self._accepted and not follows_longest
        self.device: torch.device = network.device

    @cached_property
    def plain_bytes_per_token(self) -> int:
        """0 for a cache that cannot be cut and joined: windows, recurrent states and such."""
        prepare = type(self._network).prepare_inputs_for_generation
        if prepare is not GenerationMixin.prepare_inputs_for_generation:
            return 0
        return plain_bytes(self.step(*self.pad([[0]]), None)[1])

    def pad(self, rows: list[list[int]]) -> tuple[torch.Tensor, torch.Tensor]:
        """The token ids and their attention mask."""
        self.check_ids(rows)
        width = max(map(len, rows))
        ids = [[0] * (width - len(row)) + row for row in rows]
        mask = [[0] * (width - len(row)) + [1] * len(row) for row in rows]
        return torch.tensor(ids, device=self.device), torch.tensor(mask, device=self.device)

    def check_ids(self, rows: list[list[int]]) -> None:
        """On a GPU, an index out of range would spoil every later request too."""
        if max(map(max, rows)) >= self._vocabulary:
            raise IndexError("the tokenizer has a token that the network lacks")

    def last_logits(self, ids: torch.Tensor, mask: torch.Tensor, count: int) -> torch.Tensor:
        """The logits of the last `count` columns."""
        output = self._network(ids, use_cache=False, **self._options(mask, count))
        logits: torch.Tensor = output.logits[:, -count:]
        return logits

    def step(
        self, ids: torch.Tensor, mask: torch.Tensor, cache: Any, new: int = 1
    ) -> tuple[torch.Tensor, Any]:
        """The next token's logits, and a cache that covers all of `ids`.

        A `cache` that is given covers all but the last `new` columns.
        """
        # Each architecture knows what it needs to be given once it has a cache.
        inputs = self._network.prepare_inputs_for_generation(
            ids,
            next_sequence_length=None if cache is None else new,
            is_first_iteration=cache is None,
            cache=cache,
            use_cache=True,
            **self._options(mask, 1),
        )
        output = self._network(**inputs)
        return output.logits[:, -1], output.cache

    def _options(self, mask: torch.Tensor, keep: int) -> dict[str, Any]:
        optional = {"position_ids": (mask.cumsum(-1) - 1).clamp(min=0), "logits_to_keep": keep}
        accepted = {name: value for name, value in optional.items() if name in self._accepted}
        return {"attention_mask": mask, "return_dict": True, **accepted}
