"""The third stage: the deployed model trains."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from bvcr.console import Reporter
from bvcr.train.config.unused import takes_teacher, unused_settings
from bvcr.train.judge.metrics import Selected
from bvcr.train.models.loading import build_model
from bvcr.train.models.model import Model
from bvcr.train.prepared import Prepared
from bvcr.train.refine.history import History
from bvcr.train.refine.loop import Loop
from bvcr.train.refine.methods import find_method
from bvcr.train.refine.pool_statistics import take_pool_statistics
from bvcr.train.refine.sampler import schedule
from bvcr.train.refine.stand_ins import with_a_source
from bvcr.train.refine.warm_start import hard_ones_repeated, start_heads
from bvcr.train.teachers.teacher import Teacher


@dataclass(frozen=True)
class Refined:
    model: Model
    """Still on the training device, and not yet calibrated."""
    history: History
    precision: torch.dtype = torch.float32
    selected: Selected | None = None


def refine(prepared: Prepared, teacher: Teacher | None, checkpoint: Path, reporter: Reporter) -> Refined:
    """Goes on from `checkpoint`, if that exists."""
    settings, rows = prepared.settings, prepared.training_rows
    teacher = _without(prepared.kept_back, teacher) if teacher and takes_teacher(settings) else None
    features, baseline, inputs = prepared.features.original, prepared.baseline, prepared.inputs
    torch.manual_seed(settings.seed)
    model = build_model(prepared.backbone, settings, rows.classes)
    if settings.warm_start:
        start_heads(model, features, rows, baseline, teacher, settings)
    if settings.from_run:  # Only the heads hold a class that the new images lack.
        settings = replace(settings, head_learning_rate=0)
    # Heads have nothing to learn but the pool's clusters. A backbone learns from the labels too.
    rate_scale = teacher.trust if teacher and settings.frozen else 1
    if not rate_scale or (settings.from_run and settings.frozen):
        return Refined(model.to(prepared.device), History((), steps=0))
    steps = schedule(settings, rows)
    rows = drawn = with_a_source(prepared.pictured(rows), teacher)
    if teacher:
        rows = drawn = replace(rows, pool=teacher.related)
        if not settings.frozen:
            drawn = replace(rows, pool=hard_ones_repeated(model, features, teacher))

    method = find_method(settings.method)(model.branches, settings, rows, teacher)
    trunk, feed = (model.trunk, inputs) if settings.trunk_learns else (None, prepared.outputs_of(model.trunk))
    loop = Loop(method, trunk, settings, steps, drawn, feed, prepared.device, rate_scale)
    loop.run(checkpoint, reporter)
    if settings.pool_statistics and "pool_statistics" not in unused_settings(settings):
        take_pool_statistics(model.branches, feed, rows.pool)
    return Refined(model, loop.history, loop.precision, loop.best.selected if loop.best else None)


def _without(kept_back: Tensor, teacher: Teacher) -> Teacher:
    return replace(teacher, related=teacher.related[~torch.isin(teacher.related, kept_back)])
