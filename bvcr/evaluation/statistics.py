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


def worth(groups: Array) -> float:
    """As how many separate images these count, if near-copies are right or wrong together (Kish, 1965)."""
    return len(groups) ** 2 / float(np.square(np.bincount(groups)).sum())


def find_threshold(scores: Scores, precision: float, is_named: Array, groups: Array) -> Threshold | None:
    """The lowest at which the interval for the share of right answers lies wholly above `precision`.

    No threshold keeps an answer that names no class.
    """
    right = scores.right
    for step in range(_THRESHOLD_STEPS + 1):
        if not (kept := is_named & (scores.confidence >= step / _THRESHOLD_STEPS)).any():
            break
        if wilson_interval(share := float(right[kept].mean()), worth(groups[kept]))[0] >= precision:
            return Threshold(step / _THRESHOLD_STEPS, 100 * float(kept.mean()), 100 * share)
    return None


def fewest_to_prove(precision: float) -> int:
    """Answers, all of them right."""
    return math.ceil(Z_95**2 * precision / (1 - precision))


def paired_difference(first: Array, second: Array, groups: Array) -> Difference:
    """From whether each model is right on each image, by McNemar's exact test."""
    lost, won = int((first & ~second).sum()), int((second & ~first).sum())
    repeats = (lost + won) / worth(groups[first != second]) if lost + won else 1
    fewer, more = sorted(round(count / repeats) for count in (lost, won))
    ways = np.cumsum(np.log(np.arange(fewer + more, more, -1) / np.arange(1, fewer + 1)))
    tail = math.exp(np.logaddexp.reduce(np.append(ways, 0)) - (fewer + more) * math.log(2))
    # Half an image in each cell keeps the interval open where the two never differ (Agresti and Min, 2005).
    count = len(first) + 2
    centre = (won - lost) / count
    margin = Z_95 * math.sqrt(repeats * ((won + lost + 1) / count - centre**2) / count)
    low, high = (100 * min(1, max(-1, centre + sign * margin)) for sign in (-1, 1))
    return Difference(100 * (won - lost) / len(first), low, high, lost, won, min(1, 2 * tail))
