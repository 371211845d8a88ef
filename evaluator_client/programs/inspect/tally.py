"""Reads a task's log over a fixed denominator, and says whose fault each missing score is.

Inspect alone would leave out what failed. It would also average a 3 into an accuracy, and take a
word, a list or a table that it cannot read for 0. A task can bring its own conversions, so each
value is tried on the task's own metrics.
"""

import fnmatch
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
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
from inspect_ai.log import EvalLog, EvalSample, EvalScore
from inspect_ai.scorer import Metric, SampleScore, Score, _metric
from inspect_ai.scorer._scorer import unique_scorer_name

from evaluator_client.benchmark.metrics import are_too_many
from evaluator_client.harness.results import NO_ANSWER, NOT_ASKED, SCORER_ERRORS, Results
from evaluator_client.programs.inspect.provider import SampleKey
from orchestrator.protocol.errors import BadInput, Refused

# With these reasons, a scorer that gives no score says that the model is at fault.
_THE_MODELS_REASONS = ("invalid_response_format", "refusal", "no_response")

# In place of a key, for a value that is no table.
_WHOLE = ""
_RANGES = {"accuracy": (0.0, 1.0), "mean": (-math.inf, math.inf)}


class Tally:
    """`troubles` has each sample that asked the model, and what was wrong with its last reply."""

    def __init__(
        self, task: Task, log: EvalLog, troubles: Mapping[SampleKey, str | None], failed_score: int
    ) -> None:
        self._task, self._troubles, self._failed_score = task, troubles, failed_score
        self._samples = log.samples or []
        self._scorers = _scorers(task, self._samples)
        self._values = {name: _Values(task, info) for name, info in self._scorers.items()}
        self._shapes = {name: self._shape(name) for name in self._scorers}
        self._faults: dict[str, Counter[str]] = defaultdict(Counter)
        self._counts: Counter[str] = Counter()
        self._misread: list[str] = []
        self._scores = [self._scores_of(sample) for sample in self._samples]

    def add_to(self, results: Results, expected: int, is_dry: bool) -> None:
        name = self._task.name
        if len(self._samples) != expected:
            raise Refused("task_failed", f"Inspect did not finish the task {name}")
        if is_dry and self._misread:
            raise BadInput(
                "bad_score",
                f"in the task {name}, the scorer {self._misread[0]} gives a value that its metric "
                "would misread",
                "An accuracy needs C, I, P, N, true, false or a number from 0 to 1. Use mean() "
                "for another scale, and give each key of a table its own metrics.",
            )
        scores = self._computed(is_dry)
        results.troubles += self._counts
        results.samples[name] = len({sample.id for sample in self._samples})
        was_asked = sum(self._counts[trouble] for trouble in NOT_ASKED) < expected
        several_reducers = len({score.reducer for score in scores}) > 1
        for score in scores:
            qualifiers = [score.scorer, score.name, score.reducer if several_reducers else None]
            is_valid = was_asked and not are_too_many(self._faults_of(score), expected)
            for metric, found in score.metrics.items():
                path = (name, *dict.fromkeys(filter(None, qualifiers)), metric)
                results.metrics[path] = found.value if is_valid else math.nan

    def _computed(self, is_dry: bool) -> list[EvalScore]:
        try:
            found, _ = eval_results(
                samples=len(self._samples),
                scores=self._scores,
                reducers=self._task.epochs_reducer,
                scorers=list(self._scorers.values()),
                metrics=self._task.metrics,
                scorer_names=list(self._scorers),
            )
        except Exception:  # A metric may be the task's own code. The other tasks keep their scores.
            if is_dry:
                raise
            self._counts[SCORER_ERRORS] = len(self._samples)
            return []
        return found.scores

    def _faults_of(self, score: EvalScore) -> int:
        faults = self._faults[score.scorer]
        return faults.total() if score.name == score.scorer else faults[_WHOLE] + faults[score.name]

    def _scores_of(self, sample: EvalSample) -> dict[str, SampleScore]:
        trouble = self._troubles.get((sample.id, sample.epoch))
        scores, has_fault = {}, False
        for name in self._scorers:
            score = (sample.scores or {}).get(name) or Score.unscored()
            if trouble in NO_ANSWER or sample.error:
                unusable = {_WHOLE}
            else:
                unusable = self._values[name].unusable(score.value, sample)
            is_the_models = trouble in (*NO_ANSWER, "blank") or score.reason in _THE_MODELS_REASONS
            if unusable and not is_the_models:
                has_fault = True
                self._faults[name].update(unusable)
                if not sample.error and _is_misread(score.value, unusable):
                    self._misread.append(name)
            if unusable:
                value = self._filled(score.value, self._shapes[name], unusable)
                score = score.model_copy(update={"value": value, "reason": None})
            scores[name] = SampleScore(
                score=score, sample_id=sample.id, sample_metadata=sample.metadata
            )
        self._counts.update(filter(None, [trouble, SCORER_ERRORS if has_fault else None]))
        return scores

    def _shape(self, scorer: str) -> Any:
        """A scorer may give a number, a list or a table, and its metrics expect that shape."""
        values = self._values[scorer]
        for sample in self._samples:
            value = score.value if (score := (sample.scores or {}).get(scorer)) else None
            if isinstance(value, dict | list) and _WHOLE not in values.unusable(value, sample):
                return dict.fromkeys([*value, *values.keys]) if isinstance(value, dict) else value
        return dict.fromkeys(values.keys) or None

    def _filled(self, value: Any, shape: Any, unusable: set[str]) -> Any:
        failed = self._failed_score
        if _WHOLE not in unusable:
            return value | dict.fromkeys(unusable, failed)
        if isinstance(shape, dict):
            return dict.fromkeys(shape, failed)
        return [failed] * len(shape) if isinstance(shape, list) else failed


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


class _Values:
    """Checks whether one scorer's values mean anything to its metrics."""

    def __init__(self, task: Task, scorer: ScorerInfo) -> None:
        self._task = task
        self._scorer = scorer
        self._uses = list(_uses(scorer.metrics))
        self._tried: dict[tuple[int, str], bool] = {}

    @property
    def keys(self) -> list[str]:
        """Those that its metrics expect in a table."""
        return [key for key, _ in self._uses if key != _WHOLE and not set(key) & set("*?[")]

    def unusable(self, value: Any, sample: EvalSample) -> set[str]:
        """The keys at which `value` has no score, or one that a metric would misread."""
        if not isinstance(value, dict):
            fits = _is_given(value) and all(
                key == _WHOLE and self._fits(metric, value, sample) for key, metric in self._uses
            )
            return set() if fits else {_WHOLE}
        found = {key for key in [*self.keys, *value] if not _is_given(value.get(key))}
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
                found, _ = compute_eval_scores_for_views(
                    scores, [metric], "", self._scorer, reducers
                )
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
