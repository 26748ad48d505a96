"""The teacher: labels, class names and the pool's shape, each trusted as far as the user's labels bear out.

docs/method.md gives the reasons.
"""

import torch
from torch import Tensor

from bvcr.ramp import ramp
from bvcr.train.data.rows import Rows
from bvcr.train.teachers.belonging import stray_chances
from bvcr.train.teachers.calibration import fit_sharpness
from bvcr.train.teachers.evidence import names_weight
from bvcr.train.teachers.near_copies import copy_groups, copy_radius
from bvcr.train.teachers.pool_shape import PoolShape
from bvcr.train.teachers.teacher import Teacher

_FOLDS = 3
_HOPEFUL_LABELS = 4
# Of the way from chance to perfection, on hidden labels: from no trust in the pool's clusters to full.
_SKILL = (0.15, 0.35)


def guide(features: Tensor, names: Tensor | None, rows: Rows) -> Teacher:
    """`features` is (images, width) and `names` (classes, width), both at unit length."""
    shape = PoolShape(features, names, rows)
    (cautious, bold), belonging = torch.zeros(2, len(features), rows.classes), torch.zeros(len(features), 2)
    cautious[rows.pool], start, bold[rows.pool], belonging[rows.pool] = shape.scores(rows)
    radius = copy_radius(features[rows.pool], bold[rows.pool].argmax(dim=1))
    groups = copy_groups(features[rows.labelled], radius)
    folds, with_fewer_labels = _folds(rows, groups), []
    for hidden in folds:
        found = shape.scores(rows.hiding(hidden))
        cautious[hidden], _, bold[hidden], belonging[hidden] = (part[len(rows.pool) :] for part in found)
        with_fewer_labels.append((found.cautious[: len(rows.pool)], found.bold[: len(rows.pool)]))

    labels, votes = rows.labels[rows.labelled], 1 / groups.bincount()[groups]
    trust = _trust(bold[rows.labelled].argmax(dim=1) == labels, votes, rows.classes)
    scores = cautious.lerp(bold, trust)
    sharpness = fit_sharpness(
        scores[rows.pool], shape.agreement(start, rows), scores[rows.labelled], labels, votes
    )
    answers = scores[rows.pool].argmax(dim=1)
    changes = [
        (low.lerp(high, trust).argmax(dim=1) != answers).float().mean() for low, high in with_fewer_labels
    ]
    strays = stray_chances(features, rows, belonging, start.argmax(dim=1), votes)
    return Teacher(
        features=features,
        probabilities=(sharpness * scores).softmax(dim=1),
        related=rows.pool[strays <= 0.5],
        trust=trust * shape.fullness,
        label_votes=votes,
        copy_radius=radius,
        names_weight=None if names is None else names_weight(features @ names.T, rows),
        folds=folds,
        unsteadiness=float(torch.stack(changes).mean()) if changes else None,
        stray_chances=strays,
    )


def _trust(right: Tensor, votes: Tensor, classes: int) -> float:
    """Where hidden labels are found little more often than by chance, the clusters are not the classes."""
    skills = (right.float() - 1 / classes) / (1 - 1 / classes)
    hope = _HOPEFUL_LABELS * _SKILL[1]
    return ramp((float(votes @ skills) + hope) / (float(votes.sum()) + _HOPEFUL_LABELS), *_SKILL)


def _folds(rows: Rows, groups: Tensor) -> list[Tensor]:
    """The labelled rows in parts that share out each class, and keep each group of near-copies whole."""
    leaders = groups.unique()
    by_class = leaders[rows.labels[rows.labelled[leaders]].argsort(stable=True)]
    parts = (rows.labelled[torch.isin(groups, by_class[fold::_FOLDS])] for fold in range(_FOLDS))
    return [part for part in parts if len(part)]
