"""From features, (batch, width), to logits, (batch, classes)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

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
