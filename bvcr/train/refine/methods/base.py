"""What the loop asks of a method, and the loss that several share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bvcr.train.config.settings import Settings
from bvcr.train.data.rows import Rows
from bvcr.train.features.augment import View
from bvcr.train.models.heads import mlp_head
from bvcr.train.models.model import sharpened
from bvcr.train.models.modes import evaluating
from bvcr.train.refine.sampler import Needs, Step
from bvcr.train.teachers.teacher import Teacher

Losses = dict[str, Tensor]

# The model's own share of a pseudo-label, for each share of the pool that the teacher expects to get wrong.
_OWN_SHARE_PER_ERROR, _MOST_OWN_SHARE = 3, 0.9
_TEACHERS_START = 0.15  # Of the run. Any longer, and the model learns its teacher's mistakes by heart.


def consistency(strong_logits: Tensor, weak_probabilities: Tensor, threshold: float) -> Tensor:
    """Cross-entropy to the confident pseudo-labels, averaged over the whole batch."""
    confidence, pseudo_labels = weak_probabilities.max(dim=1)
    return (
        F.cross_entropy(strong_logits, pseudo_labels, reduction="none") * (confidence >= threshold)
    ).mean()


def soft_consistency(strong_logits: Tensor, weak_probabilities: Tensor) -> Tensor:
    """Cross-entropy to the squared probabilities. Each image counts by how far it is above a blind guess."""
    chance = 1 / weak_probabilities.shape[1]
    weights = (weak_probabilities.amax(dim=1) - chance) / (1 - chance)
    return (weights * F.cross_entropy(strong_logits, sharpened(weak_probabilities), reduction="none")).mean()


@torch.no_grad()
def frozen_logits(branch: nn.Module, inputs: Tensor) -> Tensor:
    """Leaves the branch's batch statistics as they are."""
    with evaluating(branch):
        return branch(inputs)


class Method(nn.Module, ABC):
    """Holds the branches, and keeps any state of its own in buffers, which checkpoints save.

    A step may be replayed as a CUDA graph. So its work can depend on the settings and on
    `step.odd_epoch`, but never on the value in a tensor.
    """

    branch_names: ClassVar[tuple[str, ...]] = ("joint",)
    make_head: ClassVar[Callable[..., nn.Module]] = mlp_head
    """For a run with no warm start."""
    loss_names: tuple[str, ...]
    stages = 1

    teacher_probabilities: Tensor | None
    accepted: Tensor
    """The share of the last step's pseudo-labels that passed the threshold."""
    agreement: Tensor
    """The share of the last step's pool images on which two models agreed."""

    def __init__(
        self, branches: nn.ModuleDict, settings: Settings, rows: Rows, teacher: Teacher | None
    ) -> None:
        super().__init__()
        self.branches, self.settings = branches, settings
        self.register_buffer(
            "teacher_probabilities", teacher.probabilities if teacher else None, persistent=False
        )
        self._final_own_share = 0.0
        if teacher:
            error = 1 - float(teacher.probabilities[rows.pool].amax(dim=1).mean())
            self._final_own_share = teacher.trust * min(_MOST_OWN_SHARE, _OWN_SHARE_PER_ERROR * error)
        for name in ("accepted", "agreement"):
            self.register_buffer(name, torch.tensor(math.nan), persistent=False)

    @property
    @abstractmethod
    def needs(self) -> Needs: ...

    @abstractmethod
    def forward(self, step: Step, stage: int) -> Losses:
        """One stage's losses, weighted. The loop descends their sum before the next stage."""

    def after_step(self) -> None:
        """Called once the step's updates are made."""

    @property
    def result(self) -> nn.ModuleDict:
        """The branches that the run would end with now."""
        return self.branches

    @property
    def labelled_views(self) -> tuple[View, ...]:
        if not self.settings.labelled_augmentation:
            return ("original",)
        return ("strong",) if self.settings.weak_share else ("original", "weak", "strong")

    def branch(self, number: int = 0) -> Any:
        return self.branches[self.branch_names[number]]

    def with_teacher(self, probabilities: Tensor, rows: Tensor, progress: Tensor) -> Tensor:
        """(batch, classes): the model's own answers, blended with the teacher's."""
        if self.teacher_probabilities is None:
            return probabilities
        taught, weight = self.teacher_probabilities[rows], self.settings.guide_weight
        if weight == "auto":  # The model's answers are worth little until it has learnt from the teacher.
            return taught.lerp(
                probabilities, self._final_own_share * (progress / _TEACHERS_START).clamp(max=1)
            )
        return probabilities.lerp(taught, weight)

    def pseudo_label_loss(self, strong_logits: Tensor, probabilities: Tensor, progress: Tensor) -> Tensor:
        settings = self.settings
        weight = (progress / settings.ramp_share).clamp(max=1) if settings.ramp_share else 1
        if settings.soft_labels:
            return weight * soft_consistency(strong_logits, probabilities)
        return weight * consistency(strong_logits, probabilities, settings.threshold)

    def record_accepted(self, probabilities: Tensor) -> None:
        if not self.settings.soft_labels:
            self.accepted.copy_((probabilities.amax(dim=-1) >= self.settings.threshold).float().mean())
