"""The guide: S+T, refined by label propagation and shrinkage LDA. docs/method.md gives the reasons."""

import dataclasses

import torch
from torch import Tensor
from torch.nn import functional as F

from bvcr.train.data.rows import Rows
from bvcr.train.features.bank import Features
from bvcr.train.teachers.label_propagation import LabelPropagation
from bvcr.train.teachers.logistic import labels_alone
from bvcr.train.teachers.shrinkage_lda import class_means, unit_trace, whitening, within_scatter
from bvcr.train.teachers.teacher import Teacher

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


def guide(features: Features, rows: Rows) -> Teacher:
    probabilities = labels_alone(features, rows).probabilities
    rows = dataclasses.replace(rows, pool=_related_pool(features.original, rows))
    probabilities[rows.pool] = _guide_pool(features.original, features.strong[0], rows, probabilities)
    return Teacher(probabilities, rows.pool, _pool_trust(rows))


def _pool_trust(rows: Rows) -> float:
    """From 0 to 1. In a small pool each image mostly confirms itself, and adapting is a gamble."""
    spare = max(0, len(rows.pool) - max(_TOO_FEW_IMAGES, _TOO_FEW_PER_CLASS * rows.classes))
    return spare**2 / (spare**2 + (_SPARE_PER_CLASS_FOR_HALF_TRUST * rows.classes) ** 2)


def _related_pool(features: Tensor, rows: Rows) -> Tensor:
    """The pool less the images that resemble no class of either domain."""
    means = torch.cat(
        [
            class_means(features[part], rows.labels[part], rows.classes)[0]
            for part in (rows.source, rows.labelled)
        ]
    )
    resemblance = (features[rows.pool] @ F.normalize(means, dim=1).T).amax(dim=1).clamp(min=0)
    return rows.pool[resemblance >= _UNRELATED_BELOW * resemblance.median()]


def _guide_pool(features: Tensor, strong: Tensor, rows: Rows, baseline: Tensor) -> Tensor:
    """(pool, classes), from features of (images, width) and the `baseline`'s (images, classes).

    Each round propagates the probabilities over neighbours, then classifies again by shrinkage LDA.
    """
    target = torch.cat([rows.pool, rows.labelled])
    pool_size = len(rows.pool)
    known = F.one_hot(rows.labels[rows.labelled], rows.classes).float()
    # Each domain is centred on its own mean, which removes most of the shift between them.
    centred = features - features[target].mean(dim=0)
    centred[rows.source] = features[rows.source] - features[rows.source].mean(dim=0)
    points = centred[target]

    source_means, source_counts = class_means(centred[rows.source], rows.labels[rows.source], rows.classes)
    shot_means, shot_counts = class_means(centred[rows.labelled], rows.labels[rows.labelled], rows.classes)
    source_weight = _SOURCE_MEAN_COUNT * (source_counts > 0)
    anchors = (source_weight * source_means + shot_counts * shot_means) / (source_weight + shot_counts).clamp(
        min=1
    )
    anchor_weight = _ANCHOR_COUNT + _ANCHOR_SHARE * len(target) / rows.classes

    own_share = len(target) / (len(target) + _COVARIANCE_COUNT)
    within_source = centred[rows.source] - source_means[rows.labels[rows.source]]
    view_shifts = strong[target] - features[target]
    view_shifts -= view_shifts.mean(dim=0)
    steady_scatter = (1 - own_share + _SOURCE_SCATTER_SHARE) * unit_trace(within_source.T @ within_source)
    steady_scatter += _AUGMENTATION_SCATTER_SHARE * unit_trace(view_shifts.T @ view_shifts)

    propagate = LabelPropagation(points, min(_NEIGHBOURS, max(1, len(target) // (4 * rows.classes))))
    start = probabilities = baseline[rows.pool]
    for _ in range(_ROUNDS):
        members = propagate(torch.cat([probabilities.lerp(start, _BASELINE_SHARE), known]))
        members[pool_size:] = known
        counts, sums = members.sum(dim=0)[:, None], members.T @ points
        whiten = whitening(own_share * unit_trace(within_scatter(points, members)) + steady_scatter)
        means = (sums + anchor_weight * anchors) / (counts + anchor_weight)
        cosines = F.normalize(points[:pool_size] @ whiten, dim=1) @ F.normalize(means @ whiten, dim=1).T
        logits = _SHARPNESS * cosines + _PRIOR_STRENGTH * (counts.T + _ANCHOR_COUNT).log()
        probabilities = start.lerp(logits.softmax(dim=1), _pool_trust(rows))
    return probabilities
