"""What every teacher returns, and all that the later stages know of it."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from bvcr.train.data.rows import Rows
from bvcr.train.features.bank import Features


@dataclass(frozen=True)
class Teacher:
    probabilities: Tensor
    """(images, classes), for every row of the task."""
    related: Tensor
    """The rows of the pool to learn from. The others seem to belong to no class."""
    trust: float
    """From 0 to 1: how far its answers may draw a model away from the labels alone."""


Teach = Callable[[Features, Rows], Teacher]
