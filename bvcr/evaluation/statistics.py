"""What a test set of this size can prove."""

import math
from typing import NamedTuple

import numpy as np

from bvcr.intervals import Z_95, wilson_interval
from bvcr.scores import Array, Scores

_THRESHOLD_STEPS = 1000
_REAL_BELOW = 0.05


class Threshold(NamedTuple):
    min_confidence: float
    kept: float
    """The percentage of answers at or above it."""
    precision: float
    """The percentage of those that are right."""


class Difference(NamedTuple):
    """Of the second model over the first, in points, with a 95% interval."""

    difference: float
    low: float
    high: float
    only_first_right: int
    only_second_right: int
    p_value: float

    @property
    def real(self) -> bool:
        return self.p_value < _REAL_BELOW


def find_threshold(scores: Scores, precision: float) -> Threshold | None:
    """The lowest at which the interval for the share of right answers lies wholly above `precision`."""
    for step in range(_THRESHOLD_STEPS + 1):
        kept = scores.right[scores.confidence >= step / _THRESHOLD_STEPS]
        if len(kept) and wilson_interval(float(kept.mean()), len(kept))[0] >= precision:
            return Threshold(
                step / _THRESHOLD_STEPS, 100 * len(kept) / len(scores.truth), 100 * float(kept.mean())
            )
    return None


def fewest_to_prove(precision: float) -> int:
    """Answers, all of them right."""
    return math.ceil(Z_95**2 * precision / (1 - precision))


def paired_difference(first: Array, second: Array) -> Difference:
    """From whether each model is right on each image, by McNemar's exact test."""
    lost, won = int((first & ~second).sum()), int((second & ~first).sum())
    ways = np.cumsum(np.log(np.arange(lost + won, max(lost, won), -1) / np.arange(1, min(lost, won) + 1)))
    tail = math.exp(np.logaddexp.reduce(np.append(ways, 0)) - (lost + won) * math.log(2))
    # Half an image in each cell keeps the interval open where the two never differ (Agresti and Min, 2005).
    count = len(first) + 2
    centre = (won - lost) / count
    margin = Z_95 * math.sqrt(((won + lost + 1) / count - centre**2) / count)
    low, high = (100 * min(1, max(-1, centre + sign * margin)) for sign in (-1, 1))
    return Difference(100 * (won - lost) / len(first), low, high, lost, won, min(1, 2 * tail))
