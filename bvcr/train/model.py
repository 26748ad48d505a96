"""The one shape of every model: a frozen, shared trunk, and branches that train."""

import copy
from collections.abc import Callable, Sequence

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


class CosineHead(nn.Module):
    """Logits are the cosines between the features and each class's vector, over a temperature of 0.1."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(width, classes, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return 10 * F.linear(F.normalize(features.float(), dim=1), F.normalize(self.linear.weight, dim=1))


def mlp_head(width: int, classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(width, _MLP_WIDTH), nn.LayerNorm(_MLP_WIDTH), nn.ReLU(), nn.Linear(_MLP_WIDTH, classes)
    )


class Branch(nn.Module):
    def __init__(self, upper: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.upper, self.head = upper, head

    def forward(self, trunk_outputs: Tensor) -> Tensor:
        return self.head(self.upper(trunk_outputs).float()).float()


class Model(nn.Module):
    """From uint8 images, (batch, size, size, 3), to the branches' mean probabilities and each one's own."""

    temperature: Tensor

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
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        each = (branch_logits(self.branches, self.trunk(images)) / self.temperature).softmax(dim=2)
        return each.mean(dim=0), each.transpose(0, 1)


def branch_logits(branches: nn.ModuleDict, trunk_outputs: Tensor) -> Tensor:
    """(branches, batch, classes)"""
    return torch.stack([branch(trunk_outputs) for branch in branches.values()])


def mean_probabilities(logits: Tensor, temperature: Tensor | float = 1.0) -> Tensor:
    return (logits / temperature).softmax(dim=2).mean(dim=0)
