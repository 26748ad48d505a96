"""A model from its settings, and from a run's weights."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from bvcr.errors import BvcrError
from bvcr.train.config.settings import Settings
from bvcr.train.models.backbones import Backbone, load_backbone
from bvcr.train.models.heads import LinearHead
from bvcr.train.models.model import Model
from bvcr.train.models.tensor_files import read_tensors
from bvcr.train.models.unknown import UnknownScore
from bvcr.train.refine.methods import find_method


def build_model(backbone: Backbone, settings: Settings, classes: int) -> Model:
    method = find_method(settings.method)
    if settings.trunk_learns:  # The pretrained one still gives the frozen features.
        backbone = replace(backbone, trunk=copy.deepcopy(backbone.trunk))
    return Model(
        backbone, method.branch_names, classes, LinearHead if settings.warm_start else method.make_head
    )


def load_model(file: Path, settings: Settings, classes: int) -> Model:
    """Needs no download: a run's file holds every weight."""
    backbone = load_backbone(settings.backbone, settings.image_size, settings.tuned_blocks, pretrained=False)
    model, weights = build_model(backbone, settings, classes), read_tensors(file)
    if not all(tensor.sum().isfinite() for tensor in weights.values()):
        raise BvcrError(f"{file} is damaged: some of its weights are not numbers.")
    model.smoothing.copy_(weights.pop("smoothing", torch.zeros(())))  # Formats 1 and 2 had none.
    try:
        if unknown := {x.removeprefix("unknown."): weights[x] for x in weights if x.startswith("unknown.")}:
            model.unknown = UnknownScore(**unknown)
        model.load_state_dict(weights)
    except (RuntimeError, KeyError) as error:
        raise BvcrError(f"{file} does not fit the settings of its run.") from error
    return model.requires_grad_(False)


def trained_backbone(file: Path, settings: Settings, classes: int) -> Backbone:
    """That of a run's last branch, whose features the run remembers."""
    model = load_model(file, settings, classes).requires_grad_()
    branch: Any = list(model.branches.values())[-1]
    return Backbone(model.trunk, branch.upper, len(branch.head.centre), takes_half_size=False)
