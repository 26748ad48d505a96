"""Everyday objects as outlines, in a square from -1 to 1 with y pointing down."""

import math
from collections.abc import Callable
from random import Random
from typing import Literal, NamedTuple

Point = tuple[float, float]
Paint = Literal["main", "accent", "dark", "light"]


class Part(NamedTuple):
    outline: list[Point]
    paint: Paint


def _arc(x: float, y: float, rx: float, ry: float, start: float = 0, end: float = 360) -> list[Point]:
    angles = [math.radians(start + (end - start) * step / 28) for step in range(29)]
    return [(x + rx * math.cos(angle), y + ry * math.sin(angle)) for angle in angles]


def _disc(x: float, y: float, radius: float) -> list[Point]:
    return _arc(x, y, radius, radius)


def _band(x: float, y: float, radius: float, width: float, start: float = 0, end: float = 360) -> list[Point]:
    return _arc(x, y, radius, radius, start, end) + _arc(x, y, radius - width, radius - width, end, start)


def _box(left: float, top: float, right: float, bottom: float) -> list[Point]:
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def _bar(start: Point, end: Point, width: float = 0.05) -> list[Point]:
    (x0, y0), (x1, y1) = start, end
    scale = width / 2 / math.dist(start, end)
    dx, dy = (y0 - y1) * scale, (x1 - x0) * scale
    return [(x0 + dx, y0 + dy), (x1 + dx, y1 + dy), (x1 - dx, y1 - dy), (x0 - dx, y0 - dy)]


def _mug(rng: Random) -> list[Part]:
    width, height, taper = rng.uniform(0.42, 0.58), rng.uniform(0.5, 0.72), rng.uniform(0.8, 1)
    body = [
        (-width - 0.15, -height),
        (width - 0.15, -height),
        *_arc(-0.15, height, width * taper, 0.14, 0, 180),
    ]
    return [
        Part(_band(width - 0.22, 0, rng.uniform(0.4, 0.48), 0.13, -95, 95), "main"),
        Part(body, "main"),
        Part(_arc(-0.15, -height, width, 0.16), "light"),
        Part(_arc(-0.15, -height + 0.03, width - 0.08, 0.1), "dark"),
    ]


def _house(rng: Random) -> list[Part]:
    width, eaves, door = rng.uniform(0.58, 0.78), rng.uniform(-0.25, -0.05), rng.uniform(-0.45, -0.3)
    panes = [_box(x, y, x + 0.18, y + 0.18) for x in (0.1, 0.3) for y in (0.12, 0.32)]
    return [
        Part(_box(0.3, -0.78, 0.48, eaves), "dark"),
        Part(_box(-width, eaves, width, 0.8), "main"),
        Part([(-width - 0.16, eaves), (0, rng.uniform(-0.92, -0.7)), (width + 0.16, eaves)], "accent"),
        Part(_box(door, 0.2, door + 0.3, 0.8), "dark"),
        *(Part(pane, "light") for pane in panes),
    ]


def _car(rng: Random) -> list[Part]:
    roof, back, wheel = rng.uniform(-0.55, -0.38), rng.uniform(-0.8, -0.55), rng.uniform(0.17, 0.23)
    top = [(-0.95, -0.05), (back, -0.1), (back + 0.2, roof), (0.22, roof), (0.5, -0.1), (0.92, 0)]
    wheels: list[tuple[float, Paint]] = [(wheel, "dark"), (wheel / 2, "light")]
    return [
        Part([*top, (0.97, 0.32), (-0.97, 0.32)], "main"),
        Part([(back + 0.12, -0.1), (back + 0.26, roof + 0.08), (-0.14, roof + 0.08), (-0.14, -0.1)], "light"),
        Part([(-0.07, -0.1), (-0.07, roof + 0.08), (0.18, roof + 0.08), (0.38, -0.1)], "light"),
        Part(_box(0.8, 0.05, 0.93, 0.14), "accent"),
        *(Part(_disc(x, 0.32, radius), paint) for x in (-0.55, 0.55) for radius, paint in wheels),
    ]


def _umbrella(rng: Random) -> list[Part]:
    width, height = rng.uniform(0.75, 0.92), rng.uniform(0.55, 0.8)
    third = width / 3
    hem = [point for x in (2, 0, -2) for point in _arc(x * third, -0.05, third, 0.1, 360, 180)]
    return [
        Part(_bar((0, -height - 0.18), (0, 0.7)), "dark"),
        Part(_band(-0.15, 0.7, 0.185, 0.07, 0, 180), "dark"),
        Part(_arc(0, -0.05, width, height, 180, 360) + hem, "main"),
        Part(_arc(0, -0.05, third, height, 180, 360) + _arc(0, -0.05, third, 0.1, 360, 180), "accent"),
    ]


def _bicycle(rng: Random) -> list[Part]:
    wheel = rng.uniform(0.33, 0.4)
    rear, front, crank = (-0.58, 0.3), (0.58, 0.3), (-0.05, 0.3)
    seat, head = (-0.25, rng.uniform(-0.35, -0.22)), (0.38, rng.uniform(-0.4, -0.28))
    grip = (0.33, head[1] - 0.2)
    tubes = [(rear, crank), (rear, seat), (crank, seat), (seat, head), (crank, head), (front, grip)]
    return [
        *(Part(_band(*hub, wheel, 0.06), "dark") for hub in (rear, front)),
        *(Part(_bar(*tube, 0.06), "main") for tube in tubes),
        Part(_disc(*crank, 0.09), "light"),
        Part(_arc(seat[0] - 0.03, seat[1] - 0.08, 0.16, 0.05), "dark"),
        Part(_bar(grip, (0.1, grip[1] - 0.03)), "dark"),
    ]


def _chair(rng: Random) -> list[Part]:
    width, top, slats = rng.uniform(0.3, 0.42), rng.uniform(-0.92, -0.72), rng.randint(2, 3)
    return [
        *(Part(_bar((x, top), (x, 0.72), 0.09), "main") for x in (-width, width)),
        *(Part(_box(-width, top + 0.22 * n, width, top + 0.22 * n + 0.13), "main") for n in range(slats)),
        *(Part(_bar((x, 0.25), (x * 1.05, 0.92), 0.1), "main") for x in (-width - 0.12, width + 0.12)),
        Part([(-width, 0), (width, 0), (width + 0.2, 0.22), (-width - 0.2, 0.22)], "accent"),
        Part(_box(-width - 0.2, 0.22, width + 0.2, 0.32), "main"),
    ]


def _lamp(rng: Random) -> list[Part]:
    top, bottom, hem = rng.uniform(0.2, 0.36), rng.uniform(0.5, 0.66), rng.uniform(-0.25, -0.05)
    return [
        Part(_bar((0, hem), (0, 0.8), 0.08), "dark"),
        Part(_arc(0, 0.45, rng.uniform(0.08, 0.28), 0.33), "accent"),
        Part(_arc(0, 0.88, 0.36, 0.14, 180, 360), "dark"),
        Part([(-top, -0.88), (top, -0.88), *_arc(0, hem, bottom, 0.08, 0, 180)], "main"),
    ]


def _clock(rng: Random) -> list[Part]:
    radius = rng.uniform(0.72, 0.88)

    def at(hour: float, reach: float) -> Point:
        return radius * reach * math.sin(hour * math.pi / 6), -radius * reach * math.cos(hour * math.pi / 6)

    return [
        Part(_disc(0, 0, radius), "main"),
        Part(_disc(0, 0, radius * 0.86), "light"),
        *(Part(_bar(at(hour, 0.66), at(hour, 0.78), 0.03), "dark") for hour in range(12)),
        *(Part(_bar((0, 0), at(rng.uniform(0, 12), reach)), "dark") for reach in (0.4, 0.6)),
        Part(_disc(0, 0, 0.06), "accent"),
    ]


OBJECTS: dict[str, Callable[[Random], list[Part]]] = {
    "bicycle": _bicycle,
    "car": _car,
    "chair": _chair,
    "clock": _clock,
    "house": _house,
    "lamp": _lamp,
    "mug": _mug,
    "umbrella": _umbrella,
}
