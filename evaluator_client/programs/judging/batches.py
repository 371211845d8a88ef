"""Runs the evaluator's model in batches. A case that it cannot handle costs that case alone."""

import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

log = logging.getLogger(__name__)

_Job = TypeVar("_Job")
_Verdict = TypeVar("_Verdict")


def in_batches(
    judge: Callable[[list[_Job]], Sequence[_Verdict | None]],
    jobs: Sequence[_Job],
    size: int,
    length: Callable[[_Job], int],
) -> list[_Verdict | None]:
    """One verdict for each job, in order. Jobs of like length go together, to save padding."""
    order = sorted(range(len(jobs)), key=lambda index: length(jobs[index]))
    verdicts: dict[int, _Verdict | None] = {}
    for start in range(0, len(order), size):
        batch = order[start : start + size]
        verdicts.update(zip(batch, _isolating(judge, [jobs[n] for n in batch]), strict=True))
    return [verdicts[index] for index in range(len(jobs))]


def _isolating(
    judge: Callable[[list[_Job]], Sequence[_Verdict | None]], batch: list[_Job]
) -> Sequence[_Verdict | None]:
    try:
        return judge(batch)
    except Exception as error:  # its text could quote a prompt
        log.warning(
            "the evaluator's model failed on %d cases with %s", len(batch), type(error).__name__
        )
    return [None] if len(batch) == 1 else [_isolating(judge, [job])[0] for job in batch]
