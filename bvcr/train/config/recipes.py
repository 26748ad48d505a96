"""The three recipes: each gives every setting a value."""

import dataclasses
from collections.abc import Callable

from bvcr.train.config.settings import Settings

SMALL_BACKBONE = "dinov2-s"


def fast(device: str) -> Settings:
    """Two linear heads on a frozen backbone."""
    return Settings(
        recipe="fast",
        backbone="siglip2-b",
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


def tune(device: str) -> Settings:
    """As `fast`, and each branch trains its own copy of the upper blocks."""
    return dataclasses.replace(
        fast(device),
        recipe="tune",
        backbone=SMALL_BACKBONE,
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
