"""Passes through the network, and the cache of keys and values that they leave."""

import inspect
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from transformers import GenerationMixin
from transformers.cache_utils import DynamicCache, DynamicLayer

# A processor is quickest on what fits its caches, and a GPU on as much as it can get.
_GROUP_TOKENS = {"cpu": 1024, "cuda": 16_384}
_SHORTEST_SHARED_START = 8

SPARE_COLUMNS = 64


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


def _shared_start(rows: list[list[int]]) -> int:
    """Each row keeps its last token, which has to be run for its logits."""
    first, last, limit = min(rows), max(rows), min(map(len, rows)) - 1
    length = next((n for n in range(limit) if first[n] != last[n]), limit)
    return length if len(rows) > 1 and length >= _SHORTEST_SHARED_START else 0


def prefill(forward: Forward, rows: list[list[int]]) -> Iterator[tuple[torch.Tensor, Any]]:
    """The next token's logits and the cache, for one run of `rows` after another.

    The rows' common start is read once, and the rest in groups of a similar length.
    The rows come longest first, and the network's cache must be a plain one.
    """
    shared = _shared_start(rows)
    start = forward.step(*forward.pad([rows[0][:shared]]), None)[1] if shared else None
    while rows:
        width = len(rows[0])
        count = max(1, _GROUP_TOKENS[forward.device.type] // (width - shared))
        group, rows = rows[:count], rows[count:]
        # Padding pushes a shorter row's start to the right, where part of it is run again.
        parts = [(start, max(0, shared - (width - len(row)))) for row in group]
        cache = stacked(parts, shared) if shared else None
        yield forward.step(*forward.pad(group), cache, width - shared)


class _GrowingLayer(DynamicLayer):  # type: ignore[misc]
    """Its parent copies every key and value at every step. This one keeps room to spare."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor) -> None:
        super().__init__()
        self.lazy_initialization(keys, values)
        self.keys, self.values = self._room = keys, values

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        start = self.keys.shape[2]
        end = start + keys.shape[2]
        if end > self._room[0].shape[2]:
            more = (0, 0, 0, end - start + SPARE_COLUMNS)
            pad = torch.nn.functional.pad
            self._room = pad(self.keys, more), pad(self.values, more)
        for room, new in zip(self._room, (keys, values), strict=True):
            room[:, :, start:end] = new
        self.keys, self.values = (room[:, :, :end] for room in self._room)
        return self.keys, self.values

    def reorder_cache(self, rows: torch.Tensor) -> None:
        """Keeps `rows`, and copies only those that change their place."""
        end = self.keys.shape[2]
        moved = rows.ne(torch.arange(len(rows), device=rows.device)).nonzero()[:, 0]
        for room in self._room:
            room[moved] = room[rows[moved]]
        self._room = self._room[0][: len(rows)], self._room[1][: len(rows)]
        self.keys, self.values = (room[:, :, :end] for room in self._room)


def plain_bytes(cache: Any) -> int:
    """Its size if each layer holds one key and one value a token, and nothing else. Otherwise 0."""
    is_plain = type(cache) is DynamicCache and all(
        type(layer) is DynamicLayer and layer.is_initialized and layer.keys.dim() == 4
        for layer in cache.layers
    )
    return sum(each.keys.nbytes + each.values.nbytes for each in cache.layers) if is_plain else 0


def stacked(parts: Sequence[tuple[Any, int]], width: int) -> Any:
    """One cache of `width` columns, from the first so many columns of each of several.

    All end in the last column. What lies further left than `width` must be padding.
    """

    def stack(number: int, name: str) -> torch.Tensor:
        tensors = [getattr(cache.layers[number], name)[:, :, :used] for cache, used in parts]
        pad = torch.nn.functional.pad
        return torch.cat([pad(each, (0, 0, width - each.shape[2], 0)) for each in tensors])

    cache = DynamicCache()
    cache.layers = [
        _GrowingLayer(stack(number, "keys"), stack(number, "values"))
        for number in range(len(parts[0][0].layers))
    ]
    return cache
