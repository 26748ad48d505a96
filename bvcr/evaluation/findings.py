"""What an evaluation found, as sentences and as data."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bvcr.evaluation.statistics import (
    Difference,
    Threshold,
    fewest_to_prove,
    find_threshold,
    paired_difference,
    worth,
)
from bvcr.folders import NO_CLASS
from bvcr.intervals import wilson_interval
from bvcr.labels.classes import listed
from bvcr.scores import Array, Scores, confusion, group_means

_TOO_GOOD = 0.01  # The chance, by a model's own confidence, that it makes no mistake.


@dataclass(frozen=True)
class Scored:
    model: str
    scores: Scores
    """Of its verdicts, so that no class is one more class."""
    no_class: int
    groups: Array
    """Of near-copies."""
    want_precision: float | None
    trained_on: dict[str, int] | None
    """How many test images it learnt from, `labelled` and `unlabelled`. None if its file does not say."""

    @property
    def is_named(self) -> Array:
        return self.scores.answers != self.no_class

    @cached_property
    def threshold(self) -> Threshold | None:
        wanted = self.want_precision
        return find_threshold(self.scores, wanted, self.is_named, self.groups) if wanted else None

    @cached_property
    def named(self) -> Scores | None:
        """The answers whose confidence a user goes by."""
        parts = self.scores.answers, self.scores.confidence, self.scores.truth
        return Scores(*(part[self.is_named] for part in parts)) if self.is_named.any() else None

    @property
    def interval(self) -> tuple[float, float]:
        low, high = wilson_interval(self.scores.accuracy / 100, worth(self.groups))
        return 100 * low, 100 * high

    @property
    def mistakes(self) -> list[int]:
        """Their positions: those that name a class, then the others, each the surest first."""
        surest = np.lexsort((-self.scores.confidence, ~self.is_named))
        return surest[~self.scores.right[surest]].tolist()

    @property
    def is_too_good(self) -> bool:
        return bool(self.named and self.named.right.all() and self.named.confidence.prod() < _TOO_GOOD)


@dataclass(frozen=True)
class Evaluation:
    classes: list[str]
    """_unknown comes last, if it is any image's label or answer."""
    paths: list[str]
    models: list[Scored]
    left_out: dict[str, int]
    """The count of images for each class that no model has."""
    unlabelled: dict[str, int]
    copies: int
    unread: dict[str, str]
    want_precision: float | None
    began_as_guesses: bool

    @property
    def near_copies(self) -> int:
        return len(self.paths) - len(np.unique(self.models[0].groups))

    def comparisons(self) -> Iterator[tuple[Scored, Scored, Difference]]:
        for first, second in itertools.combinations(self.models, 2):
            yield first, second, paired_difference(first.scores.right, second.scores.right, first.groups)

    def by_class(self, scores: Scores) -> list[dict[str, Any]]:
        """Precision and recall are in percent, or None with no image to judge by."""
        count, sides = len(self.classes), (scores.answers, scores.truth)
        precision, recall = (
            [
                None if math.isnan(x) else round(100 * x, 2)
                for x in group_means(scores.right, side, count).tolist()
            ]
            for side in sides
        )
        answers, images, right = (
            np.bincount(x, minlength=count).tolist() for x in (*sides, scores.truth[scores.right])
        )
        keys = ("name", "precision", "recall", "right", "answers", "images")
        columns = zip(self.classes, precision, recall, right, answers, images, strict=True)
        return [dict(zip(keys, row, strict=True)) for row in columns]

    def warnings(self) -> Iterator[str]:
        if self.left_out:
            count, names = sum(self.left_out.values()), listed(sorted(self.left_out))
            yield (
                f"Left out {count} image(s) of classes that no model has: {names}. "
                f"To score them as of no class, label them {NO_CLASS}."
            )
        if self.unlabelled:
            kinds = (f"{count} {repr(name) if name else 'blank'}" for name, count in self.unlabelled.items())
            yield (
                f"Left out {sum(self.unlabelled.values())} image(s) that have no label: {listed(kinds)}. "
                "If those are the hard ones, new images will fare worse."
            )
        if self.copies:
            yield f"Left out {self.copies} file(s) that are copies of others."
        if self.near_copies:
            yield (
                f"{self.near_copies} image(s) are all but the same as another. They are scored, but for the "
                f"intervals and the threshold the set is worth {worth(self.models[0].groups):.0f} image(s)."
            )
        if self.began_as_guesses:
            yield "The labels began as a model's guesses. Any that nobody has checked flatter that model."
        for path, reason in itertools.islice(self.unread.items(), 1):
            yield f"Left out {len(self.unread)} file(s) that cannot be read, such as {path}: {reason}"
        for each in self.models:
            if each.trained_on is None:
                yield f"{each.model} does not record what it was trained on. Check that these are new."
            elif count := sum(each.trained_on.values()):
                yield (
                    f"{each.model} was trained on {count} of these images "
                    f"({each.trained_on['labelled']} with their labels), so new images may fare worse."
                )
            if each.is_too_good:
                yield (
                    f"{each.model} never names a wrong class, though its confidence foretells mistakes. "
                    "If the labels came from its guesses, the figures mean nothing."
                )

    def verdicts(self) -> Iterator[str]:
        for each in self.models:
            low, high = each.interval
            calibration = f", calibration error {each.named.calibration_error:.1f}" if each.named else ""
            yield (
                f"{each.model}: accuracy {each.scores.accuracy:.1f}% on {len(self.paths)} images "
                f"(95% interval {low:.1f} to {high:.1f}){calibration}."
            )
            if no_class := _no_class(each):
                yield f"{each.model}: {no_class}"
            if self.want_precision:
                yield f"{each.model}: {_threshold_advice(each.threshold, self.want_precision)}"
        for first, second, found in self.comparisons():
            yield (
                f"{second.model} scores {found.difference:+.1f} points against {first.model} (95% interval "
                f"{found.low:+.1f} to {found.high:+.1f}). "
                + ("The difference is real" if found.real else "That could be chance")
                + f" (p = {found.p_value:.2g})."
            )

    def as_dict(self) -> dict[str, Any]:
        """What --output FILE.json holds."""
        return {
            "images": len(self.paths),
            "want_precision": self.want_precision,
            "models": [self._as_dict(each) for each in self.models],
            "comparisons": [
                {"first": first.model, "second": second.model, **found._asdict(), "real": found.real}
                for first, second, found in self.comparisons()
            ],
            "left_out": dict(self.left_out),
            "unlabelled": dict(self.unlabelled),
            "copies": self.copies,
            "near_copies": self.near_copies,
            "unread": self.unread,
            "warnings": list(self.warnings()),
        }

    def _as_dict(self, each: Scored) -> dict[str, Any]:
        scores, (low, high) = each.scores, each.interval
        return {
            "model": each.model,
            "accuracy": round(scores.accuracy, 2),
            "low": round(low, 2),
            "high": round(high, 2),
            "calibration_error": each.named and round(each.named.calibration_error, 2),
            "threshold": each.threshold and each.threshold._asdict(),
            "trained_on": each.trained_on,
            "classes": self.by_class(scores),
            "confusion": confusion(scores.truth, scores.answers, len(self.classes)).tolist(),
            "mistakes": [
                {
                    "path": self.paths[at],
                    "label": self.classes[scores.truth[at]],
                    "answer": self.classes[scores.answers[at]],
                    "confidence": round(float(scores.confidence[at]), 4),
                }
                for at in each.mistakes
            ],
        }


def _no_class(each: Scored) -> str:
    marked, of_none = ~each.is_named, each.scores.truth == each.no_class
    parts = []
    if (marked & ~of_none).any():
        parts.append(f"{(marked & ~of_none).sum()} of the {(~of_none).sum()} image(s) that have one")
    if of_none.any():
        parts.append(f"{(marked & of_none).sum()} of the {of_none.sum()} labelled {NO_CLASS}")
    return f"it says that there is no class for {', and for '.join(parts)}." if parts else ""


def _threshold_advice(threshold: Threshold | None, precision: float) -> str:
    if threshold is None:
        return (
            f"no --min-confidence is shown to reach a precision of {100 * precision:g}%. That takes "
            f"{fewest_to_prove(precision)} sure answers with no mistake, or more with some."
        )
    return (
        f"for a precision of {100 * precision:g}%, use --min-confidence {threshold.min_confidence:g}. "
        f"It keeps {threshold.kept:.1f}% of the images, of which {threshold.precision:.1f}% are right here."
    )
