"""Scoring a finished model. The only place that reads held-out labels."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from bvcr.train.data.task import Task
from bvcr.train.fitting import Fitted

_CALIBRATION_BINS = 15


def accuracy(probabilities: Tensor, labels: Tensor) -> float:
    return 100 * float((probabilities.argmax(dim=1) == labels).double().mean())


def calibration_error(probabilities: Tensor, labels: Tensor) -> float:
    """Expected calibration error in percent, over bins of equal width."""
    confidence, answers = probabilities.max(dim=1)
    bins = (confidence * _CALIBRATION_BINS).long().clamp(max=_CALIBRATION_BINS - 1)
    gaps = torch.zeros(_CALIBRATION_BINS).index_add_(0, bins, confidence - (answers == labels).float())
    return 100 * float(gaps.abs().sum()) / len(labels)


def scored_rows(task: Task, held_out: Mapping[str, int]) -> tuple[list[int], Tensor]:
    """The positions in the pool that have a held-out label, and those labels."""
    positions = [position for position, path in enumerate(task.pool) if path in held_out]
    return positions, torch.tensor([held_out[task.pool[position]] for position in positions])


def score(fitted: Fitted, task: Task, held_out: Mapping[str, int]) -> dict[str, Any]:
    positions, labels = scored_rows(task, held_out)
    measures = {
        "accuracy": (accuracy, fitted.probabilities),
        "baseline_accuracy": (accuracy, fitted.baseline_probabilities),
        "calibration_error": (calibration_error, fitted.probabilities),
    }
    return {
        **{
            name: round(measure(probabilities[positions], labels), 2) if positions else None
            for name, (measure, probabilities) in measures.items()
        },
        "estimate": dataclasses.asdict(fitted.estimate) if fitted.estimate else None,
        "selected": fitted.selected,
        "images": {
            "source": len(task.source),
            "labeled": len(task.labelled),
            "validation": len(task.validation),
            "pool": len(task.pool),
            "scored": len(positions),
            "unrelated": fitted.unrelated,
        },
    }
