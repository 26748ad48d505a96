"""Temperature scaling, without the pool's labels."""

import math

from torch import Tensor

from bvcr.train.models.model import mean_probabilities

_TEMPERATURE_RANGE = (0.05, 50.0)
_SMOOTHING_PER_SQUARED_ERROR, _MOST_SMOOTHING = 1.3, 0.5


def calibrate(logits: Tensor, weights: Tensor, accuracy: float) -> tuple[float, float]:
    """The temperature and the smoothing at which the mean confidence, by `weights`, equals `accuracy`.

    On a hard task whole clusters are wrong, and look as sure as any. Smoothing caps every answer.
    """
    smoothing = min(_MOST_SMOOTHING, _SMOOTHING_PER_SQUARED_ERROR * (1 - accuracy) ** 2)
    return fit_temperature(
        logits, weights, (accuracy - smoothing / logits.shape[2]) / (1 - smoothing)
    ), smoothing


def fit_temperature(logits: Tensor, weights: Tensor, accuracy: float) -> float:
    """At which the mean confidence of `logits`, (branches, pool, classes), equals `accuracy`."""
    low, high = _TEMPERATURE_RANGE
    for _ in range(20):
        middle = math.sqrt(low * high)
        too_sure = weights @ mean_probabilities(logits, middle).amax(dim=1) > accuracy
        low, high = (middle, high) if too_sure else (low, middle)
    return low
