"""The decoding loop. Each row has its own limit, stops and dice, and leaves when it is done."""

import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from orchestrator.confined.program import StopReason
from owner_client.programs.transformers.allowance import Allowance, Limits
from owner_client.programs.transformers.batching import attempt, run_batched
from owner_client.programs.transformers.caches import SPARE_COLUMNS, stacked
from owner_client.programs.transformers.forward import Forward
from owner_client.programs.transformers.prefill import prefill

_CPU_CACHE_BYTES, _GPU_CACHE_BYTES = 4 << 30, 32 << 30
# For a cache whose size is not known: a batch's prompt tokens, and again its new ones.
_TOKENS_PER_BATCH = 32_768


def cache_budget(device: str, memory_mib: int) -> int:
    """What a batch's keys and values may grow to, if every row runs to its limit.

    Joining holds them twice. A full GPU raises an error, and smaller batches follow, but a program
    that passes its `memory_mib` is killed.
    """
    return _GPU_CACHE_BYTES if device == "cuda" else min(_CPU_CACHE_BYTES, (memory_mib << 20) // 4)


@dataclass(frozen=True)
class Prompted:
    ids: list[int]
    limits: Limits
    temperature: float
    seed: int


@dataclass
class Continuation:
    ids: list[int] = field(default_factory=list)
    reason: StopReason = "length"
    has_thought: bool = False


class _Row:
    def __init__(self, job: Prompted, decode: Callable[[list[int]], str]) -> None:
        self.job = job
        self.allowance = Allowance(job.limits, decode)
        self.result = Continuation()
        self.is_done = False
        # The prompt is part of the seed, or all the items of a run would share one set of throws.
        self._dice = random.Random(f"{job.seed} {job.ids}")

    @property
    def length(self) -> int:
        return len(self.job.ids) + len(self.result.ids)

    @property
    def tokens_left(self) -> int:
        return max(1, self.job.limits.total - len(self.result.ids))

    def sample(self, logits: torch.Tensor) -> int:
        shifted = logits.double() - logits.max()
        totals = (shifted / self.job.temperature).exp().cumsum(-1)
        return int(torch.searchsorted(totals, totals[-1] * self._dice.random(), right=True))


@dataclass(frozen=True)
class _Batch:
    """Rows whose every token the network has seen, and its logits for the next."""

    rows: list[_Row]
    ids: torch.Tensor
    mask: torch.Tensor
    logits: torch.Tensor
    cache: Any


@dataclass(frozen=True)
class Decoder:
    forward: Forward
    end_ids: Collection[int]
    decode: Callable[[list[int]], str]
    batch_size: int
    cache_bytes: int

    @torch.inference_mode()
    def __call__(self, jobs: Sequence[Prompted]) -> list[Continuation | None]:
        """None marks a job that fails even alone."""
        rows = [_Row(job, self.decode) for job in jobs]
        if self.batch_size > 1 and attempt(lambda: self.forward.plain_bytes_per_token > 0):
            attempt(self._run_continuously, rows)
        left = [row.job for row in rows if not row.is_done]
        size = min([self.batch_size, *(_TOKENS_PER_BATCH // job.limits.total for job in left)])
        rest = iter(run_batched(self._run_as_one, left, size, _TOKENS_PER_BATCH))
        return [row.result if row.is_done else next(rest) for row in rows]

    def _run_as_one(self, jobs: list[Prompted]) -> list[Continuation]:
        """Works with any kind of cache."""
        rows = [_Row(job, self.decode) for job in jobs]
        ids, mask = self.forward.pad([job.ids for job in jobs])
        batch: _Batch | None = _Batch(rows, ids, mask, *self.forward.step(ids, mask, None))
        while batch:
            batch = self._advance(batch)
        return [row.result for row in rows]

    def _run_continuously(self, rows: list[_Row]) -> None:
        """Waiting rows take the places of finished ones, so the batch stays nearly full."""
        waiting = sorted(rows, key=lambda row: -row.length)
        batch = None
        while batch or waiting:
            if waiting and (places := self._free_places(batch, waiting)):
                batch, waiting = self._joined(batch, waiting[:places]), waiting[places:]
            assert batch
            batch = self._advance(batch)

    def _free_places(self, batch: _Batch | None, waiting: list[_Row]) -> int:
        """Joining copies the cache, so it waits until a quarter of the places are free."""
        active = batch.rows if batch else []
        rows = [*active, *waiting[: self.batch_size]]
        width = max(row.length for row in rows) + max(row.tokens_left for row in rows)
        room = self.cache_bytes // self.forward.plain_bytes_per_token
        places = max(1, min(self.batch_size, room // (width + SPARE_COLUMNS)))
        free = places - len(active)
        return free if 4 * free >= places else 0

    def _joined(self, batch: _Batch | None, new: list[_Row]) -> _Batch:
        rows = [*(batch.rows if batch else []), *new]
        ids, mask = self.forward.pad([row.job.ids + row.result.ids for row in rows])
        parts = [(batch.logits, batch.cache)] if batch else []
        parts += prefill(self.forward, [row.job.ids for row in new])
        cache = stacked([(each, each.get_seq_length()) for _, each in parts], ids.shape[1])
        return _Batch(rows, ids, mask, torch.cat([logits for logits, _ in parts]), cache)

    def _advance(self, batch: _Batch) -> _Batch | None:
        """Give each row a token. None once all are done."""
        rows, ids, mask = batch.rows, batch.ids, batch.mask
        tokens = _choose(rows, batch.logits)
        for row, token in zip(rows, tokens, strict=True):
            row.is_done = not self._goes_on(row, token)
        going = _closed_up(rows)
        if not going:
            return None
        if len(going) < len(rows):
            kept = torch.tensor(going, device=mask.device)
            batch.cache.reorder_cache(kept)
            rows, ids, mask = [rows[n] for n in going], ids[kept], mask[kept]
        column = torch.tensor([[tokens[n]] for n in going], device=mask.device)
        ids = torch.cat([ids, column], dim=1)
        mask = torch.cat([mask, torch.ones_like(column)], dim=1)
        return _Batch(rows, ids, mask, *self.forward.step(ids, mask, batch.cache))

    def _goes_on(self, row: _Row, token: int) -> bool:
        is_end = token in self.end_ids
        if not is_end:
            row.result.ids.append(token)
            if row.allowance.goes_on(row.result.ids):
                return True
        ids, reason = row.allowance.settled(row.result.ids, is_end)
        row.result = Continuation(ids, reason, row.allowance.has_thought)
        return False


def _closed_up(rows: list[_Row]) -> list[int]:
    """The places of the rows that go on. The last fill the gaps, so that the rest stay put."""
    going = [n for n, row in enumerate(rows) if not row.is_done]
    return [going.pop() if row.is_done else n for n, row in enumerate(rows[: len(going)])]


def _choose(rows: list[_Row], logits: torch.Tensor) -> list[int]:
    best = logits.max(dim=-1)
    if not best.values.isfinite().all():
        raise FloatingPointError("the network's output overflowed")
    tokens: list[int] = best.indices.tolist()
    return [
        row.sample(logits[n]) if row.job.temperature > 0 else tokens[n]
        for n, row in enumerate(rows)
    ]
