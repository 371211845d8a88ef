"""Reads prompts with little waste: their common start once, and the rest in groups of a length."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from owner_client.programs.hf.caches import stacked
from owner_client.programs.hf.forward import Forward

# A processor is quickest on what fits its caches, and a GPU on as much as it can get.
_GROUP_TOKENS = {"cpu": 1024, "cuda": 16_384}
_SHORTEST_SHARED_START = 8


def prefill(forward: Forward, rows: list[list[int]]) -> Iterator[tuple[torch.Tensor, Any]]:
    """The next token's logits and the cache, for one run of `rows` after another.

    The rows come longest first, and the network's cache must be a plain one.
    """
    # Each row keeps its last token, which has to be run for its logits.
    common: Sequence[int] = os.path.commonprefix([row[:-1] for row in rows])
    shared = len(common) if len(rows) > 1 and len(common) >= _SHORTEST_SHARED_START else 0
    start = forward.step(*forward.pad([rows[0][:shared]]), None)[1] if shared else None
    while rows:
        width = len(rows[0])
        count = max(1, _GROUP_TOKENS[forward.device.type] // (width - shared))
        group, rows = rows[:count], rows[count:]
        # Padding pushes a shorter row's start to the right, where part of it is run again.
        parts = [(start, max(0, shared - (width - len(row)))) for row in group]
        cache = stacked(parts, shared) if shared else None
        yield forward.step(*forward.pad(group), cache, width - shared)
