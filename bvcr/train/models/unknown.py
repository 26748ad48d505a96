"""The part of a model that says how unlike every class an image is. docs/method.md gives the formula."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_FLOOR = 1e-6  # Of a squared distance. Under it, rounding would decide.


class UnknownScore(nn.Module):
    """From features, (batch, width), to a score from 0 to 1, which is a half for a typical image."""

    origin: Tensor
    directions: Tensor
    """(any, width): those in which the images of one class differ most."""
    discounts: Tensor
    """(any,): the share of a difference along each that does not count."""
    centres: Tensor
    """(any, width): of the classes."""
    reaches: Tensor
    """(any,): what the distance to each is divided by."""
    examples: Tensor
    """(any, width): images of no class."""
    typical: Tensor
    threshold: Tensor

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        for name in (
            "origin",
            "directions",
            "discounts",
            "centres",
            "reaches",
            "examples",
            "typical",
            "threshold",
        ):
            self.register_buffer(name, tensors[name])

    def forward(self, features: Tensor) -> Tensor:
        distance = self.distance(features)
        return distance / (distance + self.typical)

    def distance(self, features: Tensor) -> Tensor:
        """To the nearest class, and more for an image that is nearer to an example of no class."""
        to_class, to_examples = self._distances(features)
        return to_class * (to_class / to_examples.amin(dim=1)).clamp(min=1) ** 2

    def is_near_example(self, features: Tensor) -> Tensor:
        """(batch, examples)"""
        to_class, to_examples = self._distances(features)
        return to_examples < to_class[:, None]

    def _distances(self, features: Tensor) -> tuple[Tensor, Tensor]:
        points = self._whitened(F.normalize(features, dim=1))
        to_centres, to_examples = (_between(points, self._whitened(x)) for x in (self.centres, self.examples))
        return (to_centres / self.reaches).amin(dim=1), to_examples

    def _whitened(self, points: Tensor) -> Tensor:
        points = points - self.origin
        return points - F.linear(F.linear(points, self.directions) * self.discounts, self.directions.T)


def _between(points: Tensor, others: Tensor) -> Tensor:
    squares = (points * points).sum(dim=1, keepdim=True) + (others * others).sum(dim=1)
    return torch.sqrt((squares - 2 * F.linear(points, others)).clamp(min=0) + _FLOOR)
