"""The fourth stage: the model classifies the pool, and is calibrated. Held-out labels never come here."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from bvcr.console import Reporter
from bvcr.errors import BvcrError
from bvcr.train.judge.calibration import calibrate
from bvcr.train.judge.doubts import Doubt, doubted_labels
from bvcr.train.judge.estimate import estimate_accuracy
from bvcr.train.judge.metrics import Estimate, Gain
from bvcr.train.judge.outlook import Outlook
from bvcr.train.judge.reading import all_features, empty_frame_features, read_rows
from bvcr.train.judge.unknown import fit_unknown, unknown_groups
from bvcr.train.judge.worth import estimate_gain
from bvcr.train.models.model import Model, mean_probabilities, smoothed
from bvcr.train.prepared import Prepared
from bvcr.train.teachers.teacher import Teacher

_FEWEST_TO_JUDGE_COLLAPSE = 20


@dataclass(frozen=True)
class Judgement:
    probabilities: Tensor
    """(pool, classes)"""
    baseline_probabilities: Tensor | None
    """(pool, classes): S+T's, on the frozen backbone. None if no image has a label."""
    estimate: Estimate | str
    """Or the reason that there is none."""
    gain: Gain | None = None
    shortfall: float | None = None
    """The share of images that a student loses to its teacher, if that is clearly large."""
    doubts: Sequence[Doubt] = ()
    features: Tensor | None = None
    """(images, width): the trained model's."""
    unknown: Tensor | None = None
    """(pool,): whether an image seems to belong to no class."""
    unknown_groups: Sequence[Tensor] = ()
    """The rows of like ones among those."""


def judge(prepared: Prepared, teacher: Teacher | None, model: Model, reporter: Reporter) -> Judgement:
    """Sets the model's temperature, its smoothing, and its score for images of no class."""
    pool, rows, frozen = prepared.rows.pool, prepared.taught_rows, prepared.features.original
    reading = read_rows(model, prepared, pool, "Classifying the pool", reporter)
    uncalibrated = mean_probabilities(reading.logits)
    baseline = prepared.baseline.logits(frozen[pool]).softmax(dim=1) if prepared.baseline else None
    if teacher is None:  # The paper's model is left as published.
        assert baseline is not None
        check_not_collapsed(uncalibrated, baseline)
        return Judgement(uncalibrated, baseline, "a run with no warm start has no teacher to judge it")
    check_not_collapsed(uncalibrated, teacher.probabilities[rows.pool])
    taught, kept_back = len(rows.pool), prepared.kept_back
    outlook = Outlook.of(uncalibrated[:taught], teacher.probabilities[rows.pool], len(kept_back))
    temperature, smoothing = calibrate(reading.logits[:, :taught], outlook.weights, outlook.accuracy)
    model.temperature.fill_(temperature)
    model.smoothing.fill_(smoothing)

    features, frames = all_features(model, prepared, reading, reporter), empty_frame_features(model, prepared)
    score = fit_unknown(features, frames, rows, teacher, None if prepared.settings.frozen else kept_back)
    unknown = score(features[pool]) > score.threshold if score else None
    model.unknown = score and score.to(prepared.device)

    estimate, gain = estimate_accuracy(teacher, rows, outlook), None
    # The backbone of an earlier run has learnt its labels, which then cannot be hidden from S+T.
    if baseline is not None and not isinstance(estimate, str) and prepared.has_pixels[rows.labelled].all():
        gain = estimate_gain(frozen, baseline[:taught].argmax(dim=1), teacher, rows, outlook, estimate)
    return Judgement(
        smoothed(mean_probabilities(reading.logits, temperature), smoothing),
        baseline,
        estimate,
        gain,
        outlook.shortfall,
        doubted_labels(teacher, prepared.pictured(rows)),
        features,
        unknown,
        () if unknown is None else unknown_groups(teacher, rows.pool[unknown[:taught]]),
    )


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
