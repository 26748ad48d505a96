"""Which images each step sees. A function of the seed and the step, so a run can resume anywhere."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from bvcr.train.augment import View
from bvcr.train.data.task import Task
from bvcr.train.feeds import Feed
from bvcr.train.settings import Settings

_FEWEST_EPOCHS = 20


@dataclass(frozen=True)
class Rows:
    """A task as row numbers into its `paths`: the source, the labelled target, then the pool."""

    source: Tensor
    labelled: Tensor
    pool: Tensor
    labels: Tensor
    """For each row; -1 in the pool."""
    classes: int

    @classmethod
    def of(cls, task: Task) -> Self:
        labels = torch.tensor([*task.source.values(), *task.labelled.values(), *[-1] * len(task.pool)])
        counts = [len(task.source), len(task.labelled), len(task.pool)]
        source, labelled, pool = torch.arange(len(labels)).split(counts)
        return cls(source, labelled, pool, labels, len(task.classes))


def derive_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


def schedule(settings: Settings, rows: Rows) -> tuple[int, int]:
    """The steps in the run, and in an epoch."""
    one_pass = max(1, len(rows.source) // settings.batch_size)
    if settings.steps is None:
        return settings.epochs * one_pass, one_pass
    # Epochs shrink in a short run, so that teacher and student still swap many times.
    return settings.steps, max(1, min(one_pass, settings.steps // _FEWEST_EPOCHS))


@functools.lru_cache(maxsize=16)
def _shuffled(count: int, seed: int, stream: int, lap: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng((seed, stream, lap)).permutation(count))


def take(rows: Tensor, start: int, count: int, seed: int, stream: int) -> Tensor:
    """A slice of the endless sequence of shuffled passes over `rows`."""
    first_lap, offset = divmod(start, len(rows))
    laps = range(first_lap, (start + count - 1) // len(rows) + 1)
    order = torch.cat([_shuffled(len(rows), seed, stream, lap) for lap in laps])
    return rows[order[offset : offset + count]]


class Step:
    """One training step: its place in the run, and its batches."""

    def __init__(self, number: int, settings: Settings, rows: Rows, feed: Feed) -> None:
        total, per_epoch = schedule(settings, rows)
        self.progress = number / max(1, total - 1)
        """From 0 at the first step to 1 at the last."""
        self.epoch = number // per_epoch + 1
        self._number, self._settings, self._rows, self._feed = number, settings, rows, feed
        self._generator = torch.Generator().manual_seed(derive_seed(settings.seed, number))

    def source(self) -> tuple[Tensor, Tensor]:
        """The original, weak and strong views in one batch, and their labels."""
        return self._three_views(self._rows.source, stream=0)

    def labelled(self) -> tuple[Tensor, Tensor]:
        """Like `source`, for the labelled target. With --shots 0, other source images stand in."""
        return self._three_views(
            self._rows.labelled if len(self._rows.labelled) else self._rows.source, stream=1
        )

    def pool(self, stage: int) -> tuple[Tensor, Tensor, Tensor]:
        """Row numbers, weak views and strong views. Each stage gets a batch of its own."""
        rows = self._take(self._rows.pool, self._settings.pool_batch_size, stream=1 + stage)
        weak, strong = (self._feed(rows, view, self._generator) for view in ("weak", "strong"))
        return rows.to(weak.device, non_blocking=True), weak, strong

    def _take(self, rows: Tensor, count: int, stream: int) -> Tensor:
        return take(rows, self._number * count, count, self._settings.seed, stream)

    def _three_views(self, candidates: Tensor, stream: int) -> tuple[Tensor, Tensor]:
        rows = self._take(candidates, self._settings.batch_size, stream)
        views: tuple[View, ...] = ("original", "weak", "strong")
        inputs = torch.cat([self._feed(rows, view, self._generator) for view in views])
        return inputs, self._rows.labels[rows].repeat(len(views)).to(inputs.device, non_blocking=True)
