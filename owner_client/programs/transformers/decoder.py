"""The decoding loop. Each row has its own limits, stops and seed, and leaves when it is done.

A reply's thought has one budget. Its answer has another, and only the answer meets the stops.
"""

import random
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from orchestrator.confined.hugging_face.batches import in_batches, or_none
from orchestrator.confined.thinking import has_marker, may_open_thought
from orchestrator.protocol.programs import StopReason
from owner_client.chat.replies import Answer, read_answer
from owner_client.programs.transformers.forward import SPARE_COLUMNS, Forward, prefill, stacked

# A marker can take a token for each of its bytes, and have white space beside it.
MARKER_TOKENS = 32

_CPU_CACHE_BYTES, _GPU_CACHE_BYTES = 4 << 30, 32 << 30
# For a cache whose size is not known: a batch's prompt tokens, and again its new ones.
_TOKENS_PER_BATCH = 32_768


@dataclass(frozen=True)
class Job:
    """A prompt to continue. With no `thinking_tokens`, a thought counts against `answer_tokens`."""

    ids: list[int]
    temperature: float
    seed: int
    answer_tokens: int
    thinking_tokens: int
    room: int  # what the prompt leaves of the context
    stops: list[str]
    opened: bool  # the prompt ends inside a thought
    may_be_open: bool  # the model may think here with no opening tag

    @property
    def total(self) -> int:
        return min(self.room, self.answer_tokens + self.thinking_tokens)


class Row:
    """One reply as it grows. It is decoded whole only where it might end, or leave its thought."""

    def __init__(self, job: Job, decode: Callable[[list[int]], str]) -> None:
        self.job = job
        self.ids: list[int] = []
        self.reason: StopReason = "length"
        self.has_thought = self.is_done = False
        # The prompt is part of the seed, or all the items of a run would get the same draws.
        self._random = random.Random(f"{job.seed} {job.ids}")
        self._decode = decode
        self._thought_tokens = job.thinking_tokens or job.answer_tokens
        self._next_reading = min(self._thought_tokens, job.answer_tokens)
        self._is_thinking = False
        # A token is at least a byte, so a stop that has just appeared lies within this tail.
        self._reach = 1 + max((len(stop.encode()) for stop in job.stops), default=0)

    @property
    def length(self) -> int:
        return len(self.job.ids) + len(self.ids)

    def sample(self, logits: torch.Tensor) -> int:
        shifted = logits.double() - logits.max()
        totals = (shifted / self.job.temperature).exp().cumsum(-1)
        return int(torch.searchsorted(totals, totals[-1] * self._random.random(), right=True))

    def add(self, token: int, is_end: bool) -> None:
        if not is_end:
            self.ids.append(token)
        if is_end or not self._goes_on(self.ids):
            self._finish(is_end)

    def _goes_on(self, ids: list[int]) -> bool:
        if len(ids) >= self.job.room:
            return False
        if len(ids) < self._next_reading and not self._shows_a_change(ids):
            return True
        answer = self._read(ids)
        self._is_thinking = answer.is_open
        self._next_reading = len(ids) + 1
        if answer.is_open:
            self._next_reading = self._thought_tokens
        elif self.job.may_be_open and not answer.has_thought:
            self._is_thinking = True  # Only a closing tag would show it, so one is waited for.
            self._next_reading = max(self._thought_tokens, self.job.answer_tokens)
        elif not answer.has_thought and may_open_thought(self._decode(ids)):
            # Neither a stop nor a low limit may pass half a marker off as the answer.
            if len(ids) < MARKER_TOKENS:
                return True
            return not answer.is_stopped and len(ids) < self.job.answer_tokens
        elif answer.is_stopped:
            return False
        elif answer.has_thought and not answer.has_begun:
            return len(ids) < self.job.total + MARKER_TOKENS
        else:
            self._next_reading = self._end(ids, answer)
        return len(ids) < self._next_reading

    def _finish(self, met_end_token: bool) -> None:
        """Drops the tokens past the limit, which were only looked at, and notes why it ended."""
        answer = self._read(self.ids)
        self.has_thought = answer.has_thought
        if len(self.ids) >= self.job.answer_tokens and not answer.is_open:
            end = self._end(self.ids, answer)
            if len(self.ids) >= end:
                self.ids, met_end_token = self.ids[:end], False
                answer = self._read(self.ids)
        self.reason = "stop" if met_end_token or answer.is_stopped else "length"
        self.is_done = True

    def _read(self, ids: list[int]) -> Answer:
        return read_answer(self._decode(ids), self.job.opened, self.job.stops)

    def _shows_a_change(self, ids: list[int]) -> bool:
        if self._is_thinking:
            return has_marker(self._decode(ids[-MARKER_TOKENS:]))
        if not self.job.stops:
            return False
        tail = self._decode(ids[-self._reach :])
        return any(stop in tail for stop in self.job.stops)

    def _end(self, ids: list[int], answer: Answer) -> int:
        """How long the reply may be, with the answer counted from its first word."""
        if not (answer.has_thought and self.job.thinking_tokens):
            return self.job.answer_tokens

        def is_answering(last: int) -> bool:
            early = read_answer(self._decode(ids[: last + 1]), self.job.opened, ())
            return early.has_thought and early.has_begun

        return bisect_left(range(len(ids)), True, key=is_answering) + self.job.answer_tokens


def cache_budget(device: str, memory_mib: int) -> int:
    """What a batch's keys and values may grow to, if every row runs to its limit.

    Joining holds them twice. A full GPU raises an error, and smaller batches follow, but a program
    that passes its `memory_mib` is killed.
    """
    return _GPU_CACHE_BYTES if device == "cuda" else min(_CPU_CACHE_BYTES, (memory_mib << 20) // 4)


@dataclass(frozen=True)
class _Batch:
    """Rows whose every token the network has seen, and its logits for the next."""

    rows: list[Row]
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
    def __call__(self, jobs: Sequence[Job]) -> list[Row | None]:
        """None marks a job that fails even alone."""
        rows = [Row(job, self.decode) for job in jobs]
        if self.batch_size > 1 and or_none(lambda: self.forward.plain_bytes_per_token > 0):
            or_none(self._run_continuously, rows)
        left = [row.job for row in rows if not row.is_done]
        size = min([self.batch_size, *(_TOKENS_PER_BATCH // job.total for job in left)])
        rest = iter(
            in_batches(self._run_as_one, left, size, lambda j: len(j.ids), _TOKENS_PER_BATCH)
        )
        return [row if row.is_done else next(rest) for row in rows]

    def _run_as_one(self, jobs: list[Job]) -> list[Row]:
        """Works with any kind of cache."""
        rows = [Row(job, self.decode) for job in jobs]
        ids, mask = self.forward.pad([job.ids for job in jobs])
        batch: _Batch | None = _Batch(rows, ids, mask, *self.forward.step(ids, mask, None))
        while batch:
            batch = self._advance(batch)
        return rows

    def _run_continuously(self, rows: list[Row]) -> None:
        """Waiting rows take the places of finished ones, so the batch stays nearly full."""
        waiting = sorted(rows, key=lambda row: -row.length)
        batch = None
        while batch or waiting:
            if waiting and (places := self._free_places(batch, waiting)):
                batch, waiting = self._joined(batch, waiting[:places]), waiting[places:]
            assert batch
            batch = self._advance(batch)

    def _free_places(self, batch: _Batch | None, waiting: list[Row]) -> int:
        """Joining copies the cache, so it waits until a quarter of the places are free."""
        active = batch.rows if batch else []
        rows = [*active, *waiting[: self.batch_size]]
        tokens_left = max(1, *(row.job.total - len(row.ids) for row in rows))
        width = max(row.length for row in rows) + tokens_left
        room = self.cache_bytes // self.forward.plain_bytes_per_token
        places = max(1, min(self.batch_size, room // (width + SPARE_COLUMNS)))
        free = places - len(active)
        return free if 4 * free >= places else 0

    def _joined(self, batch: _Batch | None, new: list[Row]) -> _Batch:
        rows = [*(batch.rows if batch else []), *new]
        ids, mask = self.forward.pad([row.job.ids + row.ids for row in rows])
        parts = [(batch.logits, batch.cache)] if batch else []
        parts += prefill(self.forward, [row.job.ids for row in new])
        cache = stacked([(each, each.get_seq_length()) for _, each in parts], ids.shape[1])
        return _Batch(rows, ids, mask, torch.cat([logits for logits, _ in parts]), cache)

    def _advance(self, batch: _Batch) -> _Batch | None:
        """Give each row a token. None once all are done."""
        rows, ids, mask = batch.rows, batch.ids, batch.mask
        tokens = _choose(rows, batch.logits)
        for row, token in zip(rows, tokens, strict=True):
            row.add(token, token in self.end_ids)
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


def _closed_up(rows: list[Row]) -> list[int]:
    """The places of the rows that go on. The last fill the gaps, so that the rest stay put."""
    going = [n for n, row in enumerate(rows) if not row.is_done]
    return [going.pop() if row.is_done else n for n, row in enumerate(rows[: len(going)])]


def _choose(rows: list[Row], logits: torch.Tensor) -> list[int]:
    best = logits.max(dim=-1)
    if not best.values.isfinite().all():
        raise FloatingPointError("the network's output overflowed")
    tokens: list[int] = best.indices.tolist()
    return [
        row.sample(logits[n]) if row.job.temperature > 0 else tokens[n]
        for n, row in enumerate(rows)
    ]
