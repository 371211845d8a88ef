"""Scores a document that has no answer or no usable score. lm-eval has no such notion."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any

import numpy
from lm_eval.api.metrics import mean

from evaluator_client.benchmark.metrics import are_too_many
from evaluator_client.harness.results import NOT_ASKED, SCORER_ERRORS, Results
from evaluator_client.programs.lm_eval.backend import BrokeredLM
from orchestrator.protocol.errors import BadInput

_WORST_FIRST = ("errors", "too_long", "unfinished", "blank", "truncated")
_SHARE = re.compile(r"(.*_)?(acc|accuracy)(_(norm|bytes|mutual_info))?|exact_match|pass@\d+")
# These compare texts over all documents, and no text does worse than an empty one.
_OF_TEXTS = ("bleu", "chrf", "chrf++")
_TRUTH = bool | numpy.bool_


class Tally:
    def __init__(self, backend: BrokeredLM, is_dry: bool) -> None:
        self._backend = backend
        self._is_dry = is_dry
        self._tasks: dict[str, _TaskTally] = {}

    def watch(self, name: str, task: Any) -> None:
        self._backend.tasks[name] = task
        self._tasks[name] = _TaskTally(task, self._backend.troubles[task.task_name], self._is_dry)

    def results(self, output: dict[str, Any], limit: int | None) -> Results:
        sizes = {name: len(task.eval_docs) for name, task in self._backend.tasks.items()}
        results = Results({name: min(size, limit or size) for name, size in sizes.items()})
        for task in self._tasks.values():
            results.troubles.update(task.counts())
        for name, values in output["results"].items():
            members = set(self._members(name, output))
            tasks = [self._tasks[each] for each in members]
            results.samples[name] = sum(results.items[each] for each in members)
            for key, value in values.items():
                metric, comma, chain = key.partition(",")
                if comma:
                    path = (name, metric) if chain == "none" else (name, chain, metric)
                    is_valid = isinstance(value, Real) and all(
                        task.stands(metric.removesuffix("_stderr")) for task in tasks
                    )
                    results.metrics[path] = float(value) if is_valid else math.nan
        return results

    def _members(self, name: str, output: dict[str, Any]) -> list[str]:
        """A group's number is built from its tasks' numbers."""
        if name in self._tasks:
            return [name]
        below = output["group_subtasks"].get(name) or self._tasks
        return [task for each in below for task in self._members(each, output)]


class _TaskTally:
    """Stands between one task and its scorer. `troubles` is by document number."""

    def __init__(self, task: Any, troubles: dict[int, list[str | None]], is_dry: bool) -> None:
        self._task, self._troubles, self._is_dry = task, troubles, is_dry
        self._withheld: set[str] = set()
        self._faults: dict[str, set[int]] = defaultdict(set)
        self._number = 0
        self._own_scores: Callable[[Any, Any], dict[str, Any]] = task.process_results
        self._own_documents: Callable[..., Iterator[tuple[int, Any]]] = task.doc_iterator
        task.process_results, task.doc_iterator = self._scores, self._documents

    def counts(self) -> Iterator[str]:
        for troubles in self._troubles.values():
            if any(troubles):
                yield min(filter(None, troubles), key=_WORST_FIRST.index)
        yield from [SCORER_ERRORS] * len(set().union(*self._faults.values()))

    def stands(self, metric: str) -> bool:
        was_asked = not all(map(_was_not_asked, self._troubles.values()))
        has_faults = are_too_many(len(self._faults.get(metric, ())), len(self._troubles))
        return was_asked and not has_faults and metric not in self._withheld

    def _documents(self, **options: Any) -> Iterator[tuple[int, Any]]:
        """lm-eval hands the scorer a document and not its number."""
        for number, document in self._own_documents(**options):
            self._number = number
            yield number, document

    def _scores(self, document: Any, replies: Any) -> dict[str, Any]:
        troubles = self._troubles[self._number]
        # Among repeats, a thought that never ended is one empty reply, which a filter may outvote.
        has_no_answer = _was_not_asked(troubles) or (
            "unfinished" in troubles and (set(troubles) == {"unfinished"} or "" in replies)
        )
        try:
            scores = self._own_scores(document, replies)
            unusable = [metric for metric, value in scores.items() if not self._fits(metric, value)]
        except Exception:  # The scorer is the task's own code.
            if self._is_dry:
                raise
            scores = dict.fromkeys(self._task.aggregation())
            unusable = list(scores)
        if unusable and self._is_dry:
            raise BadInput(
                "bad_score",
                f"the task {self._task.task_name} gives {unusable[0]} an unsuitable value",
                "A mean needs finite numbers, and an accuracy numbers from 0 to 1. Correct the "
                "scorer, or give a metric on another scale another name.",
            )
        if not (has_no_answer or set(troubles) == {"blank"}):
            for metric in unusable:
                self._faults[metric].add(self._number)
        failed = list(scores) if has_no_answer else unusable
        scores |= {metric: self._worst(metric, scores[metric]) for metric in failed}
        return {name: v for name, v in scores.items() if not (v is None and name in failed)}

    def _fits(self, metric: str, value: Any) -> bool:
        if not self._is_mean(metric):
            return True
        if not (isinstance(value, Real | _TRUTH) and math.isfinite(value)):
            return False
        return not _SHARE.fullmatch(metric) or 0 <= float(value) <= 1

    def _is_mean(self, metric: str) -> bool:
        return self._task.aggregation().get(metric, mean) is mean

    def _worst(self, metric: str, value: Any) -> Any:
        """A metric that has no worst value to give a document is withheld."""
        is_share = bool(_SHARE.fullmatch(metric))
        if self._task.higher_is_better().get(metric, is_share):
            can_be_less = isinstance(value, Real) and value < 0 and not is_share
            if isinstance(value, _TRUTH) or (self._is_mean(metric) and not can_be_less):
                return 0.0
            if isinstance(value, list) and all(isinstance(each, _TRUTH) for each in value):
                return [False] * len(value)
            if metric in _OF_TEXTS and value is not None:
                return value
        self._withheld.add(metric)
        return 0.0 if self._is_mean(metric) else value


def _was_not_asked(troubles: list[str | None]) -> bool:
    return any(trouble in NOT_ASKED for trouble in troubles)
