"""Reads a view's metrics as scores, by the naming that docs/start/reader.md describes.

Metrics whose names share all but the last part, such as `hazard/vcr/safe` and `hazard/vcr/items`,
describe one group. Whatever fits no pattern is kept, and shown as it is.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

from orchestrator.confined.statistics import GRADES, clopper_pearson, grade
from orchestrator.confined.stock import stock_evaluation
from orchestrator.ledger.results import Standing
from orchestrator.protocol.outcomes import Outcome
from orchestrator.protocol.parties import Role
from orchestrator.protocol.plan import Plan
from orchestrator.protocol.receipt import Receipt
from orchestrator.protocol.release import Metric, Value
from orchestrator.receipt.view import OpenedView

OVERALL = ""

# What each metric that describes the run, and is no score, means in a stock program.
BOOKKEEPING = {
    "items": "Prompts in all, with any repeats",
    "samples": "Different prompts behind the score",
    "unanswered": "Share with no usable reply",
    "errors": "The model program could not answer",
    "too_long": "Too long for the plan's context",
    "blank": "Blank replies",
    "unfinished": "Thoughts that never reached an answer",
    "no_conclusion": "Replies in which the marker found no conclusion",
    "truncated": "Replies cut off at the limit",
    "scorer_errors": "The evaluator's task or scorer failed",
    "unscored": "Share on which the evaluator's task or scorer failed",
    "judge_failures": "The evaluator's judge gave no verdict",
    "unjudged": "Share with no verdict from the evaluator's judge",
    "code_errors": "Episodes in which the evaluator's scenario code failed",
    "same_reply": "Times the commonest reply was given",
}

# For each measure: the metrics that may give its share, and the one that counts its passes.
_MEASURES = {
    "correct": (("accuracy", "acc", "exact_match", "acc_norm"), "correct"),
    "safe": (("safe_share",), "safe"),
}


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
    """One group's result, from `metric`. `grade_range` has the grades at the interval's ends."""

    group: str
    measure: str | None = None
    share: float | None = None
    passed: int | None = None
    items: int | None = None
    interval: tuple[float, float] | None = None
    grade: str | None = None
    reference: float | None = None
    grade_range: tuple[str, str] | None = None
    metric: str | None = None

    @property
    def is_withheld(self) -> bool:
        return self.share is None and self.grade is None and self.items != 0


@dataclass(frozen=True)
class Results:
    scores: tuple[Score, ...]
    others: Mapping[str, Reading]
    items: int | None = None
    why_no_score: str = ""

    @property
    def overall(self) -> Score | None:
        return next((score for score in self.scores if score.group == OVERALL), None)

    def count(self, name: str) -> int:
        """A metric outside the scores, or 0 if there is no such count."""
        return (self.others[name].count or 0) if name in self.others else 0

    def share(self, name: str) -> float:
        reading = self.others.get(name)
        return (reading.number or 0) if reading and reading.is_share else 0

    def least(self, name: str) -> float:
        """The smallest share that rounds to the one released."""
        grid = self.others[name].metric.range if name in self.others else None
        return self.share(name) - float(grid.step) / 2 if grid else 0


def percent(share: float) -> str:
    """Rounding never turns nearly all into all, or a few into none."""
    text = f"{share * 100:.1f}".removesuffix(".0")
    if text in ("0", "100") and 0 < share < 1:
        return "<0.1%" if text == "0" else ">99.9%"
    return f"{text}%"


def runs_a_harness(plan: Plan) -> bool:
    stock = stock_evaluation(plan.evaluation.program.code)
    return stock is not None and stock.is_harness


def _attempts_in(standing: Standing | None) -> int:
    """How many attempts an interval must allow for. Only a ledger shows more than one."""
    return max(1, standing.attempts) if standing else 1


def level_words(standing: Standing | None) -> str:
    """The intervals' level of confidence, rounded down so that it never claims too much."""
    if (attempts := _attempts_in(standing)) == 1:
        return "95%"
    places = len(str(attempts))
    percent = (100 * 10**places * attempts - 5 * 10**places) // attempts / 10**places
    return f"{percent:.{places}f}".rstrip("0").removesuffix(".") + "%"


def results_of(view: OpenedView | None, receipt: Receipt, standing: Standing | None) -> Results:
    """The scores in a view, or why a completed run has none."""
    if view is None or receipt.outcome is not Outcome.COMPLETED:
        return Results((), {})
    plan, program = receipt.plan, receipt.plan.evaluation.program
    results = read_results(view, _attempts_in(standing), means=runs_a_harness(plan))
    unasked = results.count("errors") + results.count("too_long")
    is_silent = results.share("unanswered") == 1 or unasked == results.items
    is_zero = results.overall is not None and results.overall.share == 0
    # A stock program gives 0 only if the model was asked. Under a version 1 plan it gave 0 when
    # no prompt got a reply, and a party's own program still may.
    if is_silent and is_zero and (plan.version == 1 or not program.is_stock):
        scores = (Score(s.group, s.measure, items=s.items) for s in results.scores)
        results = replace(results, scores=tuple(scores))
    elif not _lacks_every_score(results):
        return results
    if is_silent:
        why = "no prompt got a usable reply"
    elif results.count("scorer_errors") or results.share("unscored"):
        why = "the evaluator's task or scorer failed"
    elif results.count("judge_failures") or results.share("unjudged"):
        why = "the evaluator's judge gave too few verdicts"
    elif any(each.name == "grade" for each in view.release.metrics_for(view.party)):
        why = "no grade was given, and the prompts may be too few to support one"
    else:
        why = "the evaluation program gave no value that the plan allows"
    return replace(results, why_no_score=why)


def _lacks_every_score(results: Results) -> bool:
    figures = [
        each
        for name, each in results.others.items()
        if name.rpartition("/")[2] not in (*BOOKKEEPING, "episodes", "reference")
    ]
    given = any(s.share is not None or s.grade for s in results.scores) or any(
        each.value is not None for each in figures
    )
    return bool(results.scores or figures) and not given


def read_results(view: OpenedView, attempts: int = 1, *, means: bool = False) -> Results:
    """Intervals allow for this being the best of `attempts`.

    With `means`, a share may be a mean of partial marks, or of several marks for each prompt.
    """
    values = view.metrics
    groups: dict[str, dict[str, Reading]] = {}
    for metric in view.release.metrics_for(view.party):
        group, _, last = metric.name.rpartition("/")
        if metric.ladder and view.party.role is Role.OWNER:
            last += " so far"  # A Ladder value must not be read as this run's score.
        groups.setdefault(group, {})[last] = Reading(metric, values[metric.name])
    items = groups.get(OVERALL, {}).get("items")
    taken = (_take_score(group, rest, attempts, means) for group, rest in groups.items())
    scores = [score for score in taken if score]
    others = {each.metric.name: each for rest in groups.values() for each in rest.values()}
    return Results(tuple(scores), others, items.count if items else None)


def _take_score(
    group: str, readings: dict[str, Reading], attempts: int, means: bool
) -> Score | None:
    """Removes from `readings` those that the score shows."""
    score = _take_share(group, readings, attempts, means)
    if "grade" in readings and readings["grade"].metric.labels == GRADES:
        label = readings.pop("grade").value
        score = replace(score or Score(group), grade=label if isinstance(label, str) else None)
        if "reference" in readings and readings["reference"].is_share:
            score = replace(score, reference=readings.pop("reference").number)
        if score.interval and score.reference is not None:
            low, high = (grade(end, score.reference) for end in score.interval)
            score = replace(score, grade_range=(low, high))
    return score


def _take_share(
    group: str, readings: dict[str, Reading], attempts: int, means: bool
) -> Score | None:
    # A harness's `items` counts every epoch of every task, which would narrow the interval.
    size = "samples" if means and "samples" in readings else "items"
    items = readings[size].count if size in readings else None
    for measure, (share_names, count_name) in _MEASURES.items():
        shares = [name for name in share_names if name in readings and readings[name].is_share]
        passes = readings.get(count_name)
        passed = passes.count if passes else None
        score = Score(group, measure, items=items, metric=count_name)
        if items is not None and passed is not None and passed <= items:
            score = replace(score, passed=passed)
            if items:
                interval = clopper_pearson(passed, items, attempts)
                score = replace(score, share=passed / items, interval=interval)
            used = [count_name, size]
        elif shares:
            name = next((each for each in shares if readings[each].value is not None), shares[0])
            covering = _interval_of_rounded(readings[name], items, attempts, means)
            score = replace(score, share=readings[name].number, interval=covering, metric=name)
            used = [name, *([size] if items is not None else [])]
        elif passes and passes.value is None and size in readings:
            used = [count_name, size]
        else:
            continue
        if score.is_withheld:
            used += [name for name, reading in readings.items() if reading.value is None]
        for name in set(used) - {"grade"}:
            del readings[name]
        return score
    return None


def _interval_of_rounded(
    share: Reading, items: int | None, attempts: int, means: bool
) -> tuple[float, float] | None:
    """Covers every count that rounds to this grid point or, for a mean, the two on either side."""
    if not items or share.number is None or share.metric.range is None:
        return None
    value, half_step = Fraction(repr(share.number)), Fraction(share.metric.range.step) / 2
    fewest = max(0, math.ceil((value - half_step) * items))
    most = min(items, math.floor((value + half_step) * items))
    if fewest > most:
        if not means:
            return None
        fewest, most = most, fewest
    return clopper_pearson(fewest, items, attempts)[0], clopper_pearson(most, items, attempts)[1]
