"""Fitting the score for images of no class, and its threshold. docs/method.md gives the reasons."""

import math

import torch
from torch import Tensor

from bvcr.train.data.rows import Rows
from bvcr.train.models.unknown import UnknownScore
from bvcr.train.teachers.near_copies import usual_distance
from bvcr.train.teachers.shrinkage_lda import class_means
from bvcr.train.teachers.teacher import Teacher

MARKED = 0.05
"""The share of new images of the known classes that the threshold aims to mark."""
_MOST_MARKED = 0.07  # A quantile of few images is uncertain, so it is kept a standard error under this.
_DIRECTIONS = 320
_SHRINKAGE_IMAGES = 30
_SOURCE_SHARE = 0.2
_MOST_EXAMPLES = 256
_MOST_NUMBERS = 200_000  # In the directions, and in the examples. Wide features must not swell a small model.
_MOST_DISTURBED = 0.01
_MOST_FITTED = 8000
_MOST_HELD, _FEWEST_HELD = 250, 3
_DEVIATIONS = 2.0
_SMALLEST_GROUP, _MOST_GROUPS = 3, 8


def fit_unknown(
    features: Tensor, empty_frames: Tensor, rows: Rows, teacher: Teacher, kept_back: Tensor | None
) -> UnknownScore | None:
    """`kept_back` is None for a frozen backbone. Returns None if too few images can set a threshold."""
    held = rows.pool[: min(_MOST_HELD, len(rows.pool) // 3)] if kept_back is None else kept_back
    belongs = 1 - teacher.stray_chances[: len(held)]
    if (belongs >= 0.5).sum() < _FEWEST_HELD:
        return None
    rest = rows.pool[len(held) :]
    is_related = torch.isin(rest, teacher.related)
    members = torch.cat([rows.labelled, rest[is_related][:_MOST_FITTED]])
    labels = rows.labels[members].where(
        rows.labels[members] >= 0, teacher.probabilities[members].argmax(dim=1)
    )
    domains = (features[members], labels), (features[rows.source], rows.labels[rows.source])
    means = [class_means(points, classes, rows.classes) for points, classes in domains]
    in_target, in_source = (
        points - mean[classes] for mean, (points, classes) in zip(means, domains, strict=True)
    )
    directions, discounts = _discounted_directions(
        torch.cat([in_target, in_source[: int(_SOURCE_SHARE * len(in_target))]])
    )
    room = min(_MOST_EXAMPLES, _MOST_NUMBERS // features.shape[1])
    counts, in_source_too = labels.unique(return_counts=True)[1], rows.labels[rows.source].unique()
    score = UnknownScore(
        origin=features[members].mean(dim=0),
        directions=directions,
        discounts=discounts,
        centres=torch.cat(
            [mean[classes.unique()] for mean, (_, classes) in zip(means, domains, strict=True)]
        ),
        # A few images place their class's centre badly.
        reaches=torch.cat([(1 + 1 / counts).sqrt(), torch.ones(len(in_source_too))]),
        examples=torch.cat([empty_frames, features[rest[~is_related]]])[:room],
        typical=torch.ones(()),
        threshold=torch.ones(()),
    )
    # Flat colours may be the user's very classes, and the teacher may be wrong about a stray.
    harmless = score.is_near_example(features[members]).float().mean(dim=0) <= _MOST_DISTURBED
    far_away = torch.full_like(features[:1], 10)  # The graph needs one example at least.
    score.examples = torch.cat([features[rows.no_class][:_MOST_EXAMPLES], score.examples[harmless], far_away])
    distances = score.distance(features[held])
    score.typical = distances[belongs >= 0.5].median()
    score.threshold = 1 / (1 + score.typical / _limit(distances, belongs))
    return score


def _discounted_directions(differences: Tensor) -> tuple[Tensor, Tensor]:
    """Whitening by a shrunk covariance, as its leading directions alone, which keeps a small model small."""
    count, width = differences.shape
    variances, directions = (x.flip(-1) for x in torch.linalg.eigh(differences.T @ differences))
    variances = variances.clamp(min=0) * width / variances.sum().clamp(min=1e-9)
    kept = min(_DIRECTIONS, width * 5 // 6, _MOST_NUMBERS // width)
    shrinkage = (_SHRINKAGE_IMAGES / (count + _SHRINKAGE_IMAGES)) ** 2
    shrunk = shrinkage + (1 - shrinkage) * variances
    return directions.T[:kept].contiguous(), 1 - (shrunk[kept:].mean() / shrunk[:kept]).sqrt()


def _limit(distances: Tensor, weights: Tensor) -> Tensor:
    """The distance that a new image of a known class passes with a chance of MARKED, or less if few tell."""
    ordered, order = distances.sort(descending=True)
    beyond = weights[order].cumsum(dim=0) / (weights.sum() + 1)
    aim = min(MARKED, _MOST_MARKED - math.sqrt(MARKED * (1 - MARKED) / weights.sum()))
    if weights.sum() * aim >= 1:
        return ordered[beyond <= aim][-1]
    # Too few to show the tail, so it is taken as Student's, on the logarithms.
    logs = distances[weights >= 0.5].log()
    quantile = _DEVIATIONS + (_DEVIATIONS**3 + _DEVIATIONS) / (4 * (len(logs) - 1))
    return (logs.mean() + quantile * logs.std() * math.sqrt(1 + 1 / len(logs))).maximum(logs.max()).exp()


def unknown_groups(teacher: Teacher, marked: Tensor) -> list[Tensor]:
    """Of the `marked` rows, those that are as alike as the images of one class. The largest group first."""
    related, marked = teacher.related, marked[:_MOST_FITTED]
    radius = usual_distance(teacher.features[related], teacher.probabilities[related].argmax(dim=1))
    likeness = teacher.features[marked] @ teacher.features[marked].T
    near, groups = 1 - likeness <= radius, list[Tensor]()
    while len(groups) < _MOST_GROUPS and len(marked) and near.sum(dim=1).max() >= _SMALLEST_GROUP:
        centre = near.sum(dim=1).argmax()
        inside = near[centre].nonzero()[:, 0]
        groups.append(marked[inside[likeness[centre, inside].argsort(descending=True, stable=True)]])
        near[inside], near[:, inside] = False, False
    return groups
