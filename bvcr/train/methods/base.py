"""What the loop asks of a method."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from torch import Tensor, nn

from bvcr.train.batches import Rows, Step
from bvcr.train.settings import Settings


class Method(nn.Module, ABC):
    """Holds the branches, and keeps any state of its own in buffers, which checkpoints save."""

    branch_names: ClassVar[tuple[str, ...]]
    uses_pool: ClassVar[bool]

    def __init__(self, branches: nn.ModuleDict, settings: Settings, rows: Rows, guide: Tensor | None) -> None:
        """`guide` is the warm start's class probabilities for each row, if there was one."""
        super().__init__()
        self.branches, self.settings = branches, settings

    @abstractmethod
    def losses(self, step: Step) -> Iterator[Tensor]:
        """Yield one loss for each stage. The loop updates the weights that it reaches before the next."""
