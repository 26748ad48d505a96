"""Temperature scaling, without the pool's labels."""

import math

from torch import Tensor

from bvcr.train.judge.metrics import Estimate
from bvcr.train.models.model import mean_probabilities

_BASELINE_TEMPERATURE = 0.6
_SELF_TRAINED_TEMPERATURE = 1.35
_STEADINESS_MARGIN = 0.07
_EXPECTATION_COUNT = 150  # As many labelled images as it takes to outweigh the label-free expectation.
_TEMPERATURE_RANGE = (0.25, 10.0)


def fit_temperature(logits: Tensor, steadiness: float, trust: float, estimate: Estimate | None) -> float:
    """The temperature at which the mean confidence on the pool equals the accuracy that we expect.

    `logits` is (branches, pool, classes), and `steadiness` the share of answers that survive a strong view.
    """

    def confidence(temperature: float) -> float:
        return float(mean_probabilities(logits, temperature).amax(dim=1).mean())

    usual = _BASELINE_TEMPERATURE ** (1 - trust) * _SELF_TRAINED_TEMPERATURE**trust
    expected = min(confidence(usual), steadiness + _STEADINESS_MARGIN)
    if estimate:
        expected += (
            (estimate["accuracy"] / 100 - expected)
            * estimate["images"]
            / (estimate["images"] + _EXPECTATION_COUNT)
        )
    low, high = _TEMPERATURE_RANGE
    for _ in range(20):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if confidence(middle) > expected else (low, middle)
    return low
