"""A classifier's answers beside the truth. Training, its report and bvcr-evaluate all score through this."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

_CALIBRATION_BINS = 15

Array = NDArray[Any]


@dataclass(frozen=True)
class Scores:
    """Each array is (images,). Classes are numbers."""

    answers: Array
    confidence: Array
    truth: Array

    @classmethod
    def of(cls, probabilities: ArrayLike, truth: ArrayLike) -> Self:
        shares = np.asarray(probabilities)
        return cls(shares.argmax(axis=1), shares.max(axis=1), np.asarray(truth))

    @property
    def right(self) -> Array:
        return self.answers == self.truth

    @property
    def accuracy(self) -> float:
        """In percent."""
        return 100 * float(self.right.mean())

    @property
    def calibration_error(self) -> float:
        """The expected one, in percent, over bins of equal width."""
        gaps = np.bincount(confidence_bins(self.confidence, _CALIBRATION_BINS), self.confidence - self.right)
        return 100 * float(np.abs(gaps).sum()) / len(self.truth)


def confidence_bins(confidence: Array, count: int) -> Array:
    return (confidence * count).astype(int).clip(max=count - 1)


def confusion(rows: Array, columns: Array, classes: int) -> Array:
    """(classes, classes): how often each pair occurs."""
    return np.bincount(rows * classes + columns, minlength=classes**2).reshape(classes, classes)


def group_means(values: Array, groups: Array, count: int) -> Array:
    """NaN for an empty group."""
    with np.errstate(invalid="ignore"):
        return np.bincount(groups, values, count) / np.bincount(groups, minlength=count)
