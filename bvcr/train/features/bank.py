"""A run's images, and what each of its backbones makes of them."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bvcr.console import Reporter
from bvcr.train.features.frozen import CachedViews
from bvcr.train.features.image_store import ImageStore
from bvcr.train.models.backbones import Backbone

# Half the side is a quarter of the work. Patch sizes of 14 and 16 both divide these.
_STRONG_SIZE_STEP = 112


class FeatureKey(NamedTuple):
    backbone: str
    weights: Path | None
    image_size: int


@dataclass(frozen=True)
class Features:
    """An untouched backbone's, at unit length."""

    original: Tensor
    """(images, width)"""
    strong: Tensor
    """(views, images, width). There may be no views."""


class FeatureBank:
    """Backbones are added first, so that `scan` decodes each image only at the sizes that are not cached."""

    def __init__(
        self, augmentation: str, device: torch.device, reporter: Reporter, cleanup: ExitStack
    ) -> None:
        self._augmentation, self._device, self._reporter, self._cleanup = (
            augmentation,
            device,
            reporter,
            cleanup,
        )
        self.store = cleanup.enter_context(closing(ImageStore()))
        self._features: dict[FeatureKey, CachedViews] = {}
        self._live_sizes: set[int] = set()

    def add_features(self, key: FeatureKey, backbone: Backbone, strong_views: int) -> None:
        halved = backbone.takes_half_size and key.image_size % (2 * _STRONG_SIZE_STEP) == 0
        views = CachedViews(
            nn.Sequential(backbone.trunk, backbone.upper),
            key.backbone,
            key.image_size,
            self._augmentation,
            strong_views,
            key.image_size // (1 + halved),
        )
        self._features[key] = self._cleanup.enter_context(closing(views))

    def add_pixels(self, size: int) -> None:
        """For views that are drawn afresh."""
        self._live_sizes.add(size)

    def scan(self, paths: Sequence[str]) -> None:
        cached: dict[int, set[str]] = {size: set() for size in self._live_sizes}
        for key, views in self._features.items():
            complete = views.complete()
            cached[key.image_size] = cached.get(key.image_size, complete) & complete
        self.store.scan(paths, cached, self._reporter)

    def features(self, key: FeatureKey, paths: Sequence[str]) -> Features:
        loaded = self._features[key].load(self.store, self._digests(paths), self._device, self._reporter)
        views = F.normalize(loaded, dim=2)
        return Features(views[0], views[1:])

    def uncached(self, key: FeatureKey, paths: Sequence[str]) -> float:
        """The work that `features` has yet to do, in passes over one image at full size."""
        return self._features[key].passes_left(set(self._digests(paths)))

    def network(self, key: FeatureKey) -> nn.Module:
        return self._features[key].network

    def _digests(self, paths: Sequence[str]) -> list[str]:
        return [self.store.digests[path] for path in paths]
