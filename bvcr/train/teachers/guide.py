"""The teacher: labels, class names and the pool's shape, each trusted as far as the user's labels bear out.

docs/method.md gives the reasons.
"""

import dataclasses

import torch
from torch import Tensor
from torch.nn import functional as F

from bvcr.ramp import ramp
from bvcr.train.data.rows import Rows
from bvcr.train.teachers.calibration import fit_sharpness
from bvcr.train.teachers.evidence import (
    SHARPNESS,
    find_shift,
    fullness,
    names_weight,
    ridge_scores,
    standardised,
    unevenness,
)
from bvcr.train.teachers.label_propagation import NeighbourGraph
from bvcr.train.teachers.logistic import fit_source_and_target
from bvcr.train.teachers.near_copies import copy_groups, copy_radius
from bvcr.train.teachers.shrinkage_lda import class_means, discriminant_cosines, whiten
from bvcr.train.teachers.teacher import Teacher

_FOLDS = 3
_ROUNDS = 2
_NEIGHBOURS = 5
_UNRELATED_BELOW = 0.4
# Shares.
_NAMES = 0.5
_BASELINE = 0.3
_NEIGHBOUR_WHITENING = 0.3
_CLASS_WHITENING = 0.5
_DISCRIMINANT = 0.6
_REACH = 0.6
# Counts of images.
_SOURCE_ANCHOR = 3
_HOPEFUL_LABELS = 4
# Of the way from chance to perfection, on hidden labels: from no trust in the pool's clusters to full.
_SKILL = (0.15, 0.35)


def guide(features: Tensor, names: Tensor | None, rows: Rows) -> Teacher:
    """`features` is (images, width) and `names` (classes, width), both at unit length."""
    shape = _PoolShape(features, names, rows)
    cautious, bold = torch.zeros(2, len(features), rows.classes)
    cautious[rows.pool], start, bold[rows.pool] = shape.scores(rows)
    radius = copy_radius(features[rows.pool], bold[rows.pool].argmax(dim=1))
    groups = copy_groups(features[rows.labelled], radius)
    for hidden in _folds(rows, groups):
        kept = rows.labelled[~torch.isin(rows.labelled, hidden)]
        fold = dataclasses.replace(rows, labelled=kept, pool=torch.cat([rows.pool, hidden]))
        cautious[hidden], _, bold[hidden] = (scores[len(rows.pool) :] for scores in shape.scores(fold))

    labels, votes = rows.labels[rows.labelled], 1 / groups.bincount()[groups]
    trust = _trust(bold[rows.labelled].argmax(dim=1) == labels, votes, rows.classes)
    scores = cautious.lerp(bold, trust)
    sharpness = fit_sharpness(
        scores[rows.pool], shape.agreement(start, rows), scores[rows.labelled], labels, votes
    )
    return Teacher(
        features=features,
        probabilities=(sharpness * scores).softmax(dim=1),
        related=_related_pool(features, rows),
        trust=trust * shape.fullness,
        label_votes=votes,
        copy_radius=radius,
        names_weight=None if names is None else names_weight(features @ names.T, rows),
    )


def _trust(right: Tensor, votes: Tensor, classes: int) -> float:
    """Where hidden labels are found little more often than by chance, the clusters are not the classes."""
    skills = (right.float() - 1 / classes) / (1 - 1 / classes)
    hope = _HOPEFUL_LABELS * _SKILL[1]
    return ramp((float(votes @ skills) + hope) / (float(votes.sum()) + _HOPEFUL_LABELS), *_SKILL)


class _PoolShape:
    """What no target label is needed for, so that every fold can share it."""

    def __init__(self, features: Tensor, names: Tensor | None, rows: Rows) -> None:
        self._features, self._similarities = features, None if names is None else features @ names.T
        self._target, self.fullness = torch.cat([rows.labelled, rows.pool]), fullness(rows)
        neighbours = min(_NEIGHBOURS, max(1, len(self._target) // (4 * rows.classes)))
        # Neighbours mostly share a class, so the ways in which they differ are ways that do not matter.
        points = features[self._target] - features[self._target].mean(dim=0)
        differences = points - NeighbourGraph(points, neighbours).neighbour_means(points)
        self._points = whiten(features, differences.T @ differences, _NEIGHBOUR_WHITENING * self.fullness)
        self._graph = NeighbourGraph(self._points[self._target], neighbours)

        # From the source alone, since labels for a few classes would draw the whole pool to those.
        unlabelled = dataclasses.replace(rows, labelled=rows.labelled[:0])
        guess = standardised(fit_source_and_target(features, unlabelled).logits(features[self._target]))
        if (similarities := self._similarities) is not None:
            said = standardised(similarities[self._target] - similarities[rows.source].mean(dim=0))
            guess += _NAMES * names_weight(similarities, unlabelled) * said
        self._first_guess = torch.zeros(len(features), rows.classes).index_copy_(0, self._target, guess)

    def scores(self, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """Three of (pool, classes): near S+T; before the pool's clusters are used; and after."""
        baseline = standardised(fit_source_and_target(self._features, rows).logits(self._features[rows.pool]))
        shift = find_shift(self._features, rows, self._first_guess[rows.pool])
        names = torch.zeros(())
        if (similarities := self._similarities) is not None:
            said = standardised(shift.removed(similarities, rows)[rows.pool])
            names = _NAMES * names_weight(similarities, rows) * said
        points = F.normalize(shift.removed(self._points, rows), dim=1)
        ridge = _evened_ridge(points, rows, shift.reliance)
        # S+T favours the classes that have labels, so it counts for less unless those stand for the pool.
        cautious = standardised(ridge.lerp(baseline, (1 + shift.reliance) / 2) + names)
        start = standardised(
            ridge.lerp(baseline, (1 - (1 - _BASELINE) * self.fullness) * shift.reliance) + names
        )
        return cautious, start, self._refined(start, points, rows)

    def agreement(self, pool_scores: Tensor, rows: Rows) -> float:
        """How often a pool image's neighbours have its class. It comes close to the accuracy."""
        classes = F.one_hot(
            torch.cat([rows.labels[rows.labelled], pool_scores.argmax(dim=1)]), rows.classes
        ).float()
        return float((self._graph.neighbour_means(classes) * classes).sum(dim=1)[len(rows.labelled) :].mean())

    def _refined(self, start: Tensor, points: Tensor, rows: Rows) -> Tensor:
        """Each round propagates labels over neighbours, then classifies again by shrinkage LDA."""
        anchors = _SOURCE_ANCHOR * class_means(points[rows.source], rows.labels[rows.source], rows.classes)
        members = torch.zeros(len(points), rows.classes)
        members[rows.labelled] = F.one_hot(rows.labels[rows.labelled], rows.classes).float()
        spread = members.clone()

        def propagated(scores: Tensor) -> Tensor:
            shares = F.normalize((SHARPNESS * scores).softmax(dim=1).sum(dim=0) + 1, p=1, dim=0)
            members[rows.pool] = (SHARPNESS * scores + unevenness(shares) * shares.log()).softmax(dim=1)
            spread[self._target] = self._graph.propagate(members[self._target], _REACH * self.fullness)
            members[rows.pool] = spread[rows.pool]
            return members[rows.pool]

        scores = start
        for _ in range(_ROUNDS):
            propagated(scores)
            cosines = torch.zeros_like(members)
            cosines[self._target] = discriminant_cosines(
                points[self._target], members[self._target], anchors, _CLASS_WHITENING * self.fullness
            )
            scores = start.lerp(standardised(cosines[rows.pool]), _DISCRIMINANT * self.fullness)
        return standardised(propagated(scores).clamp(min=1e-12).log())


def _evened_ridge(points: Tensor, rows: Rows, reliance: float) -> Tensor:
    """Labels for some classes would win those too much of an even pool, so they then count for half."""
    ridge = standardised(ridge_scores(points, rows))
    if reliance == 1:
        return ridge
    from_source = standardised(ridge_scores(points, dataclasses.replace(rows, labelled=rows.labelled[:0])))
    ridge = ridge.lerp(from_source, (1 - reliance) / 2)
    evened = (ridge - ridge.mean(dim=0)) / ridge.std(dim=0, correction=0).clamp(min=1e-9)
    return standardised(evened).lerp(standardised(ridge), reliance)


def _folds(rows: Rows, groups: Tensor) -> list[Tensor]:
    """The labelled rows in parts that share out each class, and keep each group of near-copies whole."""
    leaders = groups.unique()
    by_class = leaders[rows.labels[rows.labelled[leaders]].argsort(stable=True)]
    parts = (rows.labelled[torch.isin(groups, by_class[fold::_FOLDS])] for fold in range(_FOLDS))
    return [part for part in parts if len(part)]


def _related_pool(features: Tensor, rows: Rows) -> Tensor:
    """The pool less the images that resemble no class of either domain."""
    means = torch.cat(
        [class_means(features[x], rows.labels[x], rows.classes) for x in (rows.source, rows.labelled)]
    )
    resemblance = (features[rows.pool] @ F.normalize(means, dim=1).T).amax(dim=1).clamp(min=0)
    return rows.pool[resemblance >= _UNRELATED_BELOW * resemblance.median()]
