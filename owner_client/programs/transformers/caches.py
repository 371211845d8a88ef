"""Keys and values of plain attention, which can be cut, joined and grown in place."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer

SPARE_COLUMNS = 64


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
