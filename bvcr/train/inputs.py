"""From a listing of files to what training reads: the task, frozen features and a feed."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bvcr.console import Reporter
from bvcr.train.backbones import Backbone
from bvcr.train.batches import Rows
from bvcr.train.data.task import Task
from bvcr.train.feeds import CachedFeed, CachedViews, Feed, LiveFeed
from bvcr.train.image_store import ImageStore
from bvcr.train.settings import Settings

# Half the side is a quarter of the work. Patch sizes of 14 and 16 both divide these.
_STRONG_SIZE_STEP = 112
_MAX_TOKEN_BYTES = 4 * 1024**3


@dataclass(frozen=True)
class Inputs:
    rows: Rows
    feed: Feed
    features: Tensor
    """The untouched backbone's, for each row, at unit length."""
    strong_features: Tensor | None
    """The same for one strong view, if the warm start needs them."""


class ImageReader:
    """Owns a run's decoded images and its caches."""

    def __init__(self, backbone: Backbone, settings: Settings, cleanup: ExitStack) -> None:
        self._backbone, self._settings, self._cleanup = backbone, settings, cleanup
        self.store = cleanup.enter_context(closing(ImageStore(settings.image_size)))

    def scan(self, paths: list[str], reporter: Reporter) -> None:
        if self._settings.tuned_blocks and self._token_bytes(len(paths)) > _MAX_TOKEN_BYTES:
            reporter.say("Too many images to cache their tokens, so views are drawn afresh at each step.")
            self._settings = replace(self._settings, cached_views=0)
        cached = self._frozen.complete() if self._settings.cached_views else set()
        if cached and self._settings.tuned_blocks:
            cached &= self._trunk.complete()
        self.store.scan(paths, cached, reporter)

    def inputs(self, task: Task, device: torch.device, reporter: Reporter) -> Inputs:
        rows = Rows.of(task)
        digests = [self.store.digests[path] for path in task.paths]
        views = F.normalize(self._frozen.load(self.store, digests, device, reporter), dim=2)
        feed: Feed
        if not self._settings.cached_views:
            feed = LiveFeed(
                self._backbone.trunk.to(device), self.store, digests, self._settings.augmentation, device
            )
        elif self._settings.tuned_blocks:
            tokens = self._trunk.load(self.store, digests, device, reporter).to(device)
            feed = CachedFeed(tokens[0], tokens[1:])
        else:
            feed = _feature_feed(views, rows, device)
        return Inputs(rows, feed, views[0], views[1] if len(views) > 1 else None)

    @torch.no_grad()
    def _token_bytes(self, images: int) -> int:
        if not self._settings.cached_views:
            return 0
        size, device = self._settings.image_size, next(self._backbone.trunk.buffers()).device
        tokens = self._backbone.trunk(torch.zeros(1, size, size, 3, device=device))
        return images * (1 + self._settings.cached_views) * tokens.nbytes

    @cached_property
    def _frozen(self) -> CachedViews:
        settings = self._settings
        strong_count = max(settings.warm_start, 0 if settings.tuned_blocks else settings.cached_views)
        strong_size = settings.image_size
        if self._backbone.takes_half_size and settings.image_size % (2 * _STRONG_SIZE_STEP) == 0:
            strong_size //= 2
        return self._open(
            nn.Sequential(self._backbone.trunk, self._backbone.upper), strong_count, strong_size
        )

    @cached_property
    def _trunk(self) -> CachedViews:
        return self._open(self._backbone.trunk, self._settings.cached_views, self._settings.image_size)

    def _open(self, network: nn.Module, strong_count: int, strong_size: int) -> CachedViews:
        views = CachedViews(network, self._settings, strong_count, strong_size)
        return self._cleanup.enter_context(closing(views))


@contextmanager
def read_images(
    paths: list[str], backbone: Backbone, settings: Settings, reporter: Reporter
) -> Iterator[ImageReader]:
    with ExitStack() as cleanup:
        reader = ImageReader(backbone, settings, cleanup)
        reader.scan(paths, reporter)
        yield reader


def _feature_feed(views: Tensor, rows: Rows, device: torch.device) -> CachedFeed:
    original, strong = views[0], views[1:].clone()
    # Strong views all lean one way, which a linear head would spend itself on. Only their spread is wanted.
    for domain in (rows.source, torch.cat([rows.labelled, rows.pool])):
        strong[:, domain] += original[domain].mean(dim=0) - strong[:, domain].mean(dim=(0, 1))
    return CachedFeed(original.to(device), strong.to(device))
