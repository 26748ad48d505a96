"""Feeds turn row numbers into the trunk's outputs for a view of those images."""

import itertools
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bvcr.console import Reporter
from bvcr.parallel import map_ahead
from bvcr.train import ranks
from bvcr.train.augment import POLICIES, Draws, View, draw, make_view, strong_view
from bvcr.train.cache import TrunkCache
from bvcr.train.devices import one_batch_per_core, upload
from bvcr.train.image_store import ImageStore
from bvcr.train.onednn import FastLinears
from bvcr.train.settings import Settings

ORIGINAL = "original"
_SHARE_OF_GPU_FOR_PIXELS = 0.4


class Feed(Protocol):
    def __call__(self, rows: Tensor, view: View, generator: torch.Generator) -> Tensor: ...


def forward_batch_size(device: torch.device) -> int:
    # On a CPU, small batches stay in the processor's cache.
    return 128 if device.type == "cuda" else 4


class LiveFeed:
    """Augments afresh each time, on the device."""

    def __init__(
        self,
        trunk: nn.Module,
        store: ImageStore,
        digests: Sequence[str],
        augmentation: str,
        device: torch.device,
    ) -> None:
        self._policy = POLICIES[augmentation]
        self._trunk, self._store, self._digests, self._device = trunk, store, digests, device
        self._resident: Tensor | None = None
        shape = (len(digests), store.size, store.size, 3)
        if (
            device.type == "cuda"
            and torch.Size(shape).numel() < _SHARE_OF_GPU_FOR_PIXELS * torch.cuda.mem_get_info()[0]
        ):
            self._resident = torch.empty(shape, dtype=torch.uint8, device=device)
            for start in range(0, len(digests), 1024):
                self._resident[start : start + 1024] = store.pixels(digests[start : start + 1024])

    @torch.no_grad()
    def __call__(self, rows: Tensor, view: View, generator: torch.Generator) -> Tensor:
        if self._resident is None:
            pixels = upload(self._store.pixels([self._digests[row] for row in rows.tolist()]), self._device)
        else:
            pixels = self._resident[upload(rows, self._device)]
        with torch.autocast(self._device.type, enabled=False):
            images = make_view(pixels, view, generator, self._policy)
        return self._trunk(images)


class CachedFeed:
    """Serves outputs that were computed once. The original stands in for the weak view."""

    def __init__(self, original: Tensor, strong: Tensor) -> None:
        self.original = original
        self.strong = strong
        """(views, images, ...)"""

    def __call__(self, rows: Tensor, view: View, generator: torch.Generator) -> Tensor:
        on_device = upload(rows, self.original.device)
        if view != "strong":
            return self.original[on_device]
        drawn = torch.randint(len(self.strong), rows.shape, generator=generator)
        return self.strong[upload(drawn, self.strong.device), on_device]


class CachedViews:
    """The outputs of one frozen network for the original and `strong_count` strong views of each image."""

    def __init__(self, network: nn.Module, settings: Settings, strong_count: int, strong_size: int) -> None:
        self._network, self._strong_size = network, strong_size
        self._policy = POLICIES[settings.augmentation]
        self._cache = TrunkCache(network, (settings.backbone, settings.image_size))
        kind = "strong" if settings.augmentation == "bvcr" else settings.augmentation
        self._views = [ORIGINAL, *(f"{kind}-{strong_size}-{number}" for number in range(strong_count))]

    def complete(self) -> set[str]:
        """The images that need no decoding."""
        return set.intersection(*map(self._cache.images, self._views))

    def load(
        self, store: ImageStore, digests: Sequence[str], device: torch.device, reporter: Reporter
    ) -> Tensor:
        """(views, images, ...) on the host, the original first. Computes what the cache lacks."""
        place, sharers = ranks.on_this_machine()
        if sharers > 1:
            share = set(digests[place::sharers])
            deque(
                self._fill(store, [share - self._cache.images(x) for x in self._views], device, reporter), 0
            )
        ranks.wait_for_all()
        rows_of = defaultdict(list)
        for row, digest in enumerate(digests):
            rows_of[digest].append(row)
        missing: list[set[str]] = [set() for _ in self._views]

        def outputs() -> Iterator[tuple[int, str, Tensor]]:
            for (number, view), digest in itertools.product(enumerate(self._views), rows_of):
                if (output := self._cache.read(view, digest)) is None:
                    missing[number].add(digest)
                else:
                    yield number, digest, output
            yield from self._fill(store, missing, device, reporter)

        loaded = torch.empty(0)
        for number, digest, output in outputs():
            if not len(loaded):
                loaded = torch.empty(len(self._views), len(digests), *output.shape)
            for row in rows_of[digest]:
                loaded[number, row] = output
        return loaded

    def close(self) -> None:
        self._cache.close()

    def _fill(
        self, store: ImageStore, missing: Sequence[set[str]], device: torch.device, reporter: Reporter
    ) -> Iterator[tuple[int, str, Tensor]]:
        """Computes and caches each view's `missing` digests, and yields (view number, digest, output)."""
        size = forward_batch_size(device)
        jobs = []
        for number, digests in enumerate(map(sorted, missing)):
            jobs += [(digests[start : start + size], number) for start in range(0, len(digests), size)]
        jobs.sort()  # Takes the views in turn, which keeps the estimate of the time left steady.
        if not jobs:
            return
        linears = FastLinears(self._network.to(device))
        loaded = ((upload(store.pixels(batch), device), batch, number, linears) for batch, number in jobs)
        with (
            one_batch_per_core(device) as threads,
            closing(map_ahead(lambda job: self._compute(*job), loaded, 2 * threads, threads)) as results,
        ):
            tracked = reporter.track(results, "Running the backbone", len(jobs))
            for (batch, number), outputs in zip(jobs, tracked, strict=True):
                self._cache.write(self._views[number], by_digest := dict(zip(batch, outputs, strict=True)))
                yield from ((number, *item) for item in by_digest.items())

    @torch.no_grad()
    def _compute(
        self, pixels: Tensor, digests: Sequence[str], view_number: int, linears: FastLinears
    ) -> Tensor:
        if view_number:
            # Seeded by content, so an image's view is the same in every run and batch.
            generators = (
                torch.Generator().manual_seed(int(digest[:8], 16) + view_number) for digest in digests
            )
            each = [draw(1, generator, self._policy) for generator in generators]
            draws = Draws(*(torch.cat(parts, dim=1) for parts in zip(*each, strict=True)))
            strong = strong_view(pixels, draws, self._policy)
            reduced = F.interpolate(
                strong.permute(0, 3, 1, 2), self._strong_size, mode="bilinear", antialias=True
            )
            pixels = reduced.permute(0, 2, 3, 1)
        with linears:
            return self._network(pixels).cpu()
