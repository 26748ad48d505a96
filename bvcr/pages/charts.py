"""Charts as inline SVG, which stays sharp, needs no script, and names what the pointer is on."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from bvcr.markup import text
from bvcr.scores import Array

_WIDTH, _HEIGHT, _LEFT, _TOP = 260, 170, 42, 10
_LONGEST_NAME = 22


def figure(caption: str, content: str) -> str:
    return f"<figure><figcaption>{caption}</figcaption>{content}</figure>"


def curve(steps: Sequence[float], values: Sequence[float], *, share: bool) -> str:
    """Empty if no value is a number."""
    known = [(step, value) for step, value in zip(steps, values, strict=True) if not math.isnan(value)]
    if not known:
        return ""
    low = 0 if share else min(0, *(value for _, value in known))
    high = 1 if share else max(low + 1e-6, *(value for _, value in known))
    points = " ".join(
        "{:.1f},{:.1f}".format(*_place(x / steps[-1], (y - low) / (high - low))) for x, y in known
    )
    ticks = [format(low + (high - low) * part, ".0%" if share else ".2g") for part in (0, 0.5, 1)]
    return _axes(f'<polyline class="line" points="{points}"/>', ("0", "step", f"{steps[-1]:.0f}"), ticks)


def confidence_bars(heights: Sequence[float], titles: Sequence[str], *, diagonal: bool) -> str:
    """A bar for each even range of confidence, with heights from 0 to 1."""
    marks = []
    for number, (height, title) in enumerate(zip(heights, titles, strict=True)):
        x, y = _place(number / len(heights), height)
        marks.append(
            f'<rect class="bar" x="{x + 1:.1f}" y="{y:.1f}" width="{_WIDTH / len(heights) - 2:.1f}" '
            f'height="{_HEIGHT * height:.1f}"><title>{title}</title></rect>'
        )
    if diagonal:
        marks.append('<path class="ideal" d="M{},{} L{},{}"/>'.format(*_place(0, 0), *_place(1, 1)))
    return _axes("".join(marks), ("0%", "confidence", "100%"), ("0%", "50%", "100%"))


def scatter(points: Array, labels: Sequence[int], hollow: int, classes: Sequence[str]) -> str:
    """The first `hollow` points are rings."""
    marks = []
    for number, ((x, y), label) in enumerate(zip((8 + 384 * points).tolist(), labels, strict=True)):
        paint = f'fill="none" stroke="{colour(label)}"' if number < hollow else f'fill="{colour(label)}"'
        title = f"<title>{text(classes[label])}</title>"
        marks.append(f'<circle cx="{x:.0f}" cy="{y:.0f}" r="3" {paint}>{title}</circle>')
    return f'<svg class="scatter" role="img" viewBox="0 0 400 400">{"".join(marks)}</svg>'


def colour(label: int) -> str:
    # Steps of the golden angle keep any number of hues apart.
    return f"hsl({label * 137.5 % 360:.0f},70%,{(45, 32, 58)[label % 3]}%)"


def matrix(counts: Array, classes: Sequence[str]) -> str:
    """Shaded by each row's shares. It keeps its size and scrolls, so its names stay legible."""
    cell = 30 if len(classes) <= 16 else 20 if len(classes) <= 40 else 11
    names = [
        text(name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…") for name in classes
    ]
    margin, side = 12 + 6.5 * min(_LONGEST_NAME, max(map(len, classes))), cell * len(classes)
    marks = [f'<rect class="frame" width="{side}" height="{side}"/>']
    for number, name in enumerate(names):
        middle = (number + 0.5) * cell + 4
        marks.append(f'<text x="-4" y="{middle}" text-anchor="end">{name}</text>')
        marks.append(f'<text transform="translate({middle},-4) rotate(-90)">{name}</text>')
    totals = counts.sum(axis=1).tolist()
    for (row, column), count in zip(np.argwhere(counts).tolist(), counts[counts > 0].tolist(), strict=True):
        x, y, shade = column * cell, row * cell, 0.1 + 0.65 * math.sqrt(count / totals[row])
        kind = "bar" if row == column else "miss"
        marks.append(
            f'<rect class="{kind}" x="{x}" y="{y}" width="{cell}" height="{cell}" '
            f'opacity="{shade:.2f}"><title>{names[row]} → {names[column]}: {count}</title></rect>'
        )
        if cell >= 20:
            marks.append(f'<text class="count" x="{x + cell / 2}" y="{y + cell / 2 + 3}">{count}</text>')
    size = margin + side + 2
    view = f'width="{size}" height="{size}" viewBox="{-margin} {-margin} {size} {size}"'
    return f'<div class="scroll"><svg role="img" {view}>{"".join(marks)}</svg></div>'


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """Cells are HTML."""
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    head = "".join(f"<th>{name}</th>" for name in header)
    return (
        f'<div class="scroll rows"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
    )


def meter(share: float) -> str:
    if math.isnan(share):
        return ""
    return f'<span class="meter" style="--share:{share:.0%}">{share:.0%}</span>'


def _place(x: float, y: float) -> tuple[float, float]:
    return _LEFT + _WIDTH * x, _TOP + _HEIGHT * (1 - y)


def _axes(marks: str, x_ticks: Sequence[str], y_ticks: Sequence[str]) -> str:
    ticks = []
    for part, x_tick, y_tick in zip((0, 0.5, 1), x_ticks, y_ticks, strict=True):
        x, y = _place(part, part)
        ticks.append(f'<text x="{x}" y="{_TOP + _HEIGHT + 15}" text-anchor="middle">{x_tick}</text>')
        ticks.append(f'<text x="{_LEFT - 5}" y="{y + 4}" text-anchor="end">{y_tick}</text>')
    frame = f'<rect class="frame" x="{_LEFT}" y="{_TOP}" width="{_WIDTH}" height="{_HEIGHT}"/>'
    view = f"0 0 {_LEFT + _WIDTH + 22} {_TOP + _HEIGHT + 22}"
    return f'<svg role="img" viewBox="{view}">{frame}{"".join(ticks)}{marks}</svg>'
