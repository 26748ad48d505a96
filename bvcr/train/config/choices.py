"""Laying the user's choices, from flags and a config file, over a recipe."""

import dataclasses
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bvcr.errors import UsageError
from bvcr.train.config.recipes import RECIPES, SMALL_BACKBONE, for_cmsda
from bvcr.train.config.settings import Settings
from bvcr.train.data.names import near_miss
from bvcr.train.models.backbones import canonical_name


def read_config(file: Path) -> dict[str, Any]:
    try:
        choices = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise UsageError(f"Cannot read the settings in {file}: {error}") from error
    for name in ("weights", "teacher_weights"):
        if isinstance(choices.get(name), str):
            choices[name] = file.parent / Path(choices[name]).expanduser()
    return choices


def gather_choices(config: str | os.PathLike[str] | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    """Flags win over the file, and add to its new classes. A flag that is None was not given."""
    given = {name: value for name, value in flags.items() if value is not None}
    in_file = read_config(Path(config)) if config else {}
    if "new_classes" in given and isinstance(in_file.get("new_classes"), list):
        given["new_classes"] = [*in_file["new_classes"], *given["new_classes"]]
    return in_file | given


def resolve_settings(choices: Mapping[str, Any], device: str) -> Settings:
    recipe = str(choices.get("recipe", "fast"))
    if recipe not in RECIPES:
        raise UsageError(f"Unknown recipe '{recipe}': use {', '.join(RECIPES)}.")
    base = RECIPES[recipe](device)
    if choices.get("weights") and base.warm_start:  # A command that gives its weights stays offline.
        teacher = base.teacher if choices.get("teacher_weights") else "self"
        base = dataclasses.replace(base, backbone=SMALL_BACKBONE, teacher=teacher)
    return override(for_cmsda(base) if choices.get("method") == "cmsda" else base, choices)


def override(base: Settings, choices: Mapping[str, Any]) -> Settings:
    names = [field.name for field in dataclasses.fields(Settings)]
    if unknown := [name for name in choices if name not in names]:
        meant = near_miss(unknown[0], names, cutoff=0.6)
        hint = f"Did you mean '{meant}'?" if meant else f"The settings are: {', '.join(names)}."
        raise UsageError(f"There is no setting '{unknown[0]}'. {hint}")
    if "epochs" in choices:
        choices = {"steps": None, **choices}
    try:
        settings = dataclasses.replace(base, **choices)
    except ValidationError as error:
        problem = error.errors()[0]
        name = f" {problem['loc'][0]} = {problem['input']!r}" if problem["loc"] else "s"
        raise UsageError(f"Wrong setting{name}: {problem['msg']}.") from error
    weights, teacher_weights = (
        x and x.expanduser().absolute() for x in (settings.weights, settings.teacher_weights)
    )
    backbone, teacher = canonical_name(settings.backbone), canonical_name(settings.teacher)
    if teacher == backbone and not weights:  # One file then serves both.
        weights = teacher_weights
    same = (teacher, teacher_weights or weights, settings.teacher_image_size) == (
        backbone,
        weights,
        settings.image_size,
    )
    return dataclasses.replace(
        settings,
        backbone=backbone,
        weights=weights,
        teacher="self" if same else teacher,
        teacher_weights=teacher_weights or (weights if teacher == backbone else None),
    )
