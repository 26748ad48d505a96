"""A task as tensors."""

from dataclasses import dataclass, field, replace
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
    """(images,); -1 in the pool, and for an image of no class."""
    classes: int
    validation: Tensor = field(default_factory=lambda: torch.arange(0))
    no_class: Tensor = field(default_factory=lambda: torch.arange(0))

    @classmethod
    def of(cls, task: Task) -> Self:
        parts = [
            task.source.values(),
            task.labelled.values(),
            task.validation.values(),
            [-1] * len(task.no_class),
            [-1] * len(task.pool),
        ]
        labels = torch.tensor([label for part in parts for label in part])
        source, labelled, validation, no_class, pool = torch.arange(len(labels)).split(list(map(len, parts)))
        return cls(source, labelled, pool, labels, len(task.classes), validation, no_class)

    @property
    def known(self) -> Tensor:
        """Those that have a class to learn from."""
        return torch.cat([self.source, self.labelled])

    def hiding(self, hidden: Tensor) -> Self:
        """With these labelled rows at the end of the pool."""
        kept = self.labelled[~torch.isin(self.labelled, hidden)]
        return replace(self, labelled=kept, pool=torch.cat([self.pool, hidden]))
