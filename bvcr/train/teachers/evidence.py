"""What the labels and the class names say about the pool, once the shift between the domains is taken out."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from bvcr.ramp import ramp
from bvcr.train.data.rows import Rows
from bvcr.train.teachers.coverage import covered_share
from bvcr.train.teachers.shrinkage_lda import class_means

SHARPNESS = 4.0
"""Turns standardised scores into logits."""
_RIDGE = 0.5
_SOURCE_RIDGE_PER_IMAGE = 0.025
_USUAL_SHOTS = 3
_PER_CLASS_FOR_HALF_FULL = 7
_COVERAGE_POWER = 6
_COVERED = (0.6, 0.8)
_MANY_PER_CLASS = (1.5, 2.5)
_SOURCE_VOTES = 12  # As many target labels as the source counts for, in judging the names.
# A shift between the domains makes first guesses as uneven as the first of these.
_UNEVEN = (0.24, 0.34)
_UNEVEN_BY_NAME = (0.25, 0.45)
_SPREAD = (0.35, 0.45)


def standardised(scores: Tensor) -> Tensor:
    """(images, classes), with each row's mean at 0 and a spread of 1, so that kinds of score can be added."""
    centred = scores - scores.mean(dim=1, keepdim=True)
    return centred / centred.square().mean().sqrt().clamp(min=1e-9)


def fullness(rows: Rows) -> float:
    """From 0 to 1. In a small pool, an image's neighbours are of other classes."""
    return 1 / (1 + (_PER_CLASS_FOR_HALF_FULL * rows.classes / len(rows.pool)) ** 2)


def enough_to_reach_every_class(rows: Rows) -> float:
    """From 0 to 1. A class that so many labels have missed is probably rare in the pool."""
    return ramp(len(rows.labelled) / rows.classes, *_MANY_PER_CLASS)


def unevenness(shares: Tensor) -> float:
    """0 for equal class shares, and 1 for a single class."""
    return 1 - float(torch.special.entr(shares).sum()) / math.log(len(shares))


class DomainShift(NamedTuple):
    """Target images, weighted so that their mean should match that of these source classes."""

    rows: Tensor
    weights: Tensor
    class_shares: Tensor
    reliance: float
    """From 0 to 1: how far it rests on the labels, and not on an even pool."""

    def removed(self, values: Tensor, rows: Rows) -> Tensor:
        """`values`, (images, any), with both domains centred on the mean of the source's classes."""
        means = class_means(values[rows.source], rows.labels[rows.source], rows.classes)
        centre = means[rows.labels[rows.source].unique()].mean(dim=0)
        centred = values - centre - (self.weights @ values[self.rows] - self.class_shares @ means)
        centred[rows.source] = values[rows.source] - centre
        return centred


def find_shift(features: Tensor, rows: Rows, first_guess: Tensor) -> DomainShift:
    """From the labels, class by class, if they stand for the pool. Else from the pool's mean."""
    in_source = rows.labels[rows.source].bincount(minlength=rows.classes) > 0
    shots = rows.labels[rows.labelled].bincount(minlength=rows.classes)
    paired = in_source * shots.clamp(max=_USUAL_SHOTS).float()
    covered, _ = covered_share(features, rows) or (0, 0)
    # Each class shifts in its own way, so a few of them say less than an even pool does.
    coverage = float((paired > 0).sum() / in_source.sum())
    rest_is_rare = ramp(covered, *_COVERED) * enough_to_reach_every_class(rows)
    from_labels = max(coverage**_COVERAGE_POWER, rest_is_rare) if coverage else 0
    guessed = (SHARPNESS * first_guess).softmax(dim=1).mean(dim=0)
    skew = ramp(unevenness(guessed), *_UNEVEN) * (1 - _is_even_once_centred(features, rows))
    pool_shares = F.normalize(
        in_source * torch.lerp(torch.tensor(1 / rows.classes), guessed, skew), p=1, dim=0
    )
    paired = from_labels * F.normalize(paired, p=1, dim=0)
    weights = (paired / shots.clamp(min=1))[rows.labels[rows.labelled]]
    return DomainShift(
        torch.cat([rows.labelled, rows.pool]),
        torch.cat([weights, torch.full((len(rows.pool),), (1 - from_labels) / len(rows.pool))]),
        paired + (1 - from_labels) * pool_shares,
        reliance=max(from_labels, skew),
    )


def labelled_coverage(rows: Rows) -> float:
    """From 0 to 1, and near 0 unless almost every class has a target label."""
    return (len(rows.labels[rows.labelled].unique()) / rows.classes) ** _COVERAGE_POWER


def target_centred(values: Tensor, rows: Rows, first_guess: Tensor) -> Tensor:
    """With no source: less the mean of the labelled classes or else, if it seems even, that of the pool."""
    skew = ramp(unevenness((SHARPNESS * first_guess).softmax(dim=1).mean(dim=0)), *_UNEVEN_BY_NAME)
    centre, labels = (1 - skew) * values[rows.pool].mean(dim=0), rows.labels[rows.labelled]
    if len(labels):
        means = class_means(values[rows.labelled], labels, rows.classes)[labels.unique()]
        centre = centre.lerp(means.mean(dim=0), labelled_coverage(rows))
    return values - centre


def _is_even_once_centred(features: Tensor, rows: Rows) -> float:
    """From 0 to 1. If so, uneven first guesses come from the shift, and not from the pool itself."""
    present = rows.labels[rows.source].unique()
    means = class_means(features[rows.source], rows.labels[rows.source], rows.classes)[present]
    means, pool = means - means.mean(dim=0), features[rows.pool] - features[rows.pool].mean(dim=0)
    reaches, nearest = (pool @ F.normalize(means, dim=1).T).max(dim=1)
    shares = present[nearest].bincount(minlength=rows.classes) / len(pool)
    scale = torch.maximum(pool.norm(dim=1).mean(), means.norm(dim=1).mean()).clamp(min=1e-9)
    return ramp(float(reaches.mean() / scale), *_SPREAD) * (1 - ramp(unevenness(shares), *_UNEVEN))


def ridge_scores(points: Tensor, rows: Rows) -> Tensor:
    """(pool, classes). It has no intercept, so a class gains nothing merely from having labels."""
    source, shots = (rows.labels[part] for part in (rows.source, rows.labelled))
    # Many images of one class, or of the source, get little more say than a few.
    source_noise = _RIDGE + _SOURCE_RIDGE_PER_IMAGE * source.bincount()[source]
    noise = torch.cat([source_noise, _RIDGE * (shots.bincount()[shots] / _USUAL_SHOTS).clamp(min=1)])
    known = points[rows.known]
    targets = F.one_hot(torch.cat([source, shots]), rows.classes) - 1 / rows.classes
    weighted = known.T / noise
    factor = torch.linalg.cholesky(weighted @ known + torch.eye(known.shape[1]))
    return points[rows.pool] @ torch.cholesky_solve(weighted @ targets, factor)


def names_weight(similarities: Tensor, rows: Rows) -> float:
    """From 0 to 1: by how far the names, less what luck would give, lift each labelled image's own class."""
    lifts, votes = 0.0, 0
    for part, count in ((rows.source, _SOURCE_VOTES), (rows.labelled, len(rows.labelled))):
        labels = rows.labels[part]
        if len(present := labels.unique()) > 1:
            means = class_means(similarities[part], labels, rows.classes)[present]
            own = standardised(similarities[part] - means.mean(dim=0)).gather(1, labels[:, None])
            lifts += count * float(class_means(own, labels, rows.classes)[present].mean())
            votes += count
    luck = 0.5 / math.sqrt(rows.classes)
    return ramp(lifts / votes, luck, 1) if votes else float(not len(rows.source))
