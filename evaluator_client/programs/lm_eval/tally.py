"""Scores a document that has no answer or no usable score. lm-eval has no such notion."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from typing import Any

import numpy
from lm_eval.api.metrics import mean

from evaluator_client.benchmark.metrics import are_too_many
from evaluator_client.harness.results import NOT_ASKED, SCORER_ERRORS, Results
from orchestrator.protocol.errors import BadInput

_WORST_FIRST = ("errors", "too_long", "unfinished", "blank", "truncated")
_SHARE = re.compile(r"(.*_)?(acc|accuracy)(_(norm|bytes|mutual_info))?|exact_match|pass@\d+")
# These compare texts over all documents, and no text does worse than an empty one.
_OF_TEXTS = ("bleu", "chrf", "chrf++")
_TRUTH = bool | numpy.bool_


class Tally:
    """Stands between one task and its scorer."""

    def __init__(self, task: Any, is_dry: bool) -> None:
        self.task = task
        # By document number, what was wrong with each of its replies.
        self.troubles: dict[int, list[str | None]] = defaultdict(list)
        self._is_dry = is_dry
        self._withheld: set[str] = set()
        self._faults: dict[str, set[int]] = defaultdict(set)
        self._number = 0
        self._own_scores: Callable[[Any, Any], dict[str, Any]] = task.process_results
        self._own_documents: Callable[..., Iterator[tuple[int, Any]]] = task.doc_iterator
        task.process_results, task.doc_iterator = self._scores, self._documents

    def counts(self) -> Iterator[str]:
        for troubles in self.troubles.values():
            if any(troubles):
                yield min(filter(None, troubles), key=_WORST_FIRST.index)
        yield from [SCORER_ERRORS] * len(set().union(*self._faults.values()))

    def stands(self, metric: str) -> bool:
        was_asked = not all(map(_was_not_asked, self.troubles.values()))
        has_faults = are_too_many(len(self._faults.get(metric, ())), len(self.troubles))
        return was_asked and not has_faults and metric not in self._withheld

    def _documents(self, **options: Any) -> Iterator[tuple[int, Any]]:
        """lm-eval hands the scorer a document and not its number."""
        for number, document in self._own_documents(**options):
            self._number = number
            yield number, document

    def _scores(self, document: Any, replies: Any) -> dict[str, Any]:
        troubles = self.troubles[self._number]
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
            scores = dict.fromkeys(self.task.aggregation())
            unusable = list(scores)
        if unusable and self._is_dry:
            raise BadInput(
                "bad_score",
                f"the task {self.task.task_name} gives {unusable[0]} an unsuitable value",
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
        return self.task.aggregation().get(metric, mean) is mean

    def _worst(self, metric: str, value: Any) -> Any:
        """A metric that has no worst value to give a document is withheld."""
        is_share = bool(_SHARE.fullmatch(metric))
        if self.task.higher_is_better().get(metric, is_share):
            can_be_less = isinstance(value, Real) and value < 0 and not is_share
            if isinstance(value, _TRUTH) or (self._is_mean(metric) and not can_be_less):
                return 0.0
            if isinstance(value, list) and all(isinstance(each, _TRUTH) for each in value):
                return [False] * len(value)
            if metric in _OF_TEXTS and value is not None:
                return value
        self._withheld.add(metric)
        return 0.0 if self._is_mean(metric) else value


def results_of(output: dict[str, Any], tallies: Mapping[str, Tally], limit: int | None) -> Results:
    """Reads lm-eval's output. A number that does not stand becomes NaN."""

    def members(name: str) -> set[str]:
        """A group's number is built from its tasks' numbers."""
        if name in tallies:
            return {name}
        return set().union(*map(members, output["group_subtasks"].get(name) or tallies))

    results = Results()
    for name, tally in tallies.items():
        size = len(tally.task.eval_docs)
        results.items[name] = min(size, limit or size)
        results.troubles.update(tally.counts())
    for name, values in output["results"].items():
        tasks = members(name)
        results.samples[name] = sum(results.items[each] for each in tasks)
        for key, value in values.items():
            metric, comma, chain = key.partition(",")
            if comma:
                path = (name, metric) if chain == "none" else (name, chain, metric)
                is_valid = isinstance(value, Real) and all(
                    tallies[each].stands(metric.removesuffix("_stderr")) for each in tasks
                )
                results.metrics[path] = float(value) if is_valid else math.nan
    return results


def _was_not_asked(troubles: list[str | None]) -> bool:
    return any(trouble in NOT_ASKED for trouble in troubles)
