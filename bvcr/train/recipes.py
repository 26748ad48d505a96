"""The three recipes, and laying the user's choices over one."""

import dataclasses
import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bvcr.errors import UsageError
from bvcr.train.backbones import canonical_name
from bvcr.train.data.names import near_miss
from bvcr.train.settings import Settings


def fast(device: str) -> Settings:
    """Two linear heads on a frozen backbone."""
    return Settings(
        recipe="fast",
        backbone="dinov2-s",
        tuned_blocks=0,
        warm_start=True,
        cached_views=1,
        steps=200,
        batch_size=64,
        pool_batch_size=128,
        optimizer="adam",
        learning_rate=0,
        head_learning_rate=5e-4,
        momentum=0.9,
        weight_decay=0,
        threshold=0.8,
    )


def tune(device: str) -> Settings:
    """As `fast`, and each branch trains its own copy of the upper blocks."""
    return dataclasses.replace(
        fast(device),
        recipe="tune",
        tuned_blocks=3,
        cached_views=0 if device == "cuda" else 2,
        steps=90,
        warmup_steps=10,
        batch_size=8,
        pool_batch_size=32,
        learning_rate=1.5e-5,
        threshold=0.7,
        guide_weight=0.7,
    )


def paper(device: str) -> Settings:
    """Two whole networks, with the published settings."""
    return Settings(
        recipe="paper",
        backbone="resnet34",
        tuned_blocks="all",
        warm_start=False,
        cached_views=0,
        steps=None,
        batch_size=16,
        pool_batch_size=16,
        optimizer="sgd",
        learning_rate=5e-4,
        head_learning_rate=5e-4,
        momentum=0.95,
        weight_decay=5e-4,
        threshold=0.9,
        select_on_validation=True,
    )


def for_cmsda(recipe: Settings) -> Settings:
    """CMSDA's own views and, for `paper`, its supplement's settings for Office-Home."""
    recipe = dataclasses.replace(recipe, augmentation="cmsda", cached_views=2 if recipe.cached_views else 0)
    if recipe.recipe != "paper":
        return recipe
    return dataclasses.replace(
        recipe,
        backbone="resnet50.tv_in1k",
        steps=20_000,
        batch_size=64,  # A step has two labelled batches.
        pool_batch_size=128,
        optimizer="adam",
        learning_rate=1e-4,
        head_learning_rate=1e-4,
        momentum=0.9,
        weight_decay=0,
        threshold=0.95,
    )


RECIPES: dict[str, Callable[[str], Settings]] = {"fast": fast, "tune": tune, "paper": paper}


def read_config(file: Path) -> dict[str, Any]:
    try:
        choices = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise UsageError(f"Cannot read the settings in {file}: {error}") from error
    if isinstance(choices.get("weights"), str):
        choices["weights"] = file.parent / Path(choices["weights"]).expanduser()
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
    weights = settings.weights.expanduser().absolute() if settings.weights else None
    return dataclasses.replace(settings, backbone=canonical_name(settings.backbone), weights=weights)
