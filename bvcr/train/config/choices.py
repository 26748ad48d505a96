"""Laying the user's choices, from flags and a config file, over a recipe."""

import dataclasses
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bvcr.errors import UsageError
from bvcr.labels.class_list import read_class_list
from bvcr.labels.names import near_miss
from bvcr.train.config.recipes import MODEL_SIZES, RECIPES, for_cmsda
from bvcr.train.config.settings import TEACHER_SIZE, Settings
from bvcr.train.models.backbones import canonical_name

_WAYS_TO_NAME_A_BACKBONE = {"backbone", "model_size"}


def read_config(file: Path) -> dict[str, Any]:
    try:
        choices = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise UsageError(f"Cannot read the settings in {file}: {error}") from error
    for name in ("weights", "teacher_weights", "from_run"):
        if isinstance(choices.get(name), str):
            choices[name] = file.parent / Path(choices[name]).expanduser()
    return choices


def gather_choices(config: str | os.PathLike[str] | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Flags win over the file, and add to its new classes. A flag that is None was not given."""
    given = {name: value for name, value in flags.items() if value is not None}
    in_file = read_config(Path(config)) if config else {}
    if "new_classes" in given and isinstance(in_file.get("new_classes"), list):
        given["new_classes"] = [*in_file["new_classes"], *given["new_classes"]]
    if given.keys() & _WAYS_TO_NAME_A_BACKBONE:
        in_file = {name: value for name, value in in_file.items() if name not in _WAYS_TO_NAME_A_BACKBONE}
    choices = in_file | given
    if isinstance(listed := choices.get("classes"), str | os.PathLike):
        choices["classes"] = read_class_list(listed)
    return choices


def resolve_settings(choices: Mapping[str, Any], device: str) -> Settings:
    recipe, choices = str(choices.get("recipe", "tune")), _with_size_as_backbone(choices)
    if recipe not in RECIPES:
        raise UsageError(f"Unknown recipe '{recipe}': use {', '.join(RECIPES)}.")
    offline = choices.get("weights") and recipe != "paper"
    backbone = choices.get("backbone", MODEL_SIZES["medium"] if offline else None)
    base = RECIPES[recipe](device, canonical_name(backbone) if isinstance(backbone, str) else None)
    if offline and not choices.get("teacher_weights"):
        base = dataclasses.replace(base, teacher="self")
    if "image_size" in choices:  # A backbone that teaches itself then does so at that size.
        base = dataclasses.replace(base, teacher_image_size=None)
    return override(for_cmsda(base) if choices.get("method") == "cmsda" else base, choices)


def _with_size_as_backbone(choices: Mapping[str, Any]) -> dict[str, Any]:
    choices = dict(choices)
    if (size := choices.pop("model_size", None)) is None:
        return choices
    if not isinstance(size, str) or size not in MODEL_SIZES:
        raise UsageError(f"Unknown model size {size!r}: use {', '.join(MODEL_SIZES)}.")
    if canonical_name(str(choices.setdefault("backbone", MODEL_SIZES[size]))) != MODEL_SIZES[size]:
        raise UsageError(f"The model size {size} is the backbone {MODEL_SIZES[size]}. Give only one of them.")
    return choices


def override(base: Settings, choices: Mapping[str, Any]) -> Settings:
    choices = _with_size_as_backbone(choices)
    names = ["model_size", *(field.name for field in dataclasses.fields(Settings))]
    if unknown := [name for name in choices if name not in names]:
        meant = near_miss(unknown[0], names, cutoff=0.6)
        hint = f"Did you mean '{meant}'?" if meant else f"The settings are: {', '.join(names)}."
        raise UsageError(f"There is no setting '{unknown[0]}'. {hint}")
    if "epochs" in choices:
        choices = {"steps": None, "most_steps": None, **choices}
    try:
        settings = dataclasses.replace(base, **choices)
    except ValidationError as error:
        problem = error.errors()[0]
        name = f" {problem['loc'][0]} = {problem['input']!r}" if problem["loc"] else "s"
        raise UsageError(f"Wrong setting{name}: {problem['msg']}.") from error
    weights, teacher_weights, from_run = (
        x and x.expanduser().absolute()
        for x in (settings.weights, settings.teacher_weights, settings.from_run)
    )
    backbone, teacher = canonical_name(settings.backbone), canonical_name(settings.teacher)
    if teacher == backbone and not weights:  # One file then serves both.
        weights = teacher_weights
    same = (teacher, teacher_weights or weights) == (backbone, weights)
    return dataclasses.replace(
        settings,
        backbone=backbone,
        weights=weights,
        from_run=from_run,
        teacher="self" if same else teacher,
        teacher_weights=teacher_weights or (weights if teacher == backbone else None),
        teacher_image_size=settings.teacher_image_size or (None if teacher == "self" else TEACHER_SIZE),
    )
