"""Heads that start trained: fitted to the frozen features, before the loop's first step."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from bvcr.train.config.settings import Settings
from bvcr.train.data.rows import Rows
from bvcr.train.models.model import Model, mean_probabilities, sharpened
from bvcr.train.teachers.evidence import fullness
from bvcr.train.teachers.logistic import Linear, balanced_weights, eased, fit_linear
from bvcr.train.teachers.teacher import Teacher

# A head that has the pool by heart would leave a backbone nothing to learn from it.
_PENALTY, _STUDENT_PENALTY = 1e-6, 3e-4
_EVEN_SHARE, _TYPICAL_DRAWS, _MOST_DRAWS = 0.3, 3, 18


def start_heads(
    model: Model,
    features: Tensor,
    rows: Rows,
    baseline: Linear | None,
    teacher: Teacher | None,
    settings: Settings,
) -> None:
    """Two branches each lean on their own domain's labels. Without a teacher, all start as the `baseline`."""
    other = 1 - fullness(rows)  # A small pool cannot stand in for the other domain's labels.
    leanings = [(1, other), (other, 1)] if len(model.branches) == 2 else [(1, 1)]
    if settings.from_run or not len(rows.source):  # No source image will come in the loop.
        leanings = [(1, 1)] * len(model.branches)
    centre = features[rows.source if len(rows.source) and not teacher else rows.pool].mean(dim=0)
    penalty = _PENALTY if settings.frozen else _STUDENT_PENALTY
    branch: Any
    for branch, leaning in zip(model.branches.values(), leanings, strict=True):
        linear = fit_head(features, rows, leaning, teacher, penalty) if teacher else baseline
        assert linear is not None  # With no label at all, there is a teacher.
        branch.head.start_from(*linear, centre)


def fit_head(
    features: Tensor, rows: Rows, leaning: tuple[float, float], teacher: Teacher, penalty: float
) -> Linear:
    """To the teacher's probabilities, and to the source's and target's labels at the weights `leaning`."""
    domains = rows.source, rows.labelled
    known = torch.cat(domains)
    taught = sharpened(teacher.probabilities[teacher.related])
    weights = [
        lean * balanced_weights(rows.labels[part]) for lean, part in zip(leaning, domains, strict=True)
    ]
    return fit_linear(
        features[torch.cat([known, teacher.related])],
        torch.cat([F.one_hot(rows.labels[known], rows.classes).float(), taught]),
        torch.cat([*weights, torch.ones(len(taught))]),
        rows.classes,
        eased(penalty, rows.classes),
    )


@torch.no_grad()
def hard_ones_repeated(model: Model, features: Tensor, teacher: Teacher) -> Tensor:
    """The pool to draw from. A row is there more often, the further the heads are from a sure teacher."""
    taught = teacher.probabilities[teacher.related]
    branches: Any = model.branches.values()
    own = mean_probabilities(torch.stack([branch.head(features[teacher.related]) for branch in branches]))
    gaps = taught.amax(dim=1) * (sharpened(taught) - own).abs().sum(dim=1)
    weights = _EVEN_SHARE + (1 - _EVEN_SHARE) * gaps / gaps.mean().clamp(min=1e-9)
    return teacher.related.repeat_interleave((_TYPICAL_DRAWS * weights).round().long().clamp(1, _MOST_DRAWS))
