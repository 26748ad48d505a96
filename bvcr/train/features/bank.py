"""A run's images, and what each of its backbones makes of them."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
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
        self._remembered: dict[FeatureKey, dict[str, Tensor]] = defaultdict(dict)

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

    def remember(self, key: FeatureKey, digests: Mapping[str, str], features: Tensor) -> None:
        """For images that have no pixels. Each one's features serve for all its views."""
        self.store.digests |= digests
        self._remembered[key] = dict(zip(digests, features.float(), strict=True))

    def scan(self, paths: Sequence[str]) -> None:
        cached: dict[int, set[str]] = {size: set() for size in self._live_sizes}
        for key, views in self._features.items():
            complete = views.complete()
            cached[key.image_size] = cached.get(key.image_size, complete) & complete
        self.store.scan(paths, cached, self._reporter)

    def features(self, key: FeatureKey, paths: Sequence[str]) -> Features:
        loaded = self._features[key].load(self.store, self._digests(key, paths), self._device, self._reporter)
        if remembered := self._remembered[key]:
            read, shape = iter(loaded.unbind(dim=1)), loaded[:, 0].shape
            loaded = torch.stack(
                [remembered[x].expand(shape) if x in remembered else next(read) for x in paths], 1
            )
        views = F.normalize(loaded, dim=2)
        return Features(views[0], views[1:])

    def features_of(self, key: FeatureKey, pixels: Tensor) -> Tensor:
        """For images that are no files."""
        digests = [hashlib.sha256(image.tobytes()).hexdigest() for image in pixels.numpy()]
        for digest, image in zip(digests, pixels.numpy(), strict=True):
            self.store.keep(digest, image)
        return F.normalize(
            self._features[key].load(self.store, digests, self._device, self._reporter)[0], dim=1
        )

    def uncached(self, key: FeatureKey, paths: Sequence[str]) -> float:
        """The work that `features` has yet to do, in passes over one image at full size."""
        return self._features[key].passes_left(set(self._digests(key, paths)))

    def network(self, key: FeatureKey) -> nn.Module:
        return self._features[key].network

    def _digests(self, key: FeatureKey, paths: Sequence[str]) -> list[str]:
        return [self.store.digests[path] for path in paths if path not in self._remembered[key]]
