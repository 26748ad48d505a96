"""The real tasks, with their features in memory, so that many runs on one cost little."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any, cast

import torch
from torch import Tensor

from bvcr import Classifier
from bvcr.console import Reporter
from bvcr.folders import find_images
from bvcr.model_card import ModelCard
from bvcr.train.config.choices import override, resolve_settings
from bvcr.train.data.listing import Listing
from bvcr.train.data.request import resolve_request
from bvcr.train.data.task import Task, split
from bvcr.train.features.bank import FeatureBank, FeatureKey, Features
from bvcr.train.judge.metrics import Metrics
from bvcr.train.judge.scoring import measure, scored_rows, without_near_copies
from bvcr.train.judge.stage import judge
from bvcr.train.models.model import Model
from bvcr.train.prepare import prepare
from bvcr.train.prepared import Prepared
from bvcr.train.refine.stage import refine
from bvcr.train.teachers.stage import teach
from bvcr_export.graph import to_onnx, with_card

# The root below DATA, the source and the target.
EIGHT = {
    "office": ("office31", "webcam", "amazon"),
    "cartoon": ("pacs", "photo", "cartoon"),
    "sketch": ("pacs", "photo", "sketch"),
    "cartons": ("real/cartons", "catalogue", "store"),
    "aerial": ("real/aerial", "near", "far"),
    "tomato": ("real/tomato", "lab", "field"),
    "blood": ("real/blood", "cellavision", "rapid_stain"),
    "digits": ("real/digits", "usps", "mnist_m"),
}
_QUIET = Reporter(quiet=True)


class _HeldBank:
    def __init__(self, bank: FeatureBank, paths: list[str]) -> None:
        self.store, self._bank, self._paths = bank.store, bank, paths
        self._rows = {path: row for row, path in enumerate(paths)}
        self._held: dict[FeatureKey, Features] = {}
        self.network, self.features_of = bank.network, bank.features_of

    def features(self, key: FeatureKey, paths: Sequence[str]) -> Features:
        if key not in self._held:
            self._held[key] = self._bank.features(key, self._paths)
        rows = [self._rows[path] for path in paths]
        return Features(self._held[key].original[rows], self._held[key].strong[:, rows])


@dataclass(frozen=True)
class Outcome:
    model: Model
    metrics: Metrics
    kept: int
    """Answers at 0.9 or more."""
    kept_right: int


def run_stages(prepared: Prepared, truth: dict[str, int]) -> Outcome:
    """The stages of bvcr-train, less the run folder."""
    teacher = teach(prepared)
    with tempfile.TemporaryDirectory() as scratch:
        refined = refine(prepared, teacher, Path(scratch, "checkpoint"), _QUIET)
    judgement = judge(prepared, teacher, refined.model, _QUIET)
    scored = without_near_copies(prepared, teacher, truth)
    positions, labels = scored_rows(prepared.task, scored)
    confidence, answers = judgement.probabilities[positions].max(dim=1)
    right = (answers == labels)[confidence >= 0.9]
    metrics = measure(prepared, teacher, refined, judgement, scored)
    return Outcome(refined.model, metrics, len(right), int(right.sum()))


def exported(model: Model, prepared: Prepared) -> Classifier:
    settings = prepared.settings
    graph = to_onnx(model.cpu().requires_grad_(False), prepared.last_pixels(2), settings.backbone)
    card = ModelCard(
        classes=prepared.task.classes,
        image_size=settings.image_size,
        provenance={"branches": list(model.branches)},
        unknown_above=float(model.unknown.threshold) if model.unknown else None,
    )
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "model.onnx")).write_bytes(with_card(graph, card))
        return Classifier(file)


@dataclass(frozen=True)
class Bench:
    unlabelled: Prepared
    truth: dict[str, int]
    strangers: list[str]
    """Images of another data set."""

    def with_shots(self, shots: int, seed: int) -> Task:
        """The labels that bvcr-train draws with this seed."""
        task = self.unlabelled.task
        source, target = ({path: task.classes[y] for path, y in x.items()} for x in (task.source, self.truth))
        listing = Listing(source=source, labelled={}, target={**target}, shots_to_draw=shots)
        return split(listing, self.unlabelled.bank.store.digests, seed)[0]

    def prepared(self, task: Task, seed: int = 0, **changes: Any) -> Prepared:
        settings = override(self.unlabelled.settings, {"seed": seed, **changes})
        prepared = replace(self.unlabelled, task=task, settings=settings)
        if task.classes == self.unlabelled.task.classes:
            vars(prepared)["name_features"] = self.unlabelled.name_features
        return prepared

    def less_new_images(self, task: Task, seed: int) -> tuple[Task, list[str]]:
        """Takes a random quarter out of the pool, and returns those of it that can be scored."""
        digests = self.unlabelled.bank.store.digests
        drawn = Random(seed).sample(task.pool, len(task.pool) // 4)
        task = replace(task, pool=sorted({*task.pool} - {*drawn}, key=lambda path: (digests[path], path)))
        seen = {digests[path] for path in task.paths}
        return task, [path for path in drawn if path in self.truth and digests[path] not in seen]

    def run(self, task: Task, seed: int) -> Outcome:
        return run_stages(self.prepared(task, seed), self.truth)

    def accuracy(self, task: Task, pool_scores: Tensor) -> float:
        positions, labels = scored_rows(task, self.truth)
        return 100 * float((pool_scores[positions].argmax(dim=1) == labels).float().mean())


@contextmanager
def open_task(
    data: Path,
    names: tuple[str, str, str],
    choices: dict[str, Any],
    device: torch.device,
    list_shots: int = 0,
) -> Iterator[Bench]:
    """With `list_shots`, the task has the labels of Office-31's standard lists. Otherwise it has none."""
    root, source, target = names
    splits = data / "splits/office" if list_shots else None
    request = resolve_request(
        data=data / root,
        source=source,
        target=target,
        shots=list_shots,
        labeled=None,
        splits=splits,
        reporter=_QUIET,
    )
    strangers = list(find_images(data / ("pacs/cartoon" if root == "office31" else "office31/webcam")))
    settings = resolve_settings(choices, device.type)
    with prepare(request, settings, device, _QUIET, also_read=strangers) as (prepared, truth):
        bank = _HeldBank(prepared.bank, [*prepared.task.paths, *strangers])
        yield Bench(replace(prepared, bank=cast(FeatureBank, bank)), truth, strangers)
