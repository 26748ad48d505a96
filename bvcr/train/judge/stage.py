"""The fourth stage: the model classifies the pool, and is calibrated. Held-out labels never come here."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bvcr.console import Reporter
from bvcr.errors import BvcrError
from bvcr.train.accel.onednn import FastLinears
from bvcr.train.features.feeds import Feed
from bvcr.train.judge.calibration import calibrate, expected_accuracy
from bvcr.train.judge.estimate import estimate_accuracy
from bvcr.train.judge.metrics import Estimate
from bvcr.train.models.model import Model, branch_logits, mean_probabilities, smoothed
from bvcr.train.prepare import Prepared
from bvcr.train.teachers.teacher import Teacher

_FEWEST_TO_JUDGE_COLLAPSE = 20
# Small enough that a GPU which could train a model can also classify with it, in fp32.
_PREDICTION_BATCH = 32


@dataclass(frozen=True)
class Judgement:
    probabilities: Tensor
    """(pool, classes)"""
    baseline_probabilities: Tensor
    """(pool, classes): S+T's, on the frozen backbone."""
    estimate: Estimate | str
    """Or the reason that there is none."""


def judge(prepared: Prepared, teacher: Teacher | None, model: Model, reporter: Reporter) -> Judgement:
    """Sets the model's temperature and smoothing."""
    pool = prepared.rows.pool
    logits = _predict_logits(model, prepared.feed, pool, reporter)
    baseline = prepared.baseline.logits(prepared.features.original[pool]).softmax(dim=1)
    check_not_collapsed(mean_probabilities(logits), teacher.probabilities[pool] if teacher else baseline)
    if teacher is None:  # The paper's model is left as published.
        return Judgement(
            mean_probabilities(logits), baseline, "a run with no warm start has no teacher to judge it"
        )
    answers = mean_probabilities(logits).argmax(dim=1)
    temperature, smoothing = calibrate(logits, expected_accuracy(answers, teacher.probabilities[pool]))
    model.temperature.fill_(temperature)
    model.smoothing.fill_(smoothing)
    estimate = estimate_accuracy(teacher, prepared.teacher_features.original, prepared.rows, answers)
    return Judgement(smoothed(mean_probabilities(logits, temperature), smoothing), baseline, estimate)


@torch.no_grad()
def _predict_logits(model: Model, feed: Feed, rows: Tensor, reporter: Reporter) -> Tensor:
    """(branches, rows, classes), in fp32 as the exported model runs."""
    generator = torch.Generator().manual_seed(0)
    batches = rows.split(_PREDICTION_BATCH)
    with FastLinears(model.branches):
        logits = [
            branch_logits(model.branches, feed(batch, "original", generator)).cpu()
            for batch in reporter.track(batches, "Classifying the pool", len(batches))
        ]
    return torch.cat(logits, dim=1)


def check_not_collapsed(probabilities: Tensor, baseline: Tensor) -> None:
    """A pool may really hold one class, so it counts as a collapse only if the `baseline` sees several."""
    if not torch.isfinite(probabilities).all():
        raise BvcrError("Training diverged: the model's outputs are not finite. Lower the learning rates.")
    confidence, answers = probabilities.max(dim=1)
    favourite = answers.mode().values
    share, baseline_share = (
        float((found == favourite).float().mean()) for found in (answers, baseline.argmax(dim=1))
    )
    if (
        len(answers) >= _FEWEST_TO_JUDGE_COLLAPSE
        and share > 0.95
        and baseline_share < 0.6
        and confidence.mean() > 0.8
    ):
        raise BvcrError(
            f"Training collapsed: {share:.0%} of the pool gets one class, against {baseline_share:.0%} "
            "before training. Lower the learning rates, raise threshold, or label more images."
        )
