"""Running a frozen network over the images, through the cache."""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bvcr.console import Reporter
from bvcr.parallel import map_ahead
from bvcr.train.accel import ranks
from bvcr.train.accel.devices import forward_batch_size, one_batch_per_core, training_dtype, upload
from bvcr.train.accel.onednn import FastLinears
from bvcr.train.features.augment import POLICIES, Draws, draw, strong_view
from bvcr.train.features.cache import TrunkCache
from bvcr.train.features.image_store import ImageStore

ORIGINAL = "original"
# The pass of a larger network is most of a run, and worth bf16's rounding where that is faster.
_LARGE_WEIGHTS = 50_000_000
_CPU = torch.device("cpu")


def _fast_linears(network: nn.Module) -> FastLinears:
    is_large = sum(weight.numel() for weight in network.parameters()) > _LARGE_WEIGHTS
    return FastLinears(network, training_dtype(_CPU) if is_large else torch.float32)


def embedder(network: nn.Module) -> Callable[[Tensor], Tensor]:
    """For pixels that are not to be cached. They must lie on the network's device."""
    linears = _fast_linears(network)

    @torch.no_grad()
    def run(batch: Tensor) -> Tensor:
        with linears:
            return network(batch)

    def embed(pixels: Tensor) -> Tensor:
        with one_batch_per_core(pixels.device) as threads:
            fair_share = max(1, math.ceil(len(pixels) / threads))
            batches = pixels.split(min(fair_share, forward_batch_size(pixels.device, pixels.shape[1])))
            return torch.cat(list(map_ahead(run, batches, 2 * threads, threads)))

    return embed


class CachedViews:
    """The outputs of one frozen network for the original and `strong_count` strong views of each image."""

    def __init__(
        self, network: nn.Module, name: str, size: int, augmentation: str, strong_count: int, strong_size: int
    ) -> None:
        self.network, self._size, self._strong_size = network, size, strong_size
        self._policy = POLICIES[augmentation]
        self._cache = TrunkCache(network, (name, size))
        kind = "strong" if augmentation == "bvcr" else augmentation
        self._views = [ORIGINAL, *(f"{kind}-{strong_size}-{number}" for number in range(strong_count))]

    def complete(self) -> set[str]:
        """The images that need no decoding."""
        return set.intersection(*map(self._cache.images, self._views))

    def passes_left(self, digests: set[str]) -> float:
        original, *strong = (len(digests - self._cache.images(view)) for view in self._views)
        return original + sum(strong) * (self._strong_size / self._size) ** 2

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
        size = forward_batch_size(device, self._size)
        jobs = []
        for number, digests in enumerate(map(sorted, missing)):
            jobs += [(digests[start : start + size], number) for start in range(0, len(digests), size)]
        jobs.sort()  # Takes the views in turn, which keeps the estimate of the time left steady.
        if not jobs:
            return
        linears = _fast_linears(self.network.to(device))
        loaded = (
            (upload(store.pixels(batch, self._size), device), batch, number, linears)
            for batch, number in jobs
        )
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
            return self.network(pixels).cpu()
