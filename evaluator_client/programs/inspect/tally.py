"""Reads a task's log over a fixed denominator, and says whose fault each missing score is.

Inspect alone would leave out what failed. It would also average a 3 into an accuracy, and take a
word, a list or a table that it cannot read for 0. A task can bring its own conversions, so each
value is tried on the task's own metrics.
"""

import fnmatch
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any
from unittest.mock import patch

from inspect_ai import Task
from inspect_ai._eval.task.results import (
    Metrics,
    ScorerInfo,
    compute_eval_scores_for_views,
    eval_results,
)
from inspect_ai._util.registry import registry_params, registry_unqualified_name
from inspect_ai.log import EvalSample, EvalScore
from inspect_ai.scorer import Metric, SampleScore, Score, _metric
from inspect_ai.scorer._scorer import unique_scorer_name

from evaluator_client.benchmark.metrics import are_too_many
from evaluator_client.harness.adapter import Assignment
from evaluator_client.harness.results import NO_ANSWER, NOT_ASKED, SCORER_ERRORS, Results
from evaluator_client.programs.inspect import Settings
from evaluator_client.programs.inspect.provider import SampleKey
from orchestrator.protocol.errors import BadInput

# With these reasons, a scorer that gives no score says that the model is at fault.
_THE_MODELS_REASONS = ("invalid_response_format", "refusal", "no_response")

# In place of a key, for a value that is no table.
_WHOLE = ""
_RANGES = {"accuracy": (0.0, 1.0), "mean": (-math.inf, math.inf)}


def tally(
    task: Task,
    samples: list[EvalSample],
    troubles: Mapping[SampleKey, str | None],
    assignment: Assignment[Settings],
    results: Results,
) -> None:
    """Adds a task to `results`. `troubles` says what was wrong with each sample's last reply."""
    infos = _scorers(task, samples)
    scorers = {name: _Scorer(task, name, info, samples, assignment) for name, info in infos.items()}
    counts: Counter[str] = Counter()
    scores = []
    for sample in samples:
        if trouble := troubles.get((sample.id, sample.epoch)):
            counts[trouble] += 1
        scores.append({name: each.score(sample, trouble) for name, each in scorers.items()})
    counts[SCORER_ERRORS] = len({key for each in scorers.values() for key in each.faults})
    try:
        views = eval_results(
            samples=len(samples),
            scores=scores,
            reducers=task.epochs_reducer,
            scorers=list(infos.values()),
            metrics=task.metrics,
            scorer_names=list(infos),
        )[0].scores
    except Exception:  # A metric may be the task's own code. The other tasks keep their scores.
        if assignment.is_dry:
            raise
        counts[SCORER_ERRORS], views = len(samples), []
    results.troubles += counts
    results.samples[task.name] = len({sample.id for sample in samples})
    was_asked = sum(counts[trouble] for trouble in NOT_ASKED) < len(samples)
    several_reducers = len({view.reducer for view in views}) > 1
    for view in views:
        qualifiers = [view.scorer, view.name, view.reducer if several_reducers else None]
        is_valid = was_asked and not are_too_many(scorers[view.scorer].spoilt(view), len(samples))
        for metric, found in view.metrics.items():
            path = (task.name, *dict.fromkeys(filter(None, qualifiers)), metric)
            results.metrics[path] = found.value if is_valid else math.nan


def _is_misread(value: Any, unusable: set[str]) -> bool:
    """Whether the scorer gave a value at all. It may instead have declined to give one."""
    parts = [value] if _WHOLE in unusable else [value.get(key) for key in unusable]
    return any(not (e is None or (isinstance(e, float) and math.isnan(e))) for e in parts)


def _scorers(task: Task, samples: list[EvalSample]) -> dict[str, ScorerInfo]:
    """By the name of their scores. A solver can leave scores of its own too."""
    scorers: dict[str, ScorerInfo] = {}
    for info in map(ScorerInfo.from_scorer, task.scorer or []):
        scorers[unique_scorer_name(info.name, list(scorers))] = info
    for name in dict.fromkeys(name for sample in samples for name in sample.scores or {}):
        if name not in scorers:
            scorers[name] = ScorerInfo.from_name(name)
            scorers[name].metrics = task.metrics or scorers[name].metrics
    return scorers


class _Scorer:
    """Checks whether one scorer's values mean anything to its metrics, and fills in the rest."""

    def __init__(
        self,
        task: Task,
        name: str,
        info: ScorerInfo,
        samples: list[EvalSample],
        assignment: Assignment[Settings],
    ) -> None:
        self._task, self._name, self._info, self._assignment = task, name, info, assignment
        self._uses = list(_uses(info.metrics))
        # Those that its metrics expect in a table.
        self._keys = [key for key, _ in self._uses if key != _WHOLE and not set(key) & set("*?[")]
        self._tried: dict[tuple[int, str], bool] = {}
        self._failure = self._failed_value(samples)
        # The keys at which each sample has no score, through no fault of the model's.
        self.faults: dict[SampleKey, set[str]] = {}

    def score(self, sample: EvalSample, trouble: str | None) -> SampleScore:
        score = self._own_score(sample)
        has_no_value = trouble in NO_ANSWER or sample.error
        unusable = {_WHOLE} if has_no_value else self._unusable(score.value, sample)
        is_the_models = trouble in (*NO_ANSWER, "blank") or score.reason in _THE_MODELS_REASONS
        if unusable and not is_the_models:
            self.faults[sample.id, sample.epoch] = unusable
            if self._assignment.is_dry and not sample.error and _is_misread(score.value, unusable):
                raise BadInput(
                    "bad_score",
                    f"in the task {self._task.name}, the scorer {self._name} gives a value that "
                    "its metric would misread",
                    "An accuracy needs C, I, P, N, true, false or a number from 0 to 1. Use mean() "
                    "for another scale, and give each key of a table its own metrics.",
                )
        if unusable:
            failed = dict.fromkeys(unusable, self._assignment.settings.failed_score)
            value = copy(self._failure) if _WHOLE in unusable else {**score.as_dict(), **failed}
            score = score.model_copy(update={"value": value, "reason": None})
        return SampleScore(score=score, sample_id=sample.id, sample_metadata=sample.metadata)

    def spoilt(self, view: EvalScore) -> int:
        """How many values that the scorer failed to give count in one view of its scores."""
        keys = [key for each in self.faults.values() for key in each]
        return sum(view.name == view.scorer or key in (_WHOLE, view.name) for key in keys)

    def _own_score(self, sample: EvalSample) -> Score:
        return (sample.scores or {}).get(self._name) or Score.unscored()

    def _failed_value(self, samples: list[EvalSample]) -> Any:
        """A scorer may give a number, a list or a table, and its metrics expect that shape."""
        failed = self._assignment.settings.failed_score
        for sample in samples:
            value = self._own_score(sample).value
            if isinstance(value, dict | list) and _WHOLE not in self._unusable(value, sample):
                if isinstance(value, list):
                    return [failed] * len(value)
                return dict.fromkeys([*value, *self._keys], failed)
        return dict.fromkeys(self._keys, failed) or failed

    def _unusable(self, value: Any, sample: EvalSample) -> set[str]:
        """The keys at which `value` has no score, or one that a metric would misread."""
        if not isinstance(value, dict):
            fits = _is_given(value) and all(
                key == _WHOLE and self._fits(metric, value, sample) for key, metric in self._uses
            )
            return set() if fits else {_WHOLE}
        found = {key for key in [*self._keys, *value] if not _is_given(value.get(key))}
        for pattern, metric in self._uses:
            if pattern == _WHOLE and not self._fits(metric, value, sample):
                return {_WHOLE}
            for key in set(fnmatch.filter(value, pattern)) - found:
                part = {key: value[key]} if _key_of(metric) else value[key]
                found |= set() if self._fits(metric, part, sample) else {key}
        return found

    def _fits(self, metric: Metric, value: Any, sample: EvalSample) -> bool:
        if (bounds := _RANGES.get(_kind(metric))) is None:
            return True
        if (trial := (id(metric), repr(value))) not in self._tried:
            numbers = self._read_by(metric, value, sample)
            # A reducer such as pass_at may give NaN, which says nothing about the value.
            self._tried[trial] = numbers is not None and not any(
                each < bounds[0] or each > bounds[1] for each in numbers
            )
        return self._tried[trial]

    def _read_by(self, metric: Metric, value: Any, sample: EvalSample) -> list[float] | None:
        """What the metric makes of a sample with this value in every epoch, if it can read it."""
        score = SampleScore(score=Score(value=value), sample_id=1, sample_metadata=sample.metadata)
        scores, reducers = [score] * (self._task.epochs or 1), self._task.epochs_reducer
        # Inspect's only sign of a value that it cannot convert is this warning.
        with patch.object(_metric.logger, "warning") as could_not_convert:
            try:
                found, _ = compute_eval_scores_for_views(scores, [metric], "", self._info, reducers)
            except Exception:  # The conversion may be the task's own code.
                return None
        numbers = [each.value for view in found for each in view.metrics.values()]
        return None if could_not_convert.called else numbers


def _is_given(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_given, value))
    return value is not None and not (isinstance(value, float) and not math.isfinite(value))


def _uses(metrics: Metrics) -> Iterator[tuple[str, Metric]]:
    """Each metric, with the key or the pattern of keys that it reads."""
    for each in metrics if isinstance(metrics, list) else [metrics]:
        if isinstance(each, dict):
            yield from ((key, metric) for key, listed in each.items() for metric in listed)
        else:
            yield _key_of(each), each


def _key_of(metric: Metric) -> str:
    is_aggregate = registry_unqualified_name(metric) == "aggregate"
    return str(registry_params(metric).get("key", _WHOLE)) if is_aggregate else _WHOLE


def _kind(metric: Metric) -> str:
    """Its name, or that of the metric that `grouped` or `aggregate` applies."""
    name, given = registry_unqualified_name(metric), registry_params(metric)
    while name in ("grouped", "aggregate"):
        if not isinstance(inner := given.get("metric") or given.get("agg"), dict):
            break
        name, given = inner["name"].rpartition("/")[2], inner["params"]
    return name
