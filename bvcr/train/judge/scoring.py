"""Scoring a finished model. The only place that reads held-out labels."""

from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor

from bvcr.scores import Scores
from bvcr.train.config.unused import takes_teacher
from bvcr.train.data.task import Task
from bvcr.train.judge.metrics import Metrics, Teaching, Unknown, Unseen
from bvcr.train.judge.stage import Judgement
from bvcr.train.prepared import Prepared
from bvcr.train.refine.stage import Refined
from bvcr.train.teachers.near_copies import copy_radius
from bvcr.train.teachers.teacher import Teacher


def accuracy(probabilities: Tensor, labels: Tensor) -> float:
    return Scores.of(probabilities.numpy(), labels.numpy()).accuracy


def calibration_error(probabilities: Tensor, labels: Tensor) -> float:
    return Scores.of(probabilities.numpy(), labels.numpy()).calibration_error


def scored_rows(task: Task, held_out: Mapping[str, int]) -> tuple[list[int], Tensor]:
    """The positions in the pool that have a held-out label, and those labels."""
    positions = [position for position, path in enumerate(task.pool) if path in held_out]
    return positions, torch.tensor([held_out[task.pool[position]] for position in positions])


def without_near_copies(
    prepared: Prepared, teacher: Teacher | None, held_out: Mapping[str, int]
) -> dict[str, int]:
    """Less the copies and neighbouring frames of labelled target images."""
    rows = prepared.rows
    if teacher is None or not len(rows.labelled):
        return dict(held_out)
    features, radius = teacher.features, teacher.copy_radius
    if len(features) < len(rows.labels):  # The teacher saw only part of the pool.
        features, taught = prepared.features.original, prepared.taught_rows.pool
        radius = copy_radius(features[taught], teacher.probabilities[taught].argmax(dim=1))
    nearest = torch.cat(
        [(part @ features[rows.labelled].T).amax(dim=1) for part in features[rows.pool].split(1024)]
    )
    apart = dict(zip(prepared.task.pool, (1 - nearest >= radius).tolist(), strict=True))
    return {path: label for path, label in held_out.items() if apart.get(path)}


def measure(
    prepared: Prepared,
    teacher: Teacher | None,
    refined: Refined,
    judgement: Judgement,
    held_out: Mapping[str, int],
) -> Metrics:
    """`sample` and `seconds` are the caller's to set."""
    task, estimate = prepared.task, judgement.estimate
    positions, labels = scored_rows(task, held_out)

    def scored(figure: Callable[[Tensor, Tensor], float], probabilities: Tensor | None) -> float | None:
        if probabilities is None or not positions:
            return None
        return round(figure(probabilities[positions], labels), 2)

    def classes_without(present: Iterable[int]) -> list[str]:
        return [task.classes[label] for label in sorted(set(range(len(task.classes))).difference(present))]

    taught, kept_back = len(prepared.taught_task.pool), len(prepared.kept_back)
    places = torch.tensor(positions, dtype=torch.long)
    is_taught, is_unseen = places < taught, (places < kept_back) | (places >= taught)

    def accuracy_where(chosen: Tensor, probabilities: Tensor) -> float:
        return round(accuracy(probabilities[places[chosen]], labels[chosen]), 2)

    unseen = teaching = None
    if is_unseen.any():
        unseen = Unseen(
            accuracy=accuracy_where(is_unseen, judgement.probabilities), images=int(is_unseen.sum())
        )
    if teacher and takes_teacher(prepared.settings):
        teaching = Teaching(
            backbone=prepared.settings.backbone if teacher.stands_in else prepared.teacher_key.backbone,
            stands_in=teacher.stands_in,
            trust=round(teacher.trust, 2),
            names_weight=teacher.names_weight and round(teacher.names_weight, 2),
            accuracy=accuracy_where(is_taught, teacher.probabilities[prepared.taught_rows.pool])
            if is_taught.any()
            else None,
            unsteadiness=teacher.unsteadiness and round(100 * teacher.unsteadiness, 1),
            shortfall=judgement.shortfall and round(100 * judgement.shortfall, 1),
        )
    return {
        "accuracy": scored(accuracy, judgement.probabilities),
        "baseline_accuracy": scored(accuracy, judgement.baseline_probabilities),
        "calibration_error": scored(calibration_error, judgement.probabilities),
        "unseen": unseen,
        "estimate": None if isinstance(estimate, str) else estimate,
        "no_estimate": estimate if isinstance(estimate, str) else None,
        "gain": judgement.gain,
        "unknown": None
        if judgement.unknown is None
        else Unknown(images=int(judgement.unknown.sum()), groups=list(map(len, judgement.unknown_groups))),
        "teacher": teaching,
        "unlabelled_classes": classes_without(task.labelled.values()),
        "unanswered_classes": classes_without(judgement.probabilities.argmax(dim=1).tolist()),
        "unsafe_views": list(prepared.unsafe_augmentations),
        "selected": refined.selected,
        "images": {
            "source": len(prepared.pictured(prepared.rows).source),
            "remembered": int((~prepared.has_pixels).sum()),
            "no_class": len(task.no_class),
            "labeled": len(task.labelled),
            "validation": len(task.validation),
            "pool": len(task.pool),
            "taught": taught,
            "kept_back": kept_back,
            "scored": len(positions),
            "unrelated": taught - len(teacher.related) if teacher and teaching else 0,
            "skipped": len(prepared.bank.store.failures),
        },
        "sample": False,
        "device": prepared.device.type,
        "precision": str(refined.precision).removeprefix("torch."),
        "steps": len(refined.history.values),
        "seconds": 0,
    }
