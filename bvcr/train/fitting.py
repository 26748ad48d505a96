"""From inputs to a trained, calibrated model. Held-out labels never come here."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bvcr.console import Reporter
from bvcr.errors import BvcrError
from bvcr.train.augment import View
from bvcr.train.backbones import Backbone
from bvcr.train.confidence import Estimate, cross_validate, fit_temperature
from bvcr.train.feeds import Feed
from bvcr.train.inputs import Inputs
from bvcr.train.loop import HISTORY_COLUMNS, Loop
from bvcr.train.methods import METHODS
from bvcr.train.model import LinearHead, Model, branch_logits, mean_probabilities
from bvcr.train.onednn import FastLinears
from bvcr.train.settings import Settings
from bvcr.train.warm_start import Survey, fit_head, survey_pool
from bvcr.train.warm_start.linear import Linear, fit_source_and_target

_FEWEST_TO_JUDGE_COLLAPSE = 20
_STEADINESS_SAMPLE = 1000
# Small enough that a GPU which could train a model can also classify with it, in fp32.
_PREDICTION_BATCH = 32


@dataclass(frozen=True)
class Fitted:
    model: Model
    """Still on the training device."""
    probabilities: Tensor
    """For the pool."""
    baseline_probabilities: Tensor
    """S+T's on the frozen backbone, for the pool."""
    estimate: Estimate | None
    unrelated: int
    """Pool images that training left out."""
    history: Tensor
    selected: dict[str, float] | None
    """The step that validation chose, and its accuracy there."""


def build_model(backbone: Backbone, settings: Settings, classes: int) -> Model:
    method = METHODS[settings.method]
    return Model(
        backbone, method.branch_names, classes, LinearHead if settings.warm_start else method.make_head
    )


def fit(
    backbone: Backbone,
    inputs: Inputs,
    settings: Settings,
    device: torch.device,
    checkpoint: Path,
    reporter: Reporter,
) -> Fitted:
    rows, features = inputs.rows, inputs.features
    method_class = METHODS[settings.method]
    torch.manual_seed(settings.seed)
    model = build_model(backbone, settings, rows.classes)
    baseline = fit_source_and_target(features, rows)

    survey = estimate = selected = None
    if settings.warm_start:
        strong = inputs.strong_features if method_class.takes_guide and settings.use_guide else None
        if strong is not None:
            survey = survey_pool(features, strong, rows, baseline)
        _start_heads(model, inputs, baseline, survey)
        estimate = cross_validate(features, strong, rows, settings.seed)

    model.branches.to(device)
    training_rows = survey.rows if survey else rows
    trust = survey.trust if survey else 1
    history = torch.empty(0, len(HISTORY_COLUMNS))
    if trust:
        method = method_class(model.branches, settings, training_rows, survey.guide if survey else None)
        loop = Loop(method, settings, training_rows, inputs.feed, device, rate_scale=trust)
        loop.run(checkpoint, reporter)
        history = loop.history.cpu()
        if loop.best:
            selected = {"step": int(loop.best.step), "accuracy": round(float(loop.best.accuracy), 2)}
    else:
        reporter.say("The pool is too small to adapt to safely, so the model learns from the labels alone.")

    logits = _predict_logits(model, inputs.feed, rows.pool, "original", reporter)
    baseline_probabilities = baseline.logits(features[rows.pool]).softmax(dim=1)
    check_not_collapsed(mean_probabilities(logits), baseline_probabilities)
    temperature = 1.0
    if settings.warm_start:  # The paper's model is left as published.
        strong_logits = _predict_logits(
            model, inputs.feed, rows.pool[:_STEADINESS_SAMPLE], "strong", reporter
        )
        before, after = (
            mean_probabilities(x).argmax(dim=1) for x in (logits[:, :_STEADINESS_SAMPLE], strong_logits)
        )
        steadiness = float((before == after).float().mean())
        temperature = fit_temperature(logits, steadiness, survey.trust if survey else 0, estimate)
    model.temperature.fill_(temperature)
    unrelated = len(rows.pool) - len(training_rows.pool)
    probabilities = mean_probabilities(logits, temperature)
    return Fitted(model, probabilities, baseline_probabilities, estimate, unrelated, history, selected)


def _start_heads(model: Model, inputs: Inputs, baseline: Linear, survey: Survey | None) -> None:
    rows = inputs.rows
    domains = [rows.source, rows.labelled]
    own = domains if len(model.branches) == len(domains) else [torch.cat(domains)]
    centre = inputs.features[rows.pool if survey else rows.source].mean(dim=0)
    branch: Any
    for branch, own_rows in zip(model.branches.values(), own, strict=True):
        start = fit_head(inputs.features, survey, own_rows, baseline) if survey else baseline
        branch.head.start_from(*start, centre)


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
