"""The three recipes, each of which gives every setting a value, and the three sizes of model."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from bvcr.train.accel.devices import training_dtype
from bvcr.train.config.settings import Settings
from bvcr.train.models.backbones import canonical_name

MODEL_SIZES = {
    size: canonical_name(name)
    for size, name in {"small": "mobilenetv3-l", "medium": "dinov2-s", "large": "siglip2-b"}.items()
}
# What suits each size's backbone as a student. Any other backbone takes `tune`'s own values.
_STUDENTS: dict[str, dict[str, Any]] = {
    MODEL_SIZES["small"]: {"image_size": 160, "learning_rate": 3e-4},
    MODEL_SIZES["medium"]: {
        "image_size": 126,
        "tuned_blocks": 1,
        "learning_rate": 1.6e-4,
        "layer_decay": 0.67,
    },
    MODEL_SIZES["large"]: {"learning_rate": 1e-5},
}
# A step of each costs about this share of the medium one's, so it can take that many more or fewer.
_STEP_COSTS = {MODEL_SIZES["small"]: 0.35, MODEL_SIZES["large"]: 2}


class _Budget(NamedTuple):
    most_steps: int
    pool_passes: int
    batch_size: int
    pool_batch_size: int
    pool_limit: int


def _budget(device: str) -> _Budget:
    if device == "cuda":
        return _Budget(400, 50, 12, 64, 20_000)
    if training_dtype(torch.device(device)) == torch.bfloat16:
        return _Budget(240, 20, 5, 32, 2000)
    return _Budget(150, 12, 5, 32, 2000)


def fast(device: str, backbone: str | None = None) -> Settings:
    """Two linear heads on a frozen backbone."""
    return Settings(
        recipe="fast",
        backbone=backbone or MODEL_SIZES["large"],
        teacher="siglip2-b",
        source_per_class=50,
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


def tune(device: str, backbone: str | None = None) -> Settings:
    """A whole backbone learns from the teacher, for as long as the device can afford."""
    backbone = backbone or MODEL_SIZES["medium"]
    frozen = dataclasses.replace(fast(device, backbone), recipe="tune")
    if backbone == MODEL_SIZES["large"] and device != "cuda":
        return frozen
    budget = _budget(device)
    student: dict[str, Any] = {
        **budget._asdict(),
        "most_steps": round(budget.most_steps / _STEP_COSTS.get(backbone, 1)),
        "learning_rate": 1e-4,
        "layer_decay": 0.8,
        **_STUDENTS.get(backbone, {}),
    }
    return dataclasses.replace(
        frozen,
        train_trunk=True,
        teacher_image_size=224,
        guide_weight="auto",
        safe_views=True,
        weak_share=0.2,
        patch_dropout=0.25,
        cached_views=0,
        steps=None,
        warmup_steps=12,
        soft_labels=True,
        unlabelled_weight=2,
        inter_weight=2,
        final_temperature=1,
        **student,
    )


def paper(device: str, backbone: str | None = None) -> Settings:
    """Two whole networks. docs/method.md says where this departs from the published settings, and why."""
    return Settings(
        recipe="paper",
        backbone=backbone or "resnet34",
        tuned_blocks="all",
        warm_start=False,
        cached_views=0,
        steps=None,
        batch_size=16,
        pool_batch_size=16,
        optimizer="sgd",
        learning_rate=2e-4,
        head_learning_rate=5e-3,
        frozen_statistics=True,
        ramp_share=0.5,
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
        frozen_statistics=False,
        ramp_share=0,
        momentum=0.9,
        weight_decay=0,
        threshold=0.95,
    )


RECIPES: dict[str, Callable[[str, str | None], Settings]] = {"tune": tune, "fast": fast, "paper": paper}
