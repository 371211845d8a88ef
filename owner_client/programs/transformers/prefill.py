"""Reads prompts with little waste: their common start once, and the rest in groups of a length."""

from collections.abc import Iterator
from typing import Any

import torch

from owner_client.programs.transformers.caches import stacked
from owner_client.programs.transformers.forward import Forward

# A processor is quickest on what fits its caches, and a GPU on as much as it can get.
_GROUP_TOKENS = {"cpu": 1024, "cuda": 16_384}
_SHORTEST_SHARED_START = 8


def _shared_start(rows: list[list[int]]) -> int:
    """Each row keeps its last token, which has to be run for its logits."""
    first, last, limit = min(rows), max(rows), min(map(len, rows)) - 1
    length = next((n for n in range(limit) if first[n] != last[n]), limit)
    return length if len(rows) > 1 and length >= _SHORTEST_SHARED_START else 0


def prefill(forward: Forward, rows: list[list[int]]) -> Iterator[tuple[torch.Tensor, Any]]:
    """The next token's logits and the cache, for one run of `rows` after another.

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
