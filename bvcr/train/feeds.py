"""Feeds turn row numbers into the trunk's outputs for a view of those images."""

from collections.abc import Sequence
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
            self._fill(store, digests[place::sharers], device, reporter)
        ranks.wait_for_all()
        self._fill(store, digests, device, reporter)
        loaded = torch.empty(len(self._views), len(digests), *self._cache.read(ORIGINAL, digests[0]).shape)
        for number, view in enumerate(self._views):
            for row, digest in enumerate(digests):
                loaded[number, row] = self._cache.read(view, digest)
        return loaded

    def close(self) -> None:
        self._cache.close()

    def _fill(
        self, store: ImageStore, digests: Sequence[str], device: torch.device, reporter: Reporter
    ) -> None:
        size = forward_batch_size(device)
        jobs = []
        for number, view in enumerate(self._views):
            missing = sorted(set(digests) - self._cache.images(view))
            jobs += [(missing[start : start + size], number) for start in range(0, len(missing), size)]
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
                self._cache.write(self._views[number], dict(zip(batch, outputs, strict=True)))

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
