"""Images to take the source's place, where there are none of its own to learn from."""

from dataclasses import replace

import torch
from torch import Tensor

from bvcr.train.data.rows import Rows
from bvcr.train.teachers.teacher import Teacher

_PER_CLASS = 10


def surest(teacher: Teacher) -> tuple[Tensor, Tensor]:
    """The rows of the pool that the teacher is surest of in each class, and its answers."""
    confidence, answers = teacher.probabilities[teacher.related].max(dim=1)
    order = confidence.argsort(descending=True, stable=True)
    chosen = torch.cat([order[answers[order] == label][:_PER_CLASS] for label in answers.unique()])
    return teacher.related[chosen], answers[chosen]


def with_a_source(rows: Rows, teacher: Teacher | None) -> Rows:
    if len(rows.source):
        return rows
    if teacher is None:
        return replace(rows, source=rows.labelled)
    chosen, answers = surest(teacher)
    return replace(rows, source=chosen, labels=rows.labels.index_copy(0, chosen, answers))
