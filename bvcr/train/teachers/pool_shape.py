"""From the labels, the class names and the pool's clusters to scores. docs/method.md gives the reasons."""

import dataclasses
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from bvcr.train.data.rows import Rows
from bvcr.train.teachers.belonging import class_closeness
from bvcr.train.teachers.evidence import (
    SHARPNESS,
    find_shift,
    fullness,
    labelled_coverage,
    names_weight,
    ridge_scores,
    standardised,
    target_centred,
    unevenness,
)
from bvcr.train.teachers.label_propagation import NeighbourGraph
from bvcr.train.teachers.logistic import fit_source_and_target
from bvcr.train.teachers.shrinkage_lda import class_means, discriminant_cosines, whiten

_ROUNDS = 2
_NEIGHBOURS = 5
_SOURCE_ANCHOR = 3  # Images.
# Shares.
_NAMES = 0.5
_BASELINE = 0.3
_NEIGHBOUR_WHITENING = 0.3
_CLASS_WHITENING = 0.5
_DISCRIMINANT = 0.6
_REACH = 0.6
_BELONGING_REACH = 0.8


class PoolScores(NamedTuple):
    """The first three are (pool, classes)."""

    cautious: Tensor
    """Near S+T."""
    start: Tensor
    """Before the pool's clusters are used."""
    bold: Tensor
    """After."""
    belonging: Tensor
    """(pool, 2): how close an image and its neighbours are to their nearest class, and to the next."""


class PoolShape:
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

        guess = self._guess_without_labels(dataclasses.replace(rows, labelled=rows.labelled[:0]))
        self._first_guess = torch.zeros(len(features), rows.classes).index_copy_(0, self._target, guess)

    def _guess_without_labels(self, rows: Rows) -> Tensor:
        """Labels for a few classes would draw the whole pool to those."""
        features, similarities = self._features[self._target], self._similarities
        if not len(rows.source):
            blank = torch.zeros(len(features), rows.classes)
            return blank if similarities is None else standardised(similarities[self._target])
        guess = standardised(fit_source_and_target(self._features, rows).logits(features))
        if similarities is not None:
            said = standardised(similarities[self._target] - similarities[rows.source].mean(dim=0))
            guess += _NAMES * names_weight(similarities, rows) * said
        return guess

    def scores(self, rows: Rows) -> PoolScores:
        first_guess = self._first_guess[rows.pool]
        if len(rows.source):
            shift = find_shift(self._features, rows, first_guess)
            centred, reliance, from_labels = partial(shift.removed, rows=rows), shift.reliance, 1.0
        else:  # A class that has no label is then known by its name alone.
            centred = partial(target_centred, rows=rows, first_guess=first_guess)
            reliance, from_labels = 1.0, labelled_coverage(rows)
        said, weight = torch.zeros(len(rows.pool), rows.classes), 0.0
        if self._similarities is not None:
            said = centred(self._similarities)[rows.pool]
            weight = (_NAMES if len(rows.source) else 1) * names_weight(self._similarities, rows)
        names = (1 - from_labels + from_labels * weight) * standardised(said)
        points = F.normalize(centred(self._points), dim=1)
        cautious = start = names
        if from_labels:
            baseline = standardised(
                fit_source_and_target(self._features, rows).logits(self._features[rows.pool])
            )
            ridge = _evened_ridge(points, rows, reliance)
            # S+T favours the classes that have labels, so it counts for less unless those stand for the pool.
            cautious = from_labels * ridge.lerp(baseline, (1 + reliance) / 2) + names
            start = (
                from_labels * ridge.lerp(baseline, (1 - (1 - _BASELINE) * self.fullness) * reliance) + names
            )
        start = standardised(start)
        belonging = self._smoothed(class_closeness(points, rows, said, weight).topk(2).values, rows)
        return PoolScores(standardised(cautious), start, self._refined(start, points, rows), belonging)

    def _smoothed(self, values: Tensor, rows: Rows) -> Tensor:
        """Each pool image's, blended with those of the pool's images around it."""
        spread = torch.zeros(len(self._features), values.shape[1] + 1)
        spread[rows.pool] = F.pad(values, (0, 1), value=1)
        spread[self._target] = self._graph.smooth(spread[self._target], _BELONGING_REACH * self.fullness)
        return spread[rows.pool, :-1] / spread[rows.pool, -1:]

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
