"""The parts of linear discriminant analysis, with the covariance shrunk toward a sphere."""

import torch
from torch import Tensor

_SHRINKAGE = 0.25


def class_means(points: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Means, (classes, width), and counts, (classes, 1). A class with no point gets zeros."""
    counts = torch.bincount(labels, minlength=classes)[:, None]
    sums = points.new_zeros(classes, points.shape[1]).index_add_(0, labels, points)
    return sums / counts.clamp(min=1), counts


def within_scatter(points: Tensor, members: Tensor) -> Tensor:
    """(width, width): of `points` around their class means. `members` is (points, classes), in shares."""
    sums = members.T @ points
    return points.T @ points - sums.T @ (sums / members.sum(dim=0)[:, None].clamp(min=1e-6))


def unit_trace(scatter: Tensor) -> Tensor:
    return scatter / scatter.trace().clamp(min=1e-12)


def whitening(scatter: Tensor) -> Tensor:
    """(width, width): a map after which the directions of large `scatter` count no more than the others."""
    variances, directions = torch.linalg.eigh(unit_trace(scatter) * len(scatter))
    return directions * ((1 - _SHRINKAGE) * variances.clamp(min=0) + _SHRINKAGE).rsqrt()
