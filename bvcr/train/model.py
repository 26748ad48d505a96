"""The one shape of every model: a frozen, shared trunk, and branches that train."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bvcr.train.backbones import Backbone

_MLP_WIDTH = 512


class LinearHead(nn.Module):
    """A linear classifier on features of unit length."""

    # Keeps the weights near unit length, where Adam's usual step sizes suit them.
    SCALE = 20.0
    centre: Tensor

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.linear = nn.Linear(width, classes)

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return self.SCALE * self.linear(F.normalize(features.float(), dim=1) - self.centre)

    @torch.no_grad()
    def start_from(self, weight: Tensor, bias: Tensor, centre: Tensor) -> None:
        """Become `unit_features @ weight + bias`."""
        self.centre.copy_(centre)
        self.linear.weight.copy_(weight.T / self.SCALE)
        self.linear.bias.copy_((bias + centre @ weight) / self.SCALE)


def _mlp_head(width: int, classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(width, _MLP_WIDTH), nn.LayerNorm(_MLP_WIDTH), nn.ReLU(), nn.Linear(_MLP_WIDTH, classes)
    )


class Branch(nn.Module):
    def __init__(self, upper: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.upper, self.head = upper, head

    def forward(self, trunk_outputs: Tensor) -> Tensor:
        return self.head(self.upper(trunk_outputs)).float()


class Model(nn.Module):
    """From uint8 images, (batch, size, size, 3), to the mean of the branches' probabilities."""

    temperature: Tensor

    def __init__(
        self, backbone: Backbone, branches: Sequence[str], classes: int, *, linear_heads: bool
    ) -> None:
        super().__init__()
        make_head = LinearHead if linear_heads else _mlp_head
        self.trunk = backbone.trunk.requires_grad_(False)
        self.branches = nn.ModuleDict(
            {
                name: Branch(copy.deepcopy(backbone.upper), make_head(backbone.width, classes))
                for name in branches
            }
        )
        self.register_buffer("temperature", torch.ones(()))
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        return mean_probabilities(self.logits(self.trunk(images)), self.temperature)

    def logits(self, trunk_outputs: Tensor) -> Tensor:
        """(branches, batch, classes)"""
        return torch.stack([branch(trunk_outputs) for branch in self.branches.values()])


def mean_probabilities(logits: Tensor, temperature: Tensor | float = 1.0) -> Tensor:
    return (logits / temperature).softmax(dim=2).mean(dim=0)
