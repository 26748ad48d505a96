"""The one shape of every model: a shared trunk, and branches."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bvcr.train.models.backbones import Backbone
from bvcr.train.models.unknown import UnknownScore


class Branch(nn.Module):
    def __init__(self, upper: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.upper, self.head = upper, head

    def forward(self, trunk_outputs: Tensor) -> Tensor:
        return self.head(self.upper(trunk_outputs).float()).float()


class Model(nn.Module):
    """From uint8 images, (batch, size, size, 3), to the branches' mean probabilities and each one's own.

    Once it is judged, it also scores each image for belonging to no class.
    """

    temperature: Tensor
    smoothing: Tensor
    """The share of each answer that is spread evenly over the classes."""

    def __init__(
        self,
        backbone: Backbone,
        branches: Sequence[str],
        classes: int,
        make_head: Callable[[int, int], nn.Module],
    ) -> None:
        super().__init__()
        self.trunk = backbone.trunk.requires_grad_(False)
        self.branches = nn.ModuleDict(
            {
                name: Branch(copy.deepcopy(backbone.upper), make_head(backbone.width, classes))
                for name in branches
            }
        )
        self.register_buffer("temperature", torch.ones(()))
        self.register_buffer("smoothing", torch.zeros(()), persistent=False)
        self.unknown: UnknownScore | None = None
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        logits, features = self.read(self.trunk(images))
        each = smoothed((logits / self.temperature).softmax(dim=2), self.smoothing)
        return each.mean(dim=0), each.transpose(0, 1), *([self.unknown(features)] if self.unknown else [])

    def read(self, trunk_outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, (branches, batch, classes), and the last branch's features, (batch, width)."""
        branches: list[Any] = list(self.branches.values())
        features = [branch.upper(trunk_outputs).float() for branch in branches]
        return torch.stack(
            [x.head(own).float() for x, own in zip(branches, features, strict=True)]
        ), features[-1]


def branch_logits(branches: nn.ModuleDict, trunk_outputs: Tensor) -> Tensor:
    """(branches, batch, classes)"""
    return torch.stack([branch(trunk_outputs) for branch in branches.values()])


def sharpened(probabilities: Tensor) -> Tensor:
    """(images, classes), squared."""
    return F.normalize(probabilities.square(), p=1, dim=1)


def smoothed(probabilities: Tensor, smoothing: Tensor | float) -> Tensor:
    return (1 - smoothing) * probabilities + smoothing / probabilities.shape[-1]


def mean_probabilities(logits: Tensor, temperature: Tensor | float = 1.0) -> Tensor:
    return (logits / temperature).softmax(dim=2).mean(dim=0)
