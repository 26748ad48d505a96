"""Three ways to draw an object, which are the sample's three domains."""

import colorsys
import itertools
import math
from collections.abc import Callable
from random import Random

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from bvcr.train.data.sample.objects import Paint, Part, Point

Colour = tuple[int, int, int]

_SIZE = 224
_CANVAS = 2 * _SIZE  # Drawn large, then reduced, for smooth edges.


def _colour(hue: float, saturation: float, value: float) -> Colour:
    red, green, blue = (round(255 * share) for share in colorsys.hsv_to_rgb(hue % 1, saturation, value))
    return red, green, blue


def _palette(rng: Random, saturation: float, value: float) -> dict[Paint, Colour]:
    hue = rng.random()
    return {
        "main": _colour(hue, saturation, value),
        "accent": _colour(hue + rng.uniform(0.15, 0.6), saturation, value),
        "dark": _colour(hue + 0.5, 0.3, 0.3 * value),
        "light": _colour(0.55, 0.1, 0.97),
    }


def _place(parts: list[Part], rng: Random, tilt: float, smallest: float) -> list[Part]:
    scale = rng.uniform(smallest, 0.9)
    turn = complex(math.cos(angle := math.radians(rng.uniform(-tilt, tilt))), math.sin(angle))
    centre = complex(rng.uniform(-1, 1), rng.uniform(-1, 1)) * (0.95 - scale) + 1 + 1j
    width = rng.choice((-1, 1)) * rng.uniform(0.85, 1.05)

    def move(point: Point) -> Point:
        moved = (complex(point[0] * width, point[1]) * turn * scale + centre) * _CANVAS / 2
        return moved.real, moved.imag

    return [Part([move(point) for point in outline], paint) for outline, paint in parts]


def _mask(outlines: list[list[Point]]) -> Image.Image:
    mask = Image.new("L", (_CANVAS, _CANVAS))
    for outline in outlines:
        ImageDraw.Draw(mask).polygon(outline, fill=255)
    return mask


def _with_grain(image: Image.Image, rng: Random, strength: float) -> Image.Image:
    grain = np.random.default_rng(rng.getrandbits(32)).normal(0, strength, (_SIZE, _SIZE, 1))
    return Image.fromarray((np.asarray(image.reduce(2)) + grain).clip(0, 255).astype(np.uint8))


def _photo(parts: list[Part], rng: Random) -> Image.Image:
    """Shaded and muted, with a shadow, against a wall and a floor."""
    parts = _place(parts, rng, tilt=4, smallest=0.7)
    image = Image.new("RGB", (_CANVAS, _CANVAS), _colour(rng.random(), 0.15, rng.uniform(0.7, 0.9)))
    floor = _colour(rng.uniform(0.05, 0.12), 0.4, rng.uniform(0.45, 0.7))
    image.paste(floor, (0, round(_CANVAS * rng.uniform(0.6, 0.75)), _CANVAS, _CANVAS))
    shadow = ImageChops.offset(_mask([part.outline for part in parts]), 14, 10).point(
        lambda level: level // 2
    )
    image.paste((0, 0, 0), mask=shadow)
    image = image.filter(ImageFilter.BoxBlur(9))
    palette = _palette(rng, rng.uniform(0.35, 0.65), 0.75)
    for outline, paint in parts:
        mask = _mask([outline])
        image.paste(palette[paint], mask=mask)
        # Where a shifted, blurred copy fails to cover the part, it curves toward or away from the light.
        soft = mask.filter(ImageFilter.BoxBlur(12))
        for tone, shift in (((255, 255, 255), 7), ((0, 0, 0), -10)):
            rim = ImageChops.subtract(mask, ImageChops.offset(soft, shift, shift), scale=2.5)
            image.paste(tone, mask=rim)
    return _with_grain(image, rng, 5)


def _clipart(parts: list[Part], rng: Random) -> Image.Image:
    """Flat, bright and tilted, with bold outlines, among confetti."""
    image = Image.new("RGB", (_CANVAS, _CANVAS), _colour(rng.random(), rng.choice((0, 0.25)), 1))
    pen = ImageDraw.Draw(image)
    for _ in range(rng.randint(0, 9)):
        spot = (rng.uniform(0, _CANVAS), rng.uniform(0, _CANVAS), rng.uniform(14, 50))
        pen.regular_polygon(spot, rng.choice((3, 4, 24)), rng.randrange(90), _colour(rng.random(), 0.55, 1))
    palette = _palette(rng, 0.9, 1)
    for outline, paint in _place(parts, rng, tilt=35, smallest=0.5):
        pen.polygon(outline, fill=palette[paint])
        pen.line(outline + outline[:2], fill="black", width=6, joint="curve")
    return image.reduce(2)


def _sketch(parts: list[Part], rng: Random) -> Image.Image:
    """Shaky pencil lines on paper."""
    paper = (248, 246, 240)
    image = Image.new("RGB", (_CANVAS, _CANVAS), paper)
    pen = ImageDraw.Draw(image)
    for outline, _ in _place(parts, rng, tilt=12, smallest=0.65):
        pen.polygon(outline, fill=paper)
        points = [
            (x0 + (x1 - x0) * share, y0 + (y1 - y0) * share)
            for (x0, y0), (x1, y1) in itertools.pairwise(outline + outline[:2])
            for share in np.arange(0, 1, 30 / max(30, math.dist((x0, y0), (x1, y1))))
        ]
        for width in (3, 2):
            shaky = [(x + rng.gauss(0, 1.8), y + rng.gauss(0, 1.8)) for x, y in points]
            pen.line(shaky, fill=_colour(0, 0, rng.uniform(0.15, 0.45)), width=width)
    return _with_grain(image, rng, 3)


STYLES: dict[str, Callable[[list[Part], Random], Image.Image]] = {
    "clipart": _clipart,
    "photo": _photo,
    "sketch": _sketch,
}
