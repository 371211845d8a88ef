"""A metric that comes with bounds of its own, as `NAME/lower` and `NAME/upper`."""

from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.receipt.report.scores import Reading


@dataclass(frozen=True)
class Estimate:
    """`parts` are the names of the metrics that it shows beside the value."""

    parts: tuple[str, ...]
    interval: tuple[float, float] | None
    episodes: int | None


def estimate_of(name: str, readings: Mapping[str, Reading]) -> Estimate | None:
    """Nothing is folded away unless all of it can be shown."""
    grid = readings[name].metric.range
    lower, upper, size = (readings.get(f"{name}/{end}") for end in ("lower", "upper", "episodes"))
    if not (grid and lower and upper and lower.metric.range == upper.metric.range == grid):
        return None
    low, high = lower.number, upper.number
    if len({each is None for each in (low, high, readings[name].number)}) > 1:
        return None
    episodes = size.count if size else None
    parts = (lower, upper, *([size] if size and episodes is not None else []))
    interval = None if low is None or high is None else (low, high)
    return Estimate(tuple(each.metric.name for each in parts), interval, episodes)
