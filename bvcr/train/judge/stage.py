"""The fourth stage: the model classifies the pool, and is calibrated. Held-out labels never come here."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bvcr.console import Reporter
from bvcr.errors import BvcrError
from bvcr.train.accel.onednn import FastLinears
from bvcr.train.features.augment import View
from bvcr.train.features.feeds import Feed
from bvcr.train.judge.calibration import fit_temperature
from bvcr.train.judge.estimate import cross_validate
from bvcr.train.judge.metrics import Estimate
from bvcr.train.models.model import Model, branch_logits, mean_probabilities
from bvcr.train.prepare import Prepared
from bvcr.train.teachers.stage import choose_teacher
from bvcr.train.teachers.teacher import Teacher

_FEWEST_TO_JUDGE_COLLAPSE = 20
_STEADINESS_SAMPLE = 1000
# Small enough that a GPU which could train a model can also classify with it, in fp32.
_PREDICTION_BATCH = 32


@dataclass(frozen=True)
class Judgement:
    probabilities: Tensor
    """(pool, classes)"""
    baseline_probabilities: Tensor
    """(pool, classes): S+T's, on the frozen backbone."""
    estimate: Estimate | None
    unrelated: int
    """Pool images that training left out."""


def judge(prepared: Prepared, teacher: Teacher | None, model: Model, reporter: Reporter) -> Judgement:
    """Sets the model's temperature."""
    settings, pool = prepared.settings, prepared.rows.pool
    logits = _predict_logits(model, prepared.feed, pool, "original", reporter)
    baseline = prepared.baseline.logits(prepared.features.original[pool]).softmax(dim=1)
    check_not_collapsed(mean_probabilities(logits), baseline)
    estimate, temperature = None, 1.0
    if settings.warm_start:  # The paper's model is left as published.
        estimate = cross_validate(
            choose_teacher(settings), prepared.teacher_features, prepared.rows, settings.seed
        )
        strong_logits = _predict_logits(model, prepared.feed, pool[:_STEADINESS_SAMPLE], "strong", reporter)
        before, after = (
            mean_probabilities(x).argmax(dim=1) for x in (logits[:, :_STEADINESS_SAMPLE], strong_logits)
        )
        steadiness = float((before == after).float().mean())
        temperature = fit_temperature(logits, steadiness, teacher.trust if teacher else 0, estimate)
    model.temperature.fill_(temperature)
    unrelated = len(pool) - len(teacher.related) if teacher else 0
    return Judgement(mean_probabilities(logits, temperature), baseline, estimate, unrelated)


@torch.no_grad()
def _predict_logits(model: Model, feed: Feed, rows: Tensor, view: View, reporter: Reporter) -> Tensor:
    """(branches, rows, classes), in fp32 as the exported model runs."""
    generator = torch.Generator().manual_seed(0)
    batches = rows.split(_PREDICTION_BATCH)
    with FastLinears(model.branches):
        logits = [
            branch_logits(model.branches, feed(batch, view, generator)).cpu()
            for batch in reporter.track(batches, "Classifying the pool", len(batches))
        ]
    return torch.cat(logits, dim=1)


def check_not_collapsed(probabilities: Tensor, baseline: Tensor) -> None:
    """A pool may really hold one class, so it counts as a collapse only if S+T sees several."""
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
            "without adapting. Lower the learning rates, raise threshold, or label more images."
        )
