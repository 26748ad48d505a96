"""Scoring a finished model. The only place that reads held-out labels."""

from collections.abc import Mapping

import torch
from torch import Tensor

from bvcr.train.data.task import Task
from bvcr.train.judge.metrics import Scores
from bvcr.train.judge.stage import Judgement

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


def score(judgement: Judgement, task: Task, held_out: Mapping[str, int]) -> Scores:
    positions, labels = scored_rows(task, held_out)
    if not positions:
        return Scores(accuracy=None, baseline_accuracy=None, calibration_error=None)
    probabilities = judgement.probabilities[positions]
    return Scores(
        accuracy=round(accuracy(probabilities, labels), 2),
        baseline_accuracy=round(accuracy(judgement.baseline_probabilities[positions], labels), 2),
        calibration_error=round(calibration_error(probabilities, labels), 2),
    )
