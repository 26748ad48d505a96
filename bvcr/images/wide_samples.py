"""From 16-bit and floating-point samples to 8 bits. docs/data.md gives the rule.

A file does not say which values are black and white, so they are judged from its samples: never from a
stray one, and with no threshold at which two like frames would come out unlike.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bvcr.images.hot_spots import Curve, tone_curve
from bvcr.ramp import ramp

# The usual whites, each with the least share of it that a picture's highlights reach.
_USUAL_WHITES = {1: 0, 255: 2 / 3, 1023: 2 / 3, 4095: 2 / 3, 16383: 2 / 3, 65535: 1 / 2}
_OVERSHOOT = 1.1  # Sharpening and resampling leave values a little past white.
_STRAY_SHARE = 0.001
_STRAY_SAMPLES = 4
_MOST_JUDGED = 1_000_000
# One value this many ranges away from all the others marks dead pixels, or no data.
_MARKER_GAP, _NEGATIVE_MARKER_GAP = 8, 2
# From the first of each pair to the second, the scale moves from the usual one to the picture's own range.
_CONTRAST = (1 / 4, 1 / 8)
_SHARE_BELOW_ZERO = (0.1, 0.2)
_NO_DATA_TAG = 42113  # GDAL's
NO_DATA_KEY = "bvcr_no_data"
"""In the `info` of a copy, which has no tags."""


def no_data_value(image: Image.Image) -> str | None:
    return getattr(image, "tag_v2", {}).get(_NO_DATA_TAG) or image.info.get(NO_DATA_KEY)


def narrow_grey(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    if no_data := no_data_value(image):
        values = np.where(np.isclose(values, float(no_data)), np.float32("nan"), values.astype(np.float32))
    grey = Image.fromarray(_to_8_bits(values))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def narrow_colour(samples: NDArray[Any], has_alpha: bool) -> Image.Image:
    """`samples` is (height, width, channels): one or three of colour, then any others."""
    colour = _to_8_bits(samples[..., :3] if samples.shape[2] >= 3 else samples[..., 0])
    image = Image.fromarray(colour)
    if has_alpha:
        image.putalpha(
            Image.fromarray(_scaled(alpha := samples[..., -1], 0, _usual_white(float(alpha.max()), False)))
        )
    return image


def _to_8_bits(values: NDArray[Any]) -> NDArray[np.uint8]:
    step = 1 + math.isqrt(values.size // _MOST_JUDGED)
    judged = values[::step, ::step]
    low, high = _range_without_strays(judged[np.isfinite(judged)])
    if values.ndim == 3 and 0 < low < high and (judged[..., 0] != judged[..., 1]).mean() > 0.5:
        low = 0  # In colour, raising black would turn the beige of a plain surface orange.
    black, white = _black_and_white(low, high, is_float=values.dtype.kind == "f")
    return _scaled(values, black, white, tone_curve(judged, low, high, black, white))


def _scaled(
    values: NDArray[Any], black: float, white: float, curve: Curve | None = None
) -> NDArray[np.uint8]:
    narrow = np.empty(values.shape, np.uint8)
    blocks = 1 + values.size // _MOST_JUDGED  # So that no wide copy of a whole picture is made.
    for wide, into in zip(np.array_split(values, blocks), np.array_split(narrow, blocks), strict=True):
        exact = wide.astype(np.float64)
        shares = (
            np.interp(exact, *curve) if curve else (np.clip(exact, black, white) - black) / (white - black)
        )
        into[:] = np.rint(255 * np.nan_to_num(shares, copy=False))
    return narrow


def _range_without_strays(finite: NDArray[Any]) -> tuple[float, float]:
    low, high = _trimmed_range(finite)
    inner_low, inner_high = _trimmed_range(finite[(finite > low) & (finite < high)])
    if not (span := inner_high - inner_low):
        return low, high
    return (
        inner_low if inner_low - low > span * (_NEGATIVE_MARKER_GAP if low < 0 else _MARKER_GAP) else low,
        inner_high if high - inner_high > span * _MARKER_GAP else high,
    )


def _trimmed_range(finite: NDArray[Any]) -> tuple[float, float]:
    if not finite.size:
        return 0, 0
    strays = min(_STRAY_SAMPLES + int(_STRAY_SHARE * finite.size), (finite.size - 1) // 2)
    finite.partition([strays, -1 - strays])
    return float(finite[strays]), float(finite[-1 - strays])


def _black_and_white(low: float, high: float, *, is_float: bool) -> tuple[float, float]:
    white = _usual_white(high, is_float)
    if low == high:
        return 0, white
    # Temperatures fill a narrow band far from zero, and decibels lie below it.
    own = max(ramp((high - low) / white, *_CONTRAST), ramp(-low / (high - low), *_SHARE_BELOW_ZERO))
    darkest, brightest = (1 - own) * low / white, (1 - own) * high / white + own
    span = (high - low) / (brightest - darkest)
    return low - darkest * span, low + (1 - darkest) * span


def _usual_white(highlights: float, is_float: bool) -> float:
    """A usual white that the highlights fit. Between two, and past the last, it follows the highlights."""
    whites = {white: share for white, share in _USUAL_WHITES.items() if is_float or white > 1}
    if highlights <= min(whites):
        return min(whites)
    ends = [end for white, share in whites.items() for end in (max(1, share * white), _OVERSHOOT * white)]
    between = np.interp(math.log(highlights), np.log(ends), np.log(list(whites)).repeat(2))
    return max(math.exp(between), highlights / _OVERSHOOT)
