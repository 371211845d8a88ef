"""Runs jobs of similar length together, and keeps one job's failure from the others."""

import logging
import traceback
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

log = logging.getLogger(__name__)

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


def or_none(action: Callable[..., _Result], *arguments: Any) -> _Result | None:
    """The result, or None on any failure. The log omits the error's text, which may be secret."""
    try:
        return action(*arguments)
    except Exception as error:
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.warning("a request failed with %s\n%s", type(error).__name__, frames)
        return None


def in_batches(
    run: Callable[[list[_Job]], Sequence[_Result | None]],
    jobs: Sequence[_Job],
    size: int,
    length: Callable[[_Job], int],
    max_tokens: int = 0,
) -> list[_Result | None]:
    """One result for each job, in the jobs' order. None marks a job that fails even alone.

    With `max_tokens`, the longest jobs go first, and a batch's first job limits its size.
    """
    order = sorted(range(len(jobs)), key=lambda n: length(jobs[n]), reverse=bool(max_tokens))
    pending = []
    while order:
        count = max(1, min(size, max_tokens // length(jobs[order[0]]))) if max_tokens else size
        pending.append(order[:count])
        del order[:count]
    results: list[_Result | None] = [None] * len(jobs)
    for batch in pending:
        if (done := or_none(run, [jobs[n] for n in batch])) is not None:
            for n, result in zip(batch, done, strict=True):
                results[n] = result
        elif len(batch) > 1:  # halving also finds a size that fits in memory
            pending += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
    return results
