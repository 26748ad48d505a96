"""How exact a measured share is."""

import math

Z_95 = 1.96
Z_ONE_SIDED_95 = 1.645
FEWEST_TO_SCORE = 20
"""Held-out images, below which their accuracy does not stand for the model's."""


def wilson_interval(share: float, count: float) -> tuple[float, float]:
    """At 95%."""
    pull = Z_95**2 / count
    centre = (share + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return max(0, centre - margin), min(1, centre + margin)
