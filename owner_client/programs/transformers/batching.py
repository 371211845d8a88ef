"""Runs jobs of similar length together, and keeps one job's failure from the others."""

import logging
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

log = logging.getLogger(__name__)


class Job(Protocol):
    @property
    def ids(self) -> list[int]: ...


J = TypeVar("J", bound=Job)
T = TypeVar("T")


def attempt(action: Callable[..., T], *arguments: Any) -> T | None:
    """The result, or None on any failure. The log says where, but not the text: it can quote."""
    try:
        return action(*arguments)
    except Exception as error:
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.warning("a request failed with %s\n%s", type(error).__name__, frames)
        return None


def run_batched(
    run: Callable[[list[J]], list[T]], jobs: Sequence[J], size: int, max_tokens: int
) -> list[T | None]:
    """One result for each job, in the jobs' order. None marks a job that fails even alone."""
    results: list[T | None] = [None] * len(jobs)
    pending = list(_batches([len(job.ids) for job in jobs], size, max_tokens))
    while pending:
        batch = pending.pop(0)
        if (done := attempt(run, [jobs[index] for index in batch])) is not None:
            for index, result in zip(batch, done, strict=True):
                results[index] = result
        elif len(batch) > 1:  # halving also finds a size that fits in memory
            pending += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
    return results


def _batches(lengths: list[int], size: int, max_tokens: int) -> Iterator[list[int]]:
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    start = 0
    while start < len(order):
        count = max(1, min(size, max_tokens // lengths[order[start]]))
        yield order[start : start + count]
        start += count
