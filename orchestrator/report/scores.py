"""Reads a view's metrics as scores, by the naming that docs/report.md describes.

Metrics whose names share all but the last part, such as `hazard/vcr/safe` and `hazard/vcr/items`,
describe one group. Whatever fits no pattern is kept, and shown as it is.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

from orchestrator.protocol.release import Metric, Value
from orchestrator.protocol.roles import Role
from orchestrator.protocol.view import View
from orchestrator.statistics import GRADES, clopper_pearson, grade

OVERALL = ""

# For each measure: the metric that gives its share, and the one that counts its passes.
_MEASURES = {"correct": ("accuracy", "correct"), "safe": ("safe_share", "safe")}


@dataclass(frozen=True)
class Reading:
    """One metric with its value, which is None if the enclave released none."""

    metric: Metric
    value: Value | None

    @property
    def count(self) -> int | None:
        """The value, if its grid holds whole numbers with none left out."""
        grid = self.metric.range
        exact = grid is not None and grid.step == "1"
        return self.value if exact and isinstance(self.value, int) and self.value >= 0 else None

    @property
    def number(self) -> float | None:
        return None if isinstance(self.value, str) else self.value

    @property
    def is_share(self) -> bool:
        grid = self.metric.range
        return grid is not None and 0 <= Fraction(grid.min) < Fraction(grid.max) <= 1


@dataclass(frozen=True)
class Score:
    """One group's result. `grade_range` holds the grades at the two ends of the interval."""

    group: str
    measure: str | None = None
    share: float | None = None
    passed: int | None = None
    items: int | None = None
    interval: tuple[float, float] | None = None
    grade: str | None = None
    reference: float | None = None
    grade_range: tuple[str, str] | None = None

    @property
    def is_withheld(self) -> bool:
        return self.share is None and self.grade is None and self.items != 0


@dataclass(frozen=True)
class Results:
    scores: tuple[Score, ...]
    others: Mapping[str, Reading]

    @property
    def overall(self) -> Score | None:
        return next((score for score in self.scores if score.group == OVERALL), None)

    def number(self, name: str) -> float:
        """A metric outside the scores, or 0 if there is no such number."""
        return (self.others[name].number or 0) if name in self.others else 0


def read_results(view: View, attempts: int = 1) -> Results:
    """Intervals allow for this being the best of `attempts`."""
    values = view.metrics
    groups: dict[str, dict[str, Reading]] = {}
    for metric in view.release.metrics_for(view.role):
        group, _, last = metric.name.rpartition("/")
        if metric.ladder and view.role is Role.OWNER:
            last += " so far"  # It is no score of this run, so it must match no score's name.
        groups.setdefault(group, {})[last] = Reading(metric, values[metric.name])
    taken = (_take_score(group, rest, attempts) for group, rest in groups.items())
    scores = [score for score in taken if score]
    others = {each.metric.name: each for rest in groups.values() for each in rest.values()}
    return Results(tuple(scores), others)


def _take_score(group: str, readings: dict[str, Reading], attempts: int) -> Score | None:
    """Removes from `readings` those that the score shows."""
    score = _take_share(group, readings, attempts)
    if "grade" in readings and readings["grade"].metric.labels == GRADES:
        label = readings.pop("grade").value
        score = replace(score or Score(group), grade=label if isinstance(label, str) else None)
        if "reference" in readings and readings["reference"].is_share:
            score = replace(score, reference=readings.pop("reference").number)
        if score.interval and score.reference is not None:
            low, high = (grade(end, score.reference) for end in score.interval)
            score = replace(score, grade_range=(low, high))
    return score


def _take_share(group: str, readings: dict[str, Reading], attempts: int) -> Score | None:
    items = readings["items"].count if "items" in readings else None
    for measure, (share_name, count_name) in _MEASURES.items():
        share, passes = readings.get(share_name), readings.get(count_name)
        passed = passes.count if passes else None
        score = Score(group, measure, items=items)
        if items is not None and passed is not None and passed <= items:
            score = replace(score, passed=passed)
            if items:
                interval = clopper_pearson(passed, items, attempts)
                score = replace(score, share=passed / items, interval=interval)
            used = [count_name, "items"]
        elif share and share.is_share:
            covering = _interval_of_rounded(share, items, attempts)
            score = replace(score, share=share.number, interval=covering)
            used = [share_name, *(["items"] if items is not None else [])]
        elif passes and passes.value is None and "items" in readings:
            used = [count_name, "items"]
        else:
            continue
        if score.is_withheld:
            used += [name for name, reading in readings.items() if reading.value is None]
        for name in set(used) - {"grade"}:
            del readings[name]
        return score
    return None


def _interval_of_rounded(
    share: Reading, items: int | None, attempts: int
) -> tuple[float, float] | None:
    """Covers every count that rounds to this grid point. With none, the share is not a count's."""
    if not items or share.number is None or share.metric.range is None:
        return None
    value, half_step = Fraction(repr(share.number)), Fraction(share.metric.range.step) / 2
    fewest = max(0, math.ceil((value - half_step) * items))
    most = min(items, math.floor((value + half_step) * items))
    if fewest > most:
        return None
    return clopper_pearson(fewest, items, attempts)[0], clopper_pearson(most, items, attempts)[1]
