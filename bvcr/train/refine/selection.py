"""Model selection on labelled validation images, which are neither trained on nor scored."""

import copy

import torch
from torch import Tensor, nn

from bvcr.train.accel.devices import forward_batch_size
from bvcr.train.data.rows import Rows
from bvcr.train.features.feeds import Feed
from bvcr.train.judge.metrics import Selected
from bvcr.train.models.model import branch_logits, mean_probabilities


class BestOnValidation(nn.Module):
    """A copy of the branches as they were at their best. Of equals, the latest."""

    accuracy: Tensor
    step: Tensor

    def __init__(self, branches: nn.ModuleDict, rows: Rows, feed: Feed, device: torch.device) -> None:
        super().__init__()
        self.branches = copy.deepcopy(branches)
        self._rows, self._feed = rows, feed
        self._batches = rows.validation.split(forward_batch_size(device))
        self.register_buffer("accuracy", torch.zeros(()))
        self.register_buffer("step", torch.tensor(0))

    @property
    def selected(self) -> Selected:
        return Selected(step=int(self.step), accuracy=round(float(self.accuracy), 2))

    @torch.no_grad()
    def consider(self, branches: nn.ModuleDict, step: int) -> None:
        was_training = branches.training
        branches.eval()
        logits = [
            branch_logits(branches, self._feed(batch, "original", torch.Generator()))
            for batch in self._batches
        ]
        branches.train(was_training)
        answers = mean_probabilities(torch.cat(logits, dim=1)).argmax(dim=1).cpu()
        accuracy = 100 * (answers == self._rows.labels[self._rows.validation]).float().mean()
        if accuracy >= self.accuracy:
            self.branches.load_state_dict(branches.state_dict())
            self.accuracy.copy_(accuracy)
            self.step.fill_(step)
