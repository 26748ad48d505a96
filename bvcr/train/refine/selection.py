"""Model selection on labelled validation images, which are neither trained on nor scored."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bvcr.train.accel.devices import forward_batch_size
from bvcr.train.data.rows import Rows
from bvcr.train.features.feeds import Feed, through
from bvcr.train.judge.metrics import Selected
from bvcr.train.models.model import branch_logits, mean_probabilities
from bvcr.train.models.modes import evaluating


class Result(NamedTuple):
    """All that a run trains and keeps."""

    branches: nn.ModuleDict
    trunk: nn.Module | None


class BestOnValidation(nn.Module):
    """A copy of the result as it was at its best. Of equals, the latest."""

    accuracy: Tensor
    step: Tensor

    def __init__(self, result: Result, rows: Rows, feed: Feed, device: torch.device) -> None:
        super().__init__()
        self.branches, self.trunk = copy.deepcopy(result)
        self._rows, self._feed = rows, feed
        self._batches = rows.validation.split(forward_batch_size(device))
        self.register_buffer("accuracy", torch.zeros(()))
        self.register_buffer("step", torch.tensor(0))

    @property
    def selected(self) -> Selected:
        return Selected(step=int(self.step), accuracy=round(float(self.accuracy), 2))

    @torch.no_grad()
    def consider(self, result: Result, step: int) -> None:
        branches, feed = result.branches, through(result.trunk, self._feed) if result.trunk else self._feed
        with evaluating(branches):
            logits = [branch_logits(branches, feed(x, "original", torch.Generator())) for x in self._batches]
        answers = mean_probabilities(torch.cat(logits, dim=1)).argmax(dim=1).cpu()
        accuracy = 100 * (answers == self._rows.labels[self._rows.validation]).float().mean()
        if accuracy >= self.accuracy:
            _copy(result, Result(self.branches, self.trunk))
            self.accuracy.copy_(accuracy)
            self.step.fill_(step)

    def restore(self, result: Result) -> None:
        _copy(Result(self.branches, self.trunk), result)


def _copy(original: Result, duplicate: Result) -> None:
    for given, taken in zip(original, duplicate, strict=True):
        if given and taken:
            taken.load_state_dict(given.state_dict())
