"""The fourth stage: the model classifies the pool, and is calibrated. Held-out labels never come here."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from bvcr.console import Reporter
from bvcr.errors import BvcrError
from bvcr.train.accel.onednn import FastLinears
from bvcr.train.judge.calibration import calibrate
from bvcr.train.judge.doubts import Doubt, doubted_labels
from bvcr.train.judge.estimate import estimate_accuracy
from bvcr.train.judge.metrics import Estimate
from bvcr.train.judge.outlook import Outlook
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
    shortfall: float | None = None
    """The share of images that a student loses to its teacher, if that is clearly large."""
    doubts: Sequence[Doubt] = ()


def judge(prepared: Prepared, teacher: Teacher | None, model: Model, reporter: Reporter) -> Judgement:
    """Sets the model's temperature and smoothing."""
    pool, rows = prepared.rows.pool, prepared.taught_rows
    logits = _predict_logits(model, prepared, reporter)
    baseline = prepared.baseline.logits(prepared.features.original[pool]).softmax(dim=1)
    check_not_collapsed(mean_probabilities(logits), teacher.probabilities[rows.pool] if teacher else baseline)
    if teacher is None:  # The paper's model is left as published.
        return Judgement(
            mean_probabilities(logits), baseline, "a run with no warm start has no teacher to judge it"
        )
    taught = logits[:, : len(rows.pool)]
    outlook = Outlook.of(
        mean_probabilities(taught), teacher.probabilities[rows.pool], len(prepared.kept_back)
    )
    temperature, smoothing = calibrate(taught, outlook.weights, outlook.accuracy)
    model.temperature.fill_(temperature)
    model.smoothing.fill_(smoothing)
    return Judgement(
        smoothed(mean_probabilities(logits, temperature), smoothing),
        baseline,
        estimate_accuracy(teacher, rows, outlook),
        outlook.shortfall,
        doubted_labels(teacher, rows),
    )


@torch.no_grad()
def _predict_logits(model: Model, prepared: Prepared, reporter: Reporter) -> Tensor:
    """(branches, pool, classes), in fp32 as the exported model runs."""
    feed, generator = prepared.outputs_of(model.trunk), torch.Generator().manual_seed(0)
    batches = prepared.rows.pool.split(_PREDICTION_BATCH)
    with FastLinears(model.branches if prepared.settings.on_cached_features else model):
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
