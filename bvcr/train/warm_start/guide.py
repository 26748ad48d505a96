"""First labels for the pool, from the shape of the frozen features. docs/method.md gives the reasons."""

import torch
from torch import Tensor
from torch.nn import functional as F

from bvcr.train.batches import Rows
from bvcr.train.warm_start.graph import NeighbourGraph

_ROUNDS = 6
_NEIGHBOURS = 5
_SHARPNESS = 20
_BASELINE_SHARE = 0.2
_PRIOR_STRENGTH = 0.5
_UNRELATED_BELOW = 0.4
# Pseudo-counts, in images.
_SOURCE_MEAN_COUNT = 7
_ANCHOR_COUNT = 3
_COVARIANCE_COUNT = 200
_TOO_FEW_IMAGES = 60
_TOO_FEW_PER_CLASS = 4
_SPARE_PER_CLASS_FOR_HALF_TRUST = 7
# Shares.
_ANCHOR_SHARE = 0.1
_SOURCE_SCATTER_SHARE = 0.1
_AUGMENTATION_SCATTER_SHARE = 0.15
_SHRINKAGE = 0.25


def pool_trust(rows: Rows) -> float:
    """From 0 to 1. In a small pool each image mostly confirms itself, and adapting is a gamble."""
    spare = max(0, len(rows.pool) - max(_TOO_FEW_IMAGES, _TOO_FEW_PER_CLASS * rows.classes))
    return spare**2 / (spare**2 + (_SPARE_PER_CLASS_FOR_HALF_TRUST * rows.classes) ** 2)


def related_pool(features: Tensor, rows: Rows) -> Tensor:
    """The pool less the images that resemble no class of either domain."""
    means = torch.cat([_class_means(features, rows, part)[0] for part in (rows.source, rows.labelled)])
    resemblance = (features[rows.pool] @ F.normalize(means, dim=1).T).amax(dim=1).clamp(min=0)
    return rows.pool[resemblance >= _UNRELATED_BELOW * resemblance.median()]


def guide_pool(features: Tensor, strong: Tensor, rows: Rows, baseline: Tensor) -> Tensor:
    """Class probabilities for `rows.pool`, refined from the `baseline`'s for every row.

    Each round spreads them over neighbours, then fits class means in a metric that discounts the
    directions along which one class varies.
    """
    target = torch.cat([rows.pool, rows.labelled])
    pool_size = len(rows.pool)
    known = F.one_hot(rows.labels[rows.labelled], rows.classes).float()
    # Each domain is centred on its own mean, which removes most of the shift between them.
    centred = features - features[target].mean(dim=0)
    centred[rows.source] = features[rows.source] - features[rows.source].mean(dim=0)
    points = centred[target]

    source_means, source_counts = _class_means(centred, rows, rows.source)
    shot_means, shot_counts = _class_means(centred, rows, rows.labelled)
    source_weight = _SOURCE_MEAN_COUNT * (source_counts > 0)
    anchors = (source_weight * source_means + shot_counts * shot_means) / (source_weight + shot_counts).clamp(
        min=1
    )
    anchor_weight = _ANCHOR_COUNT + _ANCHOR_SHARE * len(target) / rows.classes

    own_share = len(target) / (len(target) + _COVARIANCE_COUNT)
    within_source = centred[rows.source] - source_means[rows.labels[rows.source]]
    damage = strong[target] - features[target]
    damage -= damage.mean(dim=0)
    steady_scatter = (1 - own_share + _SOURCE_SCATTER_SHARE) * _unit_trace(within_source.T @ within_source)
    steady_scatter += _AUGMENTATION_SCATTER_SHARE * _unit_trace(damage.T @ damage)

    graph = NeighbourGraph(points, min(_NEIGHBOURS, max(1, len(target) // (4 * rows.classes))))
    start = probabilities = baseline[rows.pool]
    for _ in range(_ROUNDS):
        members = graph.spread(torch.cat([probabilities.lerp(start, _BASELINE_SHARE), known]))
        members[pool_size:] = known
        counts, sums = members.sum(dim=0)[:, None], members.T @ points
        whiten = whitening(own_share * _unit_trace(within_scatter(points, members)) + steady_scatter)
        means = (sums + anchor_weight * anchors) / (counts + anchor_weight)
        cosines = F.normalize(points[:pool_size] @ whiten, dim=1) @ F.normalize(means @ whiten, dim=1).T
        logits = _SHARPNESS * cosines + _PRIOR_STRENGTH * (counts.T + _ANCHOR_COUNT).log()
        probabilities = start.lerp(logits.softmax(dim=1), pool_trust(rows))
    return probabilities


def _class_means(features: Tensor, rows: Rows, part: Tensor) -> tuple[Tensor, Tensor]:
    """Means and counts. A class that `part` lacks gets zeros."""
    labels = rows.labels[part]
    counts = torch.bincount(labels, minlength=rows.classes)[:, None]
    sums = features.new_zeros(rows.classes, features.shape[1]).index_add_(0, labels, features[part])
    return sums / counts.clamp(min=1), counts


def _unit_trace(scatter: Tensor) -> Tensor:
    return scatter / scatter.trace().clamp(min=1e-12)


def within_scatter(points: Tensor, members: Tensor) -> Tensor:
    """The scatter of points around their class means, where `members` holds each one's class shares."""
    sums = members.T @ points
    return points.T @ points - sums.T @ (sums / members.sum(dim=0)[:, None].clamp(min=1e-6))


def whitening(scatter: Tensor) -> Tensor:
    variances, directions = torch.linalg.eigh(_unit_trace(scatter) * len(scatter))
    return directions * ((1 - _SHRINKAGE) * variances.clamp(min=0) + _SHRINKAGE).rsqrt()
