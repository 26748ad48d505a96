"""Feeds turn row numbers into a view of those images, or into the trunk's outputs for it."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

from bvcr.train.accel.devices import upload
from bvcr.train.data.rows import Rows
from bvcr.train.features.augment import Policy, View, make_view
from bvcr.train.features.image_store import ImageStore

_SHARE_OF_GPU_FOR_PIXELS = 0.4


class Feed(Protocol):
    def __call__(self, rows: Tensor, view: View, generator: torch.Generator) -> Tensor:
        """(rows, ...) on the device: pixels, or a trunk's outputs."""
        ...


class PixelFeed:
    """Augments afresh each time, on the device."""

    def __init__(
        self,
        store: ImageStore,
        digests: Sequence[str | None],
        size: int,
        policy: Policy,
        device: torch.device,
    ) -> None:
        """A row whose digest is None has no pixels, and must not be asked for."""
        self._policy, self._size, self._store, self._device = policy, size, store, device
        self._digests = {row: digest for row, digest in enumerate(digests) if digest}
        self._resident: Tensor | None = None
        shape = (len(digests), size, size, 3)
        if (
            device.type == "cuda"
            and torch.Size(shape).numel() < _SHARE_OF_GPU_FOR_PIXELS * torch.cuda.mem_get_info()[0]
        ):
            self._resident = torch.empty(shape, dtype=torch.uint8, device=device)
            for rows in torch.tensor(list(self._digests)).split(1024):
                self._resident[rows.to(device)] = self._read(rows).to(device)

    def _read(self, rows: Tensor) -> Tensor:
        return self._store.pixels([self._digests[row] for row in rows.tolist()], self._size)

    @torch.no_grad()
    def __call__(self, rows: Tensor, view: View, generator: torch.Generator) -> Tensor:
        if self._resident is None:
            pixels = upload(self._read(rows), self._device)
        else:
            pixels = self._resident[upload(rows, self._device)]
        with torch.autocast(self._device.type, enabled=False):
            return make_view(pixels, view, generator, self._policy)


def through(trunk: nn.Module, feed: Feed) -> Feed:
    return torch.no_grad()(lambda rows, view, generator: trunk(feed(rows, view, generator)))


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


def feature_feed(original: Tensor, strong: Tensor, rows: Rows, device: torch.device) -> CachedFeed:
    # Strong views all lean one way, which a linear head would spend itself on. Only their spread is wanted.
    strong = strong.clone()
    for domain in (rows.source, torch.cat([rows.labelled, rows.pool])):
        strong[:, domain] += original[domain].mean(dim=0) - strong[:, domain].mean(dim=(0, 1))
    return CachedFeed(original.to(device), strong.to(device))
