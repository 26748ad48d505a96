"""Linear discriminant analysis, with the covariance shrunk toward a sphere."""

import torch
from torch import Tensor


def class_means(points: Tensor, labels: Tensor, classes: int) -> Tensor:
    """(classes, width). A class with no point gets zeros."""
    sums = points.new_zeros(classes, points.shape[1]).index_add_(0, labels, points)
    return sums / torch.bincount(labels, minlength=classes)[:, None].clamp(min=1)


def within_scatter(points: Tensor, members: Tensor) -> Tensor:
    """(width, width): of `points` around their class means. `members` is (points, classes), in shares."""
    sums = members.T @ points
    return points.T @ points - sums.T @ (sums / members.sum(dim=0)[:, None].clamp(min=1e-6))


def whiten(points: Tensor, scatter: Tensor, strength: float) -> Tensor:
    """Discount the directions of large `scatter`. `strength` is 1 less the shrinkage."""
    sphere = torch.eye(len(scatter))
    factor = torch.linalg.cholesky(
        sphere.lerp(scatter * len(scatter) / scatter.trace().clamp(min=1e-4), strength)
    )
    return torch.linalg.solve_triangular(factor, points.T, upper=False).T


def discriminant_cosines(points: Tensor, members: Tensor, anchors: Tensor, strength: float) -> Tensor:
    """(points, classes): each point's cosine to each class's sum of the *other* points, plus its anchor.

    Left in, a point of a small class would mostly confirm itself.
    """
    both = whiten(
        torch.cat([points, members.T @ points + anchors]), within_scatter(points, members), strength
    )
    own, sums = both.split([len(points), members.shape[1]])
    lengths, products = own.square().sum(dim=1, keepdim=True), own @ sums.T
    others = sums.square().sum(dim=1) - 2 * members * products + members.square() * lengths
    return (products - members * lengths) / (others * lengths).clamp(min=1e-9).sqrt()
