"""Copies and neighbouring frames of labelled images, which would flatter any score."""

import torch
from torch import Tensor

# Of the usual distance between two target images of one class.
_NEAR = 0.2
_SAMPLE = 1000


def usual_distance(features: Tensor, classes: Tensor) -> float:
    """By cosine, between two images of one class. `classes` may be guesses."""
    features, classes = features[:_SAMPLE], classes[:_SAMPLE]
    pairs = (classes[:, None] == classes).triu(diagonal=1)
    distances = (1 - features @ features.T)[pairs]
    return float(distances.median()) if len(distances) else 0


def copy_radius(features: Tensor, classes: Tensor) -> float:
    """The cosine distance under which two images count as one."""
    return max(1e-5, _NEAR * usual_distance(features, classes))


def copy_groups(features: Tensor, radius: float) -> Tensor:
    """(images,): for each, the lowest position among the images that a chain of near-copies leads to."""
    groups = torch.arange(len(features))
    blocks = ((1 - block @ features.T < radius).nonzero() for block in features.split(_SAMPLE))
    near = torch.cat([pairs + torch.tensor([number * _SAMPLE, 0]) for number, pairs in enumerate(blocks)]).T
    while not torch.equal(groups, joined := groups.scatter_reduce(0, near[0], groups[near[1]], "amin")):
        groups = joined[joined]
    return groups
