"""Keys and values of plain attention, which can be cut, joined and grown in place."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer

_SPARE_COLUMNS = 32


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
            more = (0, 0, 0, end - start + _SPARE_COLUMNS)
            pad = torch.nn.functional.pad
            self._room = pad(self.keys, more), pad(self.values, more)
        for room, new in zip(self._room, (keys, values), strict=True):
            room[:, :, start:end] = new
        self.keys, self.values = (room[:, :, :end] for room in self._room)
        return self.keys, self.values

    def reorder_cache(self, rows: torch.Tensor) -> None:
        end = self.keys.shape[2]
        self._room = self._room[0][rows], self._room[1][rows]
        self.keys, self.values = (room[:, :, :end] for room in self._room)


def is_plain(cache: Any) -> bool:
    """Whether every layer holds one key and one value for each token, and nothing else."""
    return type(cache) is DynamicCache and all(
        type(layer) is DynamicLayer and layer.is_initialized and layer.keys.dim() == 4
        for layer in cache.layers
    )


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
