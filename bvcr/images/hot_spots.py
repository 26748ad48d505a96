"""Keeping a small, very bright part of a wide picture from flattening the rest.

As a thermal camera does, it narrows the stretches of the scale that few pixels lie in.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bvcr.ramp import ramp

Curve = tuple[NDArray[np.float64], NDArray[np.float64]]
"""Values, and the share of white that each becomes."""

_STRETCHES, _OF_THE_REST = 40, 32  # Each has as many pixels. A spot may fill the last fifth.
_FLATTENED = (1 / 4, 1 / 8)  # The rest's share of the range: from left alone to wholly widened.
# In the rest's own range. A ground that starts at zero is meant to be black.
_AWAY_FROM_ZERO = (1 / 4, 1 / 2)
# A stretch keeps at most this share of the rest's range or, if that is more, this many steps of noise.
_WIDEST, _NOISE_STEPS = 1 / 4, 12
_MOST_JUDGED = 65_536


def tone_curve(judged: NDArray[Any], low: float, high: float, black: float, white: float) -> Curve | None:
    """None where the even scale will do. `low` and `high` are the picture's range, less strays."""
    if not low:
        return None
    rows = judged[:: 1 + judged.size // _MOST_JUDGED].astype(np.float64)
    rows[~((rows >= low) & (rows <= high))] = np.nan
    if np.isnan(rows).all():
        return None
    knots = np.nanquantile(rows, np.linspace(0, 1, _STRETCHES + 1))
    if not (rest := knots[_OF_THE_REST] - knots[0]):
        return None
    if not (weight := ramp(rest / (high - low), *_FLATTENED) * ramp(abs(low) / rest, *_AWAY_FROM_ZERO)):
        return None
    # Where the rest is only noise, the spots are the picture, and must keep their contrast.
    rows[rows > knots[_OF_THE_REST]] = np.nan
    steps = np.abs(np.diff(rows, axis=1))
    noise = float(np.median(steps[steps > 0])) if (steps > 0).any() else 0
    widths = np.minimum(np.diff(knots), max(_WIDEST * rest, _NOISE_STEPS * noise))
    points = np.unique([*knots, black, white])
    even = np.clip((points - black) / (white - black), 0, 1)
    widened = np.interp(points, knots, np.cumsum([0, *widths]) / widths.sum())
    return points, even + weight * (widened - even)
