"""Which images each step sees. A function of the seed and the step, so a run can resume anywhere."""

import functools
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bvcr.errors import UsageError
from bvcr.train.accel import ranks
from bvcr.train.accel.devices import upload
from bvcr.train.config.settings import BudgetSettings, Settings
from bvcr.train.data.rows import Rows
from bvcr.train.features.augment import View
from bvcr.train.features.feeds import Feed

_FEWEST_EPOCHS = 20
_FEWEST_STEPS = 30


class Needs(NamedTuple):
    """What a method reads in a step."""

    labelled_views: tuple[View, ...]
    pool_views: tuple[View, ...] = ()
    pool_batches: int = 0


class Batch(NamedTuple):
    views: tuple[Tensor, ...]
    """The trunk's outputs for each view that the method needs. `WithTrunk` takes pixels."""
    rows: Tensor
    labels: Tensor


class Step(NamedTuple):
    source: Batch
    labelled: Batch
    """The labelled target. With --shots 0, other source images stand in."""
    pools: tuple[Batch, ...]
    progress: Tensor
    """From 0 at the first step to 1 at the last."""
    odd_epoch: bool

    def tensors(self) -> list[Tensor]:
        batches = (self.source, self.labelled, *self.pools)
        return [self.progress, *(x for batch in batches for x in (*batch.views, batch.rows, batch.labels))]


def all_views(*batches: Batch) -> tuple[Tensor, Tensor]:
    """Every view of labelled batches as one batch, and its labels."""
    inputs = torch.cat([view for batch in batches for view in batch.views])
    return inputs, torch.cat([batch.labels for batch in batches for _ in batch.views])


def derive_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


class Schedule(NamedTuple):
    """Counts of steps."""

    total: int
    per_epoch: int


def schedule(settings: BudgetSettings, rows: Rows) -> Schedule:
    one_pass = max(1, len(rows.source if len(rows.source) else rows.labelled) // settings.batch_size)
    steps = settings.steps
    if steps is None and settings.most_steps:
        wanted = settings.pool_passes * len(rows.pool) // settings.pool_batch_size
        steps = min(settings.most_steps, max(_FEWEST_STEPS, wanted))
    if steps is None:
        return Schedule(settings.epochs * one_pass, one_pass)
    # Epochs shrink in a short run, so that teacher and student still swap many times.
    return Schedule(steps, max(1, min(one_pass, steps // _FEWEST_EPOCHS)))


@functools.lru_cache(maxsize=16)
def _shuffled(count: int, seed: int, stream: int, lap: int) -> np.ndarray:
    return np.random.default_rng((seed, stream, lap)).permutation(count)


def take(rows: Tensor, start: int, count: int, seed: int, stream: int) -> Tensor:
    """A slice of the endless sequence of shuffled passes over `rows`."""
    first_lap, offset = divmod(start, len(rows))
    laps = range(first_lap, (start + count - 1) // len(rows) + 1)
    order = np.concatenate([_shuffled(len(rows), seed, stream, lap) for lap in laps])
    return rows[torch.from_numpy(order[offset : offset + count])]


class Sampler:
    """Makes each step's batches. Under torchrun, each process gets its share of every batch."""

    def __init__(
        self, needs: Needs, settings: Settings, steps: Schedule, rows: Rows, feed: Feed, device: torch.device
    ) -> None:
        if min(settings.batch_size, settings.pool_batch_size) < 2 * ranks.count():
            raise UsageError(
                f"{ranks.count()} processes need a batch_size and a pool_batch_size of {2 * ranks.count()}."
            )
        self._settings, self._labels, self._feed, self._device = settings, rows.labels, feed, device
        self._total, self._per_epoch = steps
        self._streams = [
            (rows.source, settings.batch_size, needs.labelled_views),
            (rows.labelled if len(rows.labelled) else rows.source, settings.batch_size, needs.labelled_views),
            *[(rows.pool, settings.pool_batch_size, needs.pool_views)] * needs.pool_batches,
        ]

    def __call__(self, number: int) -> Step:
        seed = self._settings.seed
        drawn = []
        wanted: dict[View, list[Tensor]] = defaultdict(list)
        for stream, (candidates, count, views) in enumerate(self._streams):
            drawn.append(take(candidates, number * count, count, seed, stream)[ranks.rank() :: ranks.count()])
            for view in views:
                wanted[view].append(drawn[-1])
        # One call for each kind of view, since a call costs the host as much for 16 images as for 64.
        generator = torch.Generator().manual_seed(derive_seed(seed, number, 0, ranks.rank()))
        made = {
            view: iter(self._feed(torch.cat(parts), view, generator).split([len(part) for part in parts]))
            for view, parts in wanted.items()
        }
        source, labelled, *pools = (
            Batch(
                tuple(next(made[view]) for view in views),
                *upload(torch.stack([rows, self._labels[rows]]), self._device),
            )
            for rows, (_, _, views) in zip(drawn, self._streams, strict=True)
        )
        progress = torch.full((), number / max(1, self._total - 1), device=self._device)
        return Step(source, labelled, tuple(pools), progress, odd_epoch=number // self._per_epoch % 2 == 0)
