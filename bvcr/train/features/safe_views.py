"""Which augmentations change or erase a label, judged on the labelled images. docs/method.md has the rule."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from bvcr.console import Reporter
from bvcr.train.features.augment import FLIP, Policy, only
from bvcr.train.teachers.shrinkage_lda import class_means

_CLASSES, _PER_CLASS = 16, 12
MOST_TRIED = _CLASSES * _PER_CLASS
_THUMBNAIL = 16
_FOLDS, _RIDGE = 6, 0.03
_WORST_CLASSES = 2  # A label that is lost is confused with another.
# Shares of those classes' images. Doing without flips costs next to nothing, so less proof is asked.
_LARGEST_LOSS, _LARGEST_FLIP_LOSS = 0.27, 0.18
_BY_CHANCE = 5.5  # Images.


def most_confusable(features: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Positions of a few images from each of the classes that lie closest to another."""
    means = F.normalize(class_means(features, labels, classes), dim=1)
    closeness = (means @ means.T).fill_diagonal_(-1).amax(dim=1)
    closest = closeness.argsort(descending=True, stable=True)[:_CLASSES]
    return torch.cat([(labels == label).nonzero()[:_PER_CLASS, 0] for label in closest])


def unsafe_augmentations(
    pixels: Tensor, labels: Tensor, embed: Callable[[Tensor], Tensor], policy: Policy, reporter: Reporter
) -> tuple[str, ...]:
    """`embed` turns pixels into a frozen backbone's features."""
    if len(labels) < 2 * _FOLDS:
        return ()
    _, labels, counts = labels.unique(return_inverse=True, return_counts=True)

    def whole(images: Tensor) -> Tensor:
        return F.normalize(embed(images).float(), dim=1)

    def halves(images: Tensor) -> Tensor:
        size = images.shape[2]
        stretched = images.repeat_interleave(2, dim=2).split(size, dim=2)
        return torch.cat([whole(half) for half in stretched], dim=1)

    # A backbone may be blind to colour or direction. Thumbnails see the one, and its halves the other.
    originals = {space: space(pixels).cpu() for space in (whole, _thumbnails, halves)}
    before = {space: _recognised(labels, points, points) for space, points in originals.items()}

    def is_unsafe(name: str) -> bool:
        changed = only(pixels, name, torch.Generator().manual_seed(0), policy)
        spaces = [space for space in originals if name == FLIP or space is not halves]
        after = []
        for space in spaces:
            views = space(changed).cpu()
            # Weak views are flipped too, and give pseudo-labels, so a flip must pass for an original.
            after.append(_recognised(labels, views, originals[space], *([] if name == FLIP else [views])))
        losses = torch.stack([before[space] for space in spaces]).amax(dim=0) - torch.stack(after).amax(dim=0)
        shares, worst = losses.topk(min(_WORST_CLASSES, len(losses)))
        if name == FLIP:
            return bool(shares.mean() > _LARGEST_FLIP_LOSS)
        return bool(shares.mean() > _LARGEST_LOSS and shares @ counts[worst].float() > _BY_CHANCE)

    return tuple(
        filter(is_unsafe, reporter.track(policy.augmentations, "Trying the views", len(policy.augmentations)))
    )


def _thumbnails(images: Tensor) -> Tensor:
    return F.interpolate(images.permute(0, 3, 1, 2).float(), _THUMBNAIL, mode="area").flatten(1)


def _recognised(labels: Tensor, points: Tensor, *examples: Tensor) -> Tensor:
    """For each class, the share of its `points` that are classified rightly by the other images' `examples`.

    The classifier is kernel ridge regression.
    """
    known, targets = torch.cat(examples), F.one_hot(labels).float().repeat(len(examples), 1)
    distances = torch.cdist(torch.cat([points, known]), known).square()
    asked, among = (-distances / distances.mean().clamp(min=1e-9)).exp().split([len(points), len(known)])
    folds, right = torch.arange(len(labels)) % _FOLDS, torch.zeros(len(labels))
    for fold in range(_FOLDS):
        hidden, kept = folds == fold, (folds != fold).repeat(len(examples))
        gram = among[kept][:, kept] + _RIDGE * torch.eye(int(kept.sum()))
        scores = asked[hidden][:, kept] @ torch.linalg.solve(gram, targets[kept])
        right[hidden] = (scores.argmax(dim=1) == labels[hidden]).float()
    return labels.bincount(right) / labels.bincount()
