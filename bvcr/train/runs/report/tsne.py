"""Exact t-SNE (van der Maaten and Hinton, 2008), for a few hundred points.

scikit-learn's takes several seconds to import and run, which is more than a short run can spare.
"""

import math

import torch
from torch import Tensor

_PERPLEXITY = 30
_STEPS, _EXAGGERATED_STEPS, _EXAGGERATION = 250, 60, 8


def tsne(features: Tensor) -> Tensor:
    """(points, 2), each axis from 0 to 1."""
    affinities = _affinities(features)
    points = 1e-2 * torch.randn(len(features), 2, generator=torch.Generator().manual_seed(0))
    velocity = torch.zeros_like(points)
    for step in range(_STEPS):
        exaggeration, momentum = (_EXAGGERATION, 0.5) if step < _EXAGGERATED_STEPS else (1, 0.8)
        kernel = torch.cdist(points, points).square_().add_(1).reciprocal_().fill_diagonal_(0)
        pulls = affinities.sub(kernel, alpha=1 / (exaggeration * float(kernel.sum()))).mul_(kernel)
        velocity = momentum * velocity + len(points) * (
            pulls @ points - pulls.sum(dim=1, keepdim=True) * points
        )
        points = points + velocity
    points -= points.amin(dim=0)
    return points / points.amax(dim=0).clamp(min=1e-9)


def _affinities(features: Tensor) -> Tensor:
    distances = torch.cdist(features, features).square_()
    distances = (distances / distances.mean().clamp(min=1e-12)).fill_diagonal_(1e9)
    wanted_entropy = math.log(min(_PERPLEXITY, max(1.5, len(features) / 4)))
    low, high = torch.full((len(features), 1), -5.0), torch.full((len(features), 1), 12.0)
    for _ in range(12):  # Bisects each point's log precision.
        middle = (low + high) / 2
        shares = (-distances * middle.exp()).softmax(dim=1)
        too_wide = torch.special.entr(shares).sum(dim=1, keepdim=True) > wanted_entropy
        low, high = middle.where(too_wide, low), high.where(too_wide, middle)
    # Shares near zero would become denormal numbers, which are very slow.
    return ((shares + shares.T) / (2 * len(features))).clamp(min=1e-12)
