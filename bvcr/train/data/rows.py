"""A task as tensors."""

from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from bvcr.train.data.task import Task


@dataclass(frozen=True)
class Rows:
    """A task as row numbers into its `paths`."""

    source: Tensor
    labelled: Tensor
    pool: Tensor
    labels: Tensor
    """(images,); -1 in the pool."""
    classes: int
    validation: Tensor = field(default_factory=lambda: torch.arange(0))

    @classmethod
    def of(cls, task: Task) -> Self:
        parts = [
            task.source.values(),
            task.labelled.values(),
            task.validation.values(),
            [-1] * len(task.pool),
        ]
        labels = torch.tensor([label for part in parts for label in part])
        source, labelled, validation, pool = torch.arange(len(labels)).split([len(part) for part in parts])
        return cls(source, labelled, pool, labels, len(task.classes), validation)
