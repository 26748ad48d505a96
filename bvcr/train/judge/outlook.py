"""How a model should fare on new images, by the teacher's word on the pool."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from bvcr.intervals import Z_ONE_SIDED_95

_STUDENT_SAY = 0.25
# Steadies the figures from a few kept-back images: the rest of the pool counts as this many more.
_TRAINED_ON_VOTES = 10
_SURE = 0.9
_CLEARLY_WORSE = 0.02


@dataclass(frozen=True)
class Outlook:
    """Each tensor is (pool,)."""

    weights: Tensor
    """How far each image stands for new ones. They add up to 1."""
    chances: Tensor
    """That the model's answer is right."""
    teacher_chances: Tensor
    differs: Tensor
    is_student: bool

    @classmethod
    def of(cls, model: Tensor, teacher: Tensor, kept_back: int) -> Self:
        """From the probabilities of both, (pool, classes). Training never saw the first `kept_back`."""
        answers, (teacher_chances, taught) = model.argmax(dim=1), teacher.max(dim=1)
        weights = torch.full((len(model),), _TRAINED_ON_VOTES / (len(model) - kept_back))
        weights[:kept_back] = 1
        # A student has eyes of its own, so where the two differ it may be the one that is right.
        if kept_back:
            teacher = F.normalize(teacher * model**_STUDENT_SAY, p=1, dim=1, eps=1e-30)
        chances = teacher.gather(1, answers[:, None])[:, 0]
        return cls(weights / weights.sum(), chances, teacher_chances, answers != taught, kept_back > 0)

    @property
    def accuracy(self) -> float:
        return float(self.weights @ self.chances)

    @property
    def lead(self) -> tuple[float, float]:
        """Over the teacher's accuracy, and the error that comes from judging on part of the pool."""
        lead, error = self._mean(self.chances - self.teacher_chances)
        return lead, error * self.is_student

    @property
    def disagreement(self) -> float:
        return float(self.weights @ self.differs.float())

    @property
    def shortfall(self) -> float | None:
        """The share of images that the teacher is sure of and a student misses, if that is clearly large."""
        missed, error = self._mean((self.teacher_chances >= _SURE) * self.differs * (1 - 2 * self.chances))
        return missed if self.is_student and missed > max(_CLEARLY_WORSE, Z_ONE_SIDED_95 * error) else None

    def _mean(self, values: Tensor) -> tuple[float, float]:
        mean = self.weights @ values
        return float(mean), float((self.weights * (values - mean)).norm())
