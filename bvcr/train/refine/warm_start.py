"""Heads that start trained: fitted to the frozen features, before the loop's first step."""

from typing import Any

import torch
from torch import Tensor

from bvcr.train.data.rows import Rows
from bvcr.train.models.model import Model
from bvcr.train.teachers.logistic import Linear, balanced_weights, fit_linear
from bvcr.train.teachers.teacher import Teacher

_LABELLED_SHARE = 0.15
_PENALTY = 2e-5


def start_heads(
    model: Model, features: Tensor, rows: Rows, baseline: Linear, teacher: Teacher | None
) -> None:
    """Two branches each take their own domain's labels. Without a teacher, all start as the `baseline`."""
    domains = [rows.source, rows.labelled]
    own = domains if len(model.branches) == len(domains) else [torch.cat(domains)]
    centre = features[rows.pool if teacher else rows.source].mean(dim=0)
    branch: Any
    for branch, own_rows in zip(model.branches.values(), own, strict=True):
        start = fit_head(features, rows, own_rows, baseline, teacher) if teacher else baseline
        branch.head.start_from(*start, centre)


def fit_head(features: Tensor, rows: Rows, own: Tensor, baseline: Linear, teacher: Teacher) -> Linear:
    """A head for the labelled rows `own` and the teacher's answers. Little trust leaves it near S+T."""
    if not teacher.trust:
        return baseline
    confidence, guessed = teacher.probabilities[teacher.related].max(dim=1)
    labels = torch.cat([rows.labels[own], guessed])
    own_weights = _LABELLED_SHARE * balanced_weights(rows.labels[own]) / rows.classes
    weights = torch.cat([own_weights, teacher.trust * confidence.square() / len(teacher.related)])
    fitted = fit_linear(features[torch.cat([own, teacher.related])], labels, weights, rows.classes, _PENALTY)
    return Linear(*(start.lerp(end, teacher.trust) for start, end in zip(baseline, fitted, strict=True)))
