"""Bounds on a mean over episodes. Each of the two holds with at least 95% confidence.

They are Hoeffding's, in the relative-entropy form (1963, theorem 1), which needs only that episodes
are independent and their values lie between 0 and 1. With no event in m episodes, the upper bound
is 1 - 0.05^(1/m), which is also the exact one.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

_MISS = 0.05
_HALVINGS = 60

Bounds = tuple[float, float]


def bounds(values: Sequence[Fraction], miss: float = _MISS) -> Bounds:
    mean, budget = float(sum(values) / len(values)), -math.log(miss) / len(values)
    return 1 - _upper(1 - mean, budget), _upper(mean, budget)


def paired_bounds(differences: Sequence[Fraction]) -> Bounds:
    """Rises and falls are bounded apart, so pairs that agree give narrow bounds."""
    zero = Fraction(0)
    rise = bounds([max(each, zero) for each in differences], _MISS / 2)
    fall = bounds([max(-each, zero) for each in differences], _MISS / 2)
    return rise[0] - fall[1], rise[1] - fall[0]


def _upper(mean: float, budget: float) -> float:
    low, high = mean, 1.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        if mean < middle < 1 and _relative_entropy(mean, middle) < budget:
            low = middle
        else:
            high = middle
    return high


def _relative_entropy(seen: float, rate: float) -> float:
    pairs = ((seen, rate), (1 - seen, 1 - rate))
    return sum(share * math.log(share / chance) for share, chance in pairs if share)
