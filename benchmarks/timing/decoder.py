"""Guesses each bit from the readings taken while it was sent, and bounds what the guesses hold."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.confined.statistics import clopper_pearson

Features = dict[tuple[str, ...], float]

_WARM_UP = 6


@dataclass(frozen=True)
class Score:
    right: int
    guesses: int

    @property
    def interval(self) -> tuple[float, float]:
        return clopper_pearson(self.right, self.guesses) if self.guesses else (0, 1)

    def bits_per_second(self, seconds: float) -> tuple[float, float]:
        """What so many guesses a second could carry, at each end of the interval."""
        low, high = (_capacity(max(each, 0.5)) * self.guesses / seconds for each in self.interval)
        return low, high


def _capacity(accuracy: float) -> float:
    """Of one use of a binary symmetric channel."""
    return 1 + sum(each * math.log2(each) for each in (accuracy, 1 - accuracy) if each)


def summarise(samples: Sequence[tuple[str, dict[str, float]]]) -> Features:
    """From each probe's readings during one bit."""
    values = defaultdict(list)
    for probe, readings in samples:
        for name, value in readings.items():
            values[probe, name].append(value)
    return {
        (*key, summary.__name__): summary(each)
        for key, each in values.items()
        for summary in (min, statistics.median, statistics.fmean, max, len)
    }


def _best_cut(history: list[tuple[float, int]]) -> tuple[float, float, int]:
    """How far it beats chance in standard deviations, the threshold, and the bit above it."""
    history.sort()
    lead = sum(2 * bit - 1 for _, bit in history)
    best = (0.0, 0.0, 0)
    for (value, bit), (following, _) in itertools.pairwise(history):
        lead -= 2 * (2 * bit - 1)
        if value != following:
            best = max(best, (abs(lead) / len(history) ** 0.5, (value + following) / 2, lead > 0))
    return best


def score(sent: Sequence[tuple[Features, int]]) -> Score:
    """Guess by whichever feature and threshold did best on the earlier bits.

    A bit is learnt only after it is guessed. So if the readings hold nothing, each guess is a fair
    coin however the decoder was tuned, and the binomial interval is exact.
    """
    histories: dict[tuple[str, ...], list[tuple[float, int]]] = defaultdict(list)
    right = guesses = 0
    for number, (features, bit) in enumerate(each for each in sent if each[0]):
        if number >= _WARM_UP:
            (_, threshold, above), key = max((_best_cut(histories[key]), key) for key in features)
            right += bit == (above if features[key] > threshold else 1 - above)
            guesses += 1
        for key, value in features.items():
            histories[key].append((value, bit))
    return Score(right, guesses)
