"""Heads that start trained: fitted to the frozen features, before the loop's first step."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from bvcr.train.data.rows import Rows
from bvcr.train.models.model import Model
from bvcr.train.teachers.evidence import fullness
from bvcr.train.teachers.logistic import Linear, balanced_weights, fit_linear
from bvcr.train.teachers.teacher import Teacher

_PENALTY = 1e-6


def start_heads(
    model: Model, features: Tensor, rows: Rows, baseline: Linear, teacher: Teacher | None
) -> None:
    """Two branches each lean on their own domain's labels. Without a teacher, all start as the `baseline`."""
    other = 1 - fullness(rows)  # A small pool cannot stand in for the other domain's labels.
    leanings = [(1, other), (other, 1)] if len(model.branches) == 2 else [(1, 1)]
    centre = features[rows.pool if teacher else rows.source].mean(dim=0)
    branch: Any
    for branch, leaning in zip(model.branches.values(), leanings, strict=True):
        branch.head.start_from(*(fit_head(features, rows, leaning, teacher) if teacher else baseline), centre)


def fit_head(features: Tensor, rows: Rows, leaning: tuple[float, float], teacher: Teacher) -> Linear:
    """To the teacher's probabilities, and to the source's and target's labels at the weights `leaning`."""
    domains = rows.source, rows.labelled
    known = torch.cat(domains)
    taught = F.normalize(teacher.probabilities[teacher.related] ** 2, p=1, dim=1)
    weights = [
        lean * balanced_weights(rows.labels[part]) for lean, part in zip(leaning, domains, strict=True)
    ]
    return fit_linear(
        features[torch.cat([known, teacher.related])],
        torch.cat([F.one_hot(rows.labels[known], rows.classes).float(), taught]),
        torch.cat([*weights, torch.ones(len(taught))]),
        rows.classes,
        _PENALTY,
    )
