"""The first stage: from the data arguments to a task whose features can be asked for."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from bvcr.console import Reporter
from bvcr.train.config.settings import ModelSettings, Settings
from bvcr.train.config.unused import takes_teacher
from bvcr.train.data.listing import list_files
from bvcr.train.data.request import DataRequest
from bvcr.train.data.rows import Rows
from bvcr.train.data.task import Task, in_two_classes, split
from bvcr.train.features.bank import FeatureBank, FeatureKey, Features
from bvcr.train.features.feeds import CachedFeed, Feed, LiveFeed, feature_feed
from bvcr.train.features.names import name_features
from bvcr.train.models.backbones import Backbone, load_backbone
from bvcr.train.runs import messages
from bvcr.train.teachers.logistic import Linear, fit_source_and_target

_MAX_TOKEN_BYTES = 4 * 1024**3


def model_key(settings: ModelSettings) -> FeatureKey:
    return FeatureKey(settings.backbone, settings.weights, settings.image_size)


def teacher_key(settings: Settings) -> FeatureKey:
    if settings.teacher == "self" or not takes_teacher(settings):
        return model_key(settings)
    return FeatureKey(settings.teacher, settings.teacher_weights, settings.teacher_image_size)


@dataclass(frozen=True)
class Prepared:
    """All that the later stages may know. The backbones run only when their features are first read."""

    settings: Settings
    """As they are really used."""
    task: Task
    device: torch.device
    backbone: Backbone
    """The deployed model's, as it was pretrained."""
    bank: FeatureBank
    reporter: Reporter

    @property
    def teacher_key(self) -> FeatureKey:
        return teacher_key(self.settings)

    @cached_property
    def rows(self) -> Rows:
        return Rows.of(self.task)

    @cached_property
    def digests(self) -> list[str]:
        return [self.bank.store.digests[path] for path in self.task.paths]

    @property
    def fingerprint(self) -> str:
        """Of the images and the training labels."""
        content = self.digests, list(self.task.source.values()), list(self.task.labelled.values())
        return hashlib.sha256(repr(content).encode()).hexdigest()

    @cached_property
    def features(self) -> Features:
        """The deployed backbone's."""
        return self.bank.features(model_key(self.settings), self.task.paths)

    @cached_property
    def teacher_features(self) -> Features:
        if self.teacher_key == model_key(self.settings):
            return self.features
        return self.bank.features(self.teacher_key, self.task.paths)

    @cached_property
    def name_features(self) -> Tensor | None:
        return name_features(self.teacher_key, self.task.classes, self.reporter)

    @cached_property
    def baseline(self) -> Linear:
        """S+T on the deployed backbone, frozen."""
        return fit_source_and_target(self.features.original, self.rows)

    @cached_property
    def feed(self) -> Feed:
        settings = self.settings
        if not settings.cached_views:
            trunk, size = self.backbone.trunk.to(self.device), settings.image_size
            return LiveFeed(trunk, self.bank.store, self.digests, size, settings.augmentation, self.device)
        if settings.tuned_blocks:
            tokens = self.bank.tokens(model_key(settings), self.task.paths).to(self.device)
            return CachedFeed(tokens[0], tokens[1:])
        return feature_feed(self.features.original, self.features.strong, self.rows, self.device)

    def last_pixels(self, count: int) -> Tensor:
        return self.bank.store.pixels(self.digests[-count:], self.settings.image_size)


@contextmanager
def prepare(
    request: DataRequest,
    settings: Settings,
    device: torch.device,
    reporter: Reporter,
    *,
    labels: Mapping[str, str] | None = None,
    also_read: Sequence[str] = (),
) -> Iterator[tuple[Prepared, dict[str, int]]]:
    """Yields the task and, apart from it, the pool's held-out labels.

    `labels` stand in for the request's. A benchmark may put the images in `also_read` into the task later.
    """
    listing = list_files(request, settings, reporter, labels)
    paths, key = [*listing.paths, *also_read], model_key(settings)
    backbone = _load(key, settings.tuned_blocks, reporter)
    if _token_bytes(backbone, settings) * len(paths) > _MAX_TOKEN_BYTES:
        reporter.say("Too many images to cache their tokens, so views are drawn afresh at each step.")
        settings = dataclasses.replace(settings, cached_views=0)

    with ExitStack() as cleanup:
        bank = FeatureBank(settings.augmentation, device, reporter, cleanup)
        bank.add_features(
            key, backbone, max(settings.warm_start, 0 if settings.tuned_blocks else settings.cached_views)
        )
        if not settings.cached_views:
            bank.add_pixels(key.image_size)
        elif settings.tuned_blocks:
            bank.add_tokens(key, backbone, settings.cached_views)
        if (teaching := teacher_key(settings)) != key:
            bank.add_features(teaching, _load(teaching, 0, reporter, "teacher-"), strong_views=0)
        bank.scan(paths)

        digests, failures = bank.store.digests, bank.store.failures
        if failures:
            reporter.say(messages.skipped(failures))
        if twice := in_two_classes(listing, digests):
            reporter.say(messages.in_two_classes(twice))
        task, held_out = split(listing, digests, settings.seed)
        yield Prepared(settings, task, device, backbone, bank, reporter), held_out


def _load(key: FeatureKey, tuned_blocks: int | str, reporter: Reporter, role: str = "") -> Backbone:
    reporter.say(f"Loading {key.backbone}, from {key.weights or 'the model hub or its local cache'}.")
    return load_backbone(
        key.backbone,
        key.image_size,
        tuned_blocks,
        pretrained=True,
        weights=key.weights,
        flag=f"--{role}weights",
    )


@torch.no_grad()
def _token_bytes(backbone: Backbone, settings: Settings) -> int:
    """For one image."""
    if not (settings.tuned_blocks and settings.cached_views):
        return 0
    tokens = backbone.trunk(torch.zeros(1, settings.image_size, settings.image_size, 3))
    return (1 + settings.cached_views) * tokens.nbytes
