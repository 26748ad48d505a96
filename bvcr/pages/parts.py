"""The parts that a run's report and an evaluation both show."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bvcr.markup import picture, text
from bvcr.pages import charts
from bvcr.parallel import map_ahead
from bvcr.scores import Array, Scores, confidence_bins, group_means

THUMBNAILS = 24
_BINS = 10
_PAIRS = 10


class Shown(NamedTuple):
    path: str
    answer: str
    confidence: float
    truth: str | None


def grid(least_width: int, *parts: str) -> str:
    return f'<div class="grid" style="--least:{least_width}px">{"".join(parts)}</div>'


def pairs(counts: Array, classes: Sequence[str], axes: tuple[str, str]) -> str:
    """The commonest pairs of unlike classes, and the whole matrix."""
    unlike = (counts - np.diag(counts.diagonal())).ravel()
    rows = [
        [*(text(classes[y]) for y in divmod(cell, len(classes))), str(unlike[cell])]
        for cell in np.argsort(-unlike, kind="stable")[:_PAIRS]
        if unlike[cell]
    ]
    worst = charts.table([*axes, "Images"], rows) if rows else ""
    note = f'<p class="note">Rows: {axes[0].lower()}. Columns: {axes[1].lower()}.</p>'
    return f"{worst}{note}{charts.matrix(counts, classes)}"


def reliability(confidence: Array, scores: Scores | None) -> str:
    """`confidence` is that of every answer, and `scores` has those whose truth is known."""
    counts = np.bincount(confidence_bins(confidence, _BINS), minlength=_BINS)
    shares, titles = (counts / len(confidence)).tolist(), [f"{count} images" for count in counts]
    figures = [charts.figure("Share of answers", charts.confidence_bars(shares, titles, diagonal=False))]
    if scores:
        means = group_means(scores.right, confidence_bins(scores.confidence, _BINS), _BINS)
        right = np.nan_to_num(means).tolist()
        bars = charts.confidence_bars(right, [f"{share:.0%} right" for share in right], diagonal=True)
        caption = f"Share that is right (calibration error {scores.calibration_error:.1f})"
        figures.append(charts.figure(caption, bars))
    return f"<h2>Confidence</h2>{grid(300, *figures)}"


def card(path: str, caption: str) -> str:
    """`caption` is HTML."""
    name = f'<small title="{text(path)}">{text(os.path.basename(path))}</small>'
    return f"<figure>{picture(path, 160)}<figcaption>{caption}<br>{name}</figcaption></figure>"


def gallery(images: Iterable[Shown]) -> str:
    def answered(shown: Shown) -> str:
        truth = "" if shown.truth is None else f"<br>is {text(shown.truth)}"
        return card(shown.path, f"<b>{text(shown.answer)}</b> {shown.confidence:.0%}{truth}")

    return grid(165, *map_ahead(answered, images, THUMBNAILS))
