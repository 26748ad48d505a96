"""What an evaluation found, as sentences and as data."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bvcr.evaluation.statistics import (
    Difference,
    Threshold,
    fewest_to_prove,
    find_threshold,
    paired_difference,
)
from bvcr.intervals import wilson_interval
from bvcr.labels.classes import listed
from bvcr.scores import Scores, confusion, group_means
from bvcr.seen_images import SeenImages


@dataclass(frozen=True)
class Scored:
    model: str
    scores: Scores
    threshold: Threshold | None
    trained_on: dict[str, int] | None
    """How many test images it learnt from, `labelled` and `unlabelled`. None if its file does not say."""

    @classmethod
    def of(
        cls,
        model: str,
        scores: Scores,
        seen: SeenImages | None,
        digests: Sequence[str],
        precision: float | None,
    ) -> Self:
        counts = seen and {name: sum(x in known for x in digests) for name, known in seen._asdict().items()}
        return cls(model, scores, find_threshold(scores, precision) if precision else None, counts)

    @property
    def interval(self) -> tuple[float, float]:
        low, high = wilson_interval(self.scores.accuracy / 100, len(self.scores.truth))
        return 100 * low, 100 * high

    @property
    def mistakes(self) -> list[int]:
        """Their positions, the surest first."""
        surest = np.argsort(-self.scores.confidence, kind="stable")
        return surest[~self.scores.right[surest]].tolist()


@dataclass(frozen=True)
class Evaluation:
    classes: list[str]
    paths: list[str]
    models: list[Scored]
    left_out: dict[str, int]
    """The count of images for each class that no model has."""
    unread: dict[str, str]
    want_precision: float | None

    def comparisons(self) -> Iterator[tuple[Scored, Scored, Difference]]:
        for first, second in itertools.combinations(self.models, 2):
            yield first, second, paired_difference(first.scores.right, second.scores.right)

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
            yield f"Left out {count} image(s) of classes that no model has: {names}"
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

    def verdicts(self) -> Iterator[str]:
        for each in self.models:
            low, high = each.interval
            yield (
                f"{each.model}: accuracy {each.scores.accuracy:.1f}% on {len(self.paths)} images "
                f"(95% interval {low:.1f} to {high:.1f}), "
                f"calibration error {each.scores.calibration_error:.1f}."
            )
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
            "calibration_error": round(scores.calibration_error, 2),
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


def _threshold_advice(threshold: Threshold | None, precision: float) -> str:
    if threshold is None:
        return (
            f"no --min-confidence is shown to reach a precision of {100 * precision:g}%. That takes "
            f"{fewest_to_prove(precision)} sure answers with no mistake, or more with some."
        )
    return (
        f"for a precision of {100 * precision:g}%, use --min-confidence {threshold.min_confidence:g}. "
        f"It keeps {threshold.kept:.1f}% of the answers, of which {threshold.precision:.1f}% are right here."
    )
