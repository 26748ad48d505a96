"""Every setting of a run. The recipes fill them in; a --config file may change any."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator
from pydantic.dataclasses import dataclass

Count = Annotated[int, Field(ge=1)]
BatchSize = Annotated[int, Field(ge=2, le=8192)]
Amount = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True, kw_only=True, config=ConfigDict(extra="forbid", allow_inf_nan=False))
class Settings:
    recipe: Literal["fast", "tune", "paper"]
    method: Literal["bvcr", "cmsda", "st", "fixmatch", "ent", "mme"] = "bvcr"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 123
    new_classes: tuple[str, ...] = ()
    """Names that look like a misspelling of another class, and are not."""

    backbone: str
    weights: Path | None = None
    """A file to read the backbone's weights from, instead of downloading them."""
    image_size: Annotated[int, Field(ge=16, le=1024)] = 224
    tuned_blocks: Annotated[int, Field(ge=0)] | Literal["all"]
    """How much of the backbone each branch trains. The rest is the frozen, shared trunk."""
    warm_start: bool
    """Start linear heads from a fit to frozen features. Otherwise they are random two-layer MLPs."""
    use_guide: bool = True
    """Whether the warm start labels the pool for BVCR and CMSDA. Otherwise they start from S+T."""
    augmentation: Literal["bvcr", "cmsda"] = "bvcr"
    """Which paper's weak and strong views."""
    labelled_augmentation: bool = True
    """Whether labelled images are seen in their weak and strong views too."""
    cached_views: Annotated[int, Field(ge=0, le=32)]
    """Strong views of each image whose trunk outputs are cached. 0 augments afresh at every step."""

    steps: Count | None
    """None runs `epochs` passes over the source."""
    epochs: Count = 100
    batch_size: BatchSize
    """Images from the source, and from the labelled target, in a step."""
    pool_batch_size: BatchSize
    optimizer: Literal["sgd", "adam"]
    learning_rate: Amount
    head_learning_rate: Amount
    warmup_steps: Annotated[int, Field(ge=0)] = 0
    momentum: Annotated[float, Field(ge=0, lt=1)]
    weight_decay: Amount
    checkpoint_seconds: Amount = 60
    select_on_validation: bool = False
    """Where there are validation images, keep the epoch that does best on them and not the last."""
    validation_shots: Annotated[int, Field(ge=0)] = 0
    """Validation images to draw for each class, where no standard list gives them."""

    threshold: Share
    """A pseudo-label counts from this confidence on."""
    intra_weight: Amount = 1
    """The paper's lambda. 0 turns Intra-CR off."""
    inter_weight: Amount = 1
    """0 turns Inter-CR off."""
    teaching: Literal["alternating", "simultaneous", "source-teaches", "target-teaches"] = "alternating"
    final_temperature: Annotated[float, Field(gt=0)] = 1.5
    distribution_alignment: bool = True
    guide_weight: Share = 0.5
    """With a warm start, the share of a pseudo-label that comes from it and not from the teacher."""

    unlabelled_weight: Amount = 1
    """Of the pseudo-label loss in FixMatch, and in CMSDA, where it is lambda 2."""
    entropy_weight: Amount = 0.1
    """For ENT and MME."""
    contrastive_weight: Amount = 0.1
    """CMSDA's lambda 1."""
    contrastive_temperature: Annotated[float, Field(gt=0)] = 0.1
    mixing: Literal["mixup", "cutmix"] = "mixup"
    mix_alpha: Annotated[float, Field(gt=0)] = 0.2
    ema_decay: Share = 0.999

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.tuned_blocks == "all" and self.cached_views:
            raise ValueError("with tuned_blocks = 'all' there is no trunk to cache: set cached_views = 0")
        if self.tuned_blocks == 0 and self.cached_views and not self.warm_start:
            raise ValueError(
                "cached features suit only linear heads: keep warm_start, or set cached_views = 0"
            )
        if self.mixing == "cutmix" and self.tuned_blocks != "all":
            raise ValueError("cutmix needs whole images in each branch: use the paper recipe")
        if self.validation_shots and not self.select_on_validation:
            raise ValueError("validation_shots are only read with select_on_validation = true")
        return self
