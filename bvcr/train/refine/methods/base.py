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
from bvcr.train.refine.sampler import Needs, Step
from bvcr.train.teachers.teacher import Teacher

Losses = dict[str, Tensor]


def consistency(strong_logits: Tensor, weak_probabilities: Tensor, threshold: float) -> Tensor:
    """Cross-entropy to the confident pseudo-labels, averaged over the whole batch."""
    confidence, pseudo_labels = weak_probabilities.max(dim=1)
    return (
        F.cross_entropy(strong_logits, pseudo_labels, reduction="none") * (confidence >= threshold)
    ).mean()


@torch.no_grad()
def frozen_logits(branch: nn.Module, inputs: Tensor) -> Tensor:
    """Leaves the branch's batch statistics as they are."""
    was_training = branch.training
    logits = branch.eval()(inputs)
    branch.train(was_training)
    return logits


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
        return ("original", "weak", "strong") if self.settings.labelled_augmentation else ("original",)

    def branch(self, number: int = 0) -> Any:
        return self.branches[self.branch_names[number]]

    def with_teacher(self, probabilities: Tensor, rows: Tensor) -> Tensor:
        """(batch, classes): the model's own answers, blended with the teacher's."""
        if self.teacher_probabilities is None:
            return probabilities
        return probabilities.lerp(self.teacher_probabilities[rows], self.settings.guide_weight)

    def record_accepted(self, probabilities: Tensor) -> None:
        self.accepted.copy_((probabilities.amax(dim=-1) >= self.settings.threshold).float().mean())
