"""What the first stage gives: a task whose features can be asked for."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor, nn

from bvcr.console import Reporter
from bvcr.train.config.settings import TEACHER_SIZE, Settings
from bvcr.train.config.unused import takes_teacher
from bvcr.train.data.memory import Memory
from bvcr.train.data.rows import Rows
from bvcr.train.data.task import Task
from bvcr.train.features.augment import POLICIES
from bvcr.train.features.bank import FeatureBank, FeatureKey, Features
from bvcr.train.features.feeds import Feed, PixelFeed, feature_feed, through
from bvcr.train.features.frozen import embedder
from bvcr.train.features.names import name_features
from bvcr.train.features.safe_views import most_confusable, unsafe_augmentations
from bvcr.train.models.backbones import Backbone
from bvcr.train.teachers.logistic import Linear, fit_source_and_target

_KEPT_BACK_SHARE, _MOST_KEPT_BACK = 0.1, 250


def _pretrained_key(settings: Settings) -> FeatureKey:
    return FeatureKey(settings.backbone, settings.weights, settings.image_size)


def model_key(settings: Settings) -> FeatureKey:
    key = _pretrained_key(settings)
    return key._replace(weights=settings.from_run) if settings.from_run and not settings.frozen else key


def teacher_key(settings: Settings) -> FeatureKey:
    if not takes_teacher(settings):
        return model_key(settings)
    if settings.teacher == "self":
        return _pretrained_key(settings)._replace(
            image_size=settings.teacher_image_size or settings.image_size
        )
    return FeatureKey(settings.teacher, settings.teacher_weights, settings.teacher_image_size or TEACHER_SIZE)


def within_limit(task: Task, settings: Settings) -> Task:
    """The pool is in the order of its digests, so its start is a fair sample."""
    return task if settings.pool_limit == "all" else replace(task, pool=task.pool[: settings.pool_limit])


@dataclass(frozen=True)
class Prepared:
    """All that the later stages may know. The backbones run only when their features are first read."""

    settings: Settings
    task: Task
    device: torch.device
    backbone: Backbone
    """The deployed model's, as it was pretrained or as an earlier run left it."""
    bank: FeatureBank
    reporter: Reporter
    memory: Memory | None = None

    @property
    def teacher_key(self) -> FeatureKey:
        return teacher_key(self.settings)

    @cached_property
    def rows(self) -> Rows:
        return Rows.of(self.task)

    @cached_property
    def taught_task(self) -> Task:
        """With as much of the pool as the budget allows. Its rows are the first of the whole task's."""
        return within_limit(self.task, self.settings)

    @cached_property
    def taught_rows(self) -> Rows:
        return Rows.of(self.taught_task)

    @cached_property
    def kept_back(self) -> Tensor:
        """The first rows of the pool, on which a model that could learn it by heart is judged instead."""
        settings, pool = self.settings, self.taught_rows.pool
        is_student = settings.warm_start and not (settings.frozen and self.teacher_key == model_key(settings))
        return pool[: is_student * min(_MOST_KEPT_BACK, int(_KEPT_BACK_SHARE * len(pool)))]

    @cached_property
    def training_rows(self) -> Rows:
        return replace(self.taught_rows, pool=self.taught_rows.pool[len(self.kept_back) :])

    @cached_property
    def remembered(self) -> dict[str, str]:
        """The images of which an earlier run kept only features."""
        return self.memory.digests if self.memory else {}

    @cached_property
    def has_pixels(self) -> Tensor:
        """(images,)"""
        return torch.tensor([path not in self.remembered for path in self.task.paths])

    def pictured(self, rows: Rows) -> Rows:
        """Less the remembered images."""
        source, labelled = (part[self.has_pixels[part]] for part in (rows.source, rows.labelled))
        return replace(rows, source=source, labelled=labelled)

    @cached_property
    def digests(self) -> list[str]:
        return [self.bank.store.digests[path] for path in self.task.paths]

    @property
    def fingerprint(self) -> str:
        """Of the images and the training labels."""
        content = self.digests, list(self.task.source.values()), list(self.task.labelled.values())
        of_no_class = str(len(self.task.no_class) or "")
        return hashlib.sha256(f"{content!r}{of_no_class}".encode()).hexdigest()

    @cached_property
    def features(self) -> Features:
        """The deployed backbone's."""
        return self.bank.features(model_key(self.settings), self.task.paths)

    @cached_property
    def teacher_features(self) -> Tensor:
        """For the `taught_rows`."""
        paths = self.taught_task.paths
        if self.teacher_key == model_key(self.settings):
            return self.features.original[: len(paths)]
        return self.bank.features(self.teacher_key, paths).original

    @cached_property
    def name_features(self) -> Tensor | None:
        return name_features(self.teacher_key, self.task.classes, self.reporter)

    @cached_property
    def baseline(self) -> Linear | None:
        """S+T on the deployed backbone, frozen. None if no image has a label."""
        return fit_source_and_target(self.features.original, self.rows) if len(self.rows.known) else None

    @cached_property
    def unsafe_augmentations(self) -> tuple[str, ...]:
        settings, rows = self.settings, self.pictured(self.rows)
        if not settings.safe_views or settings.on_cached_features:
            return ()
        earlier = tuple(self.memory.run.metrics.get("unsafe_views", ())) if self.memory else ()
        if not len(known := torch.cat([rows.labelled, rows.source])):
            return earlier
        tried = known[most_confusable(self.features.original[known], rows.labels[known], rows.classes)]
        pixels = self.bank.store.pixels([self.digests[row] for row in tried], settings.image_size)
        network = self.bank.network(model_key(settings)).to(self.device)
        found = unsafe_augmentations(
            pixels.to(self.device),
            rows.labels[tried],
            embedder(network),
            POLICIES[settings.augmentation],
            self.reporter,
        )
        return tuple(dict.fromkeys(earlier + found))

    @cached_property
    def inputs(self) -> Feed:
        """Features, if the model trains on cached ones, and otherwise pixels."""
        settings = self.settings
        if settings.on_cached_features:
            return feature_feed(self.features.original, self.features.strong, self.rows, self.device)
        policy = replace(
            POLICIES[settings.augmentation], unsafe=self.unsafe_augmentations, weak_share=settings.weak_share
        )
        digests = [
            x if pictured else None
            for x, pictured in zip(self.digests, self.has_pixels.tolist(), strict=True)
        ]
        return PixelFeed(self.bank.store, digests, settings.image_size, policy, self.device)

    def outputs_of(self, trunk: nn.Module) -> Feed:
        return (
            self.inputs if self.settings.on_cached_features else through(trunk.to(self.device), self.inputs)
        )

    def last_pixels(self, count: int) -> Tensor:
        return self.bank.store.pixels(self.digests[-count:], self.settings.image_size)
