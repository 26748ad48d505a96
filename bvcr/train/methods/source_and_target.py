"""S+T, the baseline: one model, trained on the labelled images of both domains."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from bvcr.train.batches import Step
from bvcr.train.methods.base import Method


class SourceAndTarget(Method):
    branch_names = ("joint",)
    uses_pool = False

    def losses(self, step: Step) -> Iterator[Tensor]:
        inputs, labels = (torch.cat(pair) for pair in zip(step.source(), step.labelled(), strict=True))
        yield F.cross_entropy(self.branches["joint"](inputs), labels)
