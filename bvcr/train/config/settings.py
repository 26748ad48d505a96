"""Every setting of a run, in a group for each concern. A config file names them without their group."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator
from pydantic.dataclasses import dataclass

from bvcr.train.config.methods import METHODS

Count = Annotated[int, Field(ge=1)]
BatchSize = Annotated[int, Field(ge=2, le=8192)]
Amount = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]

TEACHER_SIZE = 224
_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True, kw_only=True, config=_STRICT)
class DataSettings:
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 123
    new_classes: tuple[str, ...] = ()
    """Names that look like a mistake, and are classes."""
    classes: tuple[str, ...] = ()
    """The names of the classes, where there is no source."""
    from_run: Path | None = None
    """A finished run to go on from, in place of its source."""
    source_per_class: Count | Literal["all"] = "all"
    """The most images that are read from one class of one source."""
    pool_limit: Count | Literal["all"] = "all"
    """The most pool images that are taught and learnt from. The others are only classified."""
    select_on_validation: bool = False
    """Where there are validation images, keep the epoch that does best on them and not the last."""
    validation_shots: Annotated[int, Field(ge=0)] = 0
    """Validation images to draw for each class, where no standard list gives them."""

    @property
    def stands_for_source(self) -> bool:
        return bool(self.classes or self.from_run)


@dataclass(frozen=True, kw_only=True, config=_STRICT)
class ModelSettings:
    backbone: str
    weights: Path | None = None
    """A file to read the backbone's weights from, instead of downloading them."""
    image_size: Annotated[int, Field(ge=16, le=1024)] = 224
    tuned_blocks: Annotated[int, Field(ge=0)] | Literal["all"]
    """How much of the backbone each branch has for itself. The rest is the shared trunk."""
    train_trunk: bool = False
    warm_start: bool
    """Start linear heads from a fit to frozen features. Otherwise they are random two-layer MLPs."""
    frozen_statistics: bool = False
    """Whether the branches' batch normalisation keeps its pretrained statistics."""
    pool_statistics: bool = False
    """After training, take batch normalisation's statistics from the pool (AdaBN)."""

    @property
    def frozen(self) -> bool:
        """Whether only the heads train."""
        return not (self.tuned_blocks or self.train_trunk)

    @property
    def trunk_learns(self) -> bool:
        return self.train_trunk and self.tuned_blocks != "all"


@dataclass(frozen=True, kw_only=True, config=_STRICT)
class TeacherSettings:
    teacher: str = "self"
    """The backbone whose features label the pool."""
    teacher_weights: Path | None = None
    teacher_image_size: Annotated[int, Field(ge=16, le=1024)] | None = None
    """None is TEACHER_SIZE, or the model's own size where it teaches itself."""
    use_guide: bool = True
    """Whether a teacher labels the pool for BVCR and CMSDA. Otherwise they start from S+T."""
    guide_weight: Share | Literal["auto"] = 0.5
    """The teacher's share of a pseudo-label. "auto" falls from 1, the further the more the teacher errs."""


@dataclass(frozen=True, kw_only=True, config=_STRICT)
class ViewSettings:
    augmentation: Literal["bvcr", "cmsda"] = "bvcr"
    """Which paper's weak and strong views."""
    labelled_augmentation: bool = True
    """Whether labelled images are seen in their weak and strong views too."""
    cached_views: Annotated[int, Field(ge=0, le=32)]
    """Strong views of each image whose frozen features are cached. 0 augments afresh at every step."""
    safe_views: bool = False
    """Leave out the augmentations that the labelled images show to destroy a label."""
    patch_dropout: Annotated[float, Field(ge=0, lt=1)] = 0
    """The share of patches that a ViT's trunk does not see, in the views that it learns from."""
    weak_share: Share = 0
    """The share of strong views that are only weak."""


@dataclass(frozen=True, kw_only=True, config=_STRICT)
class BudgetSettings:
    steps: Count | None
    """None runs `pool_passes`, if `most_steps` is set, and otherwise `epochs` passes over the source."""
    epochs: Count = 100
    pool_passes: Count = 10
    most_steps: Count | None = None
    batch_size: BatchSize
    """Images from the source, and from the labelled target, in a step."""
    pool_batch_size: BatchSize
    checkpoint_seconds: Amount = 60


@dataclass(frozen=True, kw_only=True, config=_STRICT)
class OptimizerSettings:
    optimizer: Literal["sgd", "adam"]
    learning_rate: Amount
    head_learning_rate: Amount
    layer_decay: Share = 1
    """Each of the trunk's blocks has this share of the rate of the one above it."""
    warmup_steps: Annotated[int, Field(ge=0)] = 0
    momentum: Annotated[float, Field(ge=0, lt=1)]
    weight_decay: Amount


@dataclass(frozen=True, kw_only=True, config=_STRICT)
class PoolLossSettings:
    threshold: Share
    """A pseudo-label counts from this confidence on."""
    ramp_share: Share = 0
    """The share of the run over which the pseudo-labels' weight rises from 0."""
    soft_labels: bool = False
    """Use no threshold: sharpen each pseudo-label, and weigh it by its confidence."""
    unlabelled_weight: Amount = 1
    """Of the pool's loss in FixMatch, in CMSDA (lambda 2), and in BVCR with the teacher's labels alone."""
    entropy_weight: Amount = 0.1
    """For ENT and MME."""


@dataclass(frozen=True, kw_only=True, config=_STRICT)
class BvcrSettings:
    intra_weight: Amount = 1
    """The paper's lambda. 0 turns Intra-CR off."""
    inter_weight: Amount = 1
    """0 turns Inter-CR off."""
    teaching: Literal["alternating", "simultaneous", "source-teaches", "target-teaches"] = "alternating"
    final_temperature: Annotated[float, Field(gt=0)] = 1.5
    distribution_alignment: bool = True


@dataclass(frozen=True, kw_only=True, config=_STRICT)
class CmsdaSettings:
    contrastive_weight: Amount = 0.1
    """Lambda 1."""
    contrastive_temperature: Annotated[float, Field(gt=0)] = 0.1
    mixing: Literal["mixup", "cutmix"] = "mixup"
    mix_alpha: Annotated[float, Field(gt=0)] = 0.2
    ema_decay: Share = 0.999


@dataclass(frozen=True, kw_only=True, config=_STRICT)
class Settings(
    CmsdaSettings,
    BvcrSettings,
    PoolLossSettings,
    OptimizerSettings,
    BudgetSettings,
    ViewSettings,
    TeacherSettings,
    ModelSettings,
    DataSettings,
):
    """All the groups. Code that needs only one takes that group's type."""

    recipe: Literal["fast", "tune", "paper"]
    method: str = "bvcr"

    @property
    def on_cached_features(self) -> bool:
        return self.frozen and self.cached_views > 0

    @field_validator("method")
    @classmethod
    def _check_method(cls, name: str) -> str:
        if name not in METHODS:
            raise ValueError(f"use {', '.join(METHODS)}")
        return name

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.on_cached_features and not self.warm_start:
            raise ValueError(
                "cached features suit only linear heads: keep warm_start, or set cached_views = 0"
            )
        if self.mixing == "cutmix" and self.tuned_blocks != "all":
            raise ValueError("cutmix needs whole images in each branch: use the paper recipe")
        if self.validation_shots and not self.select_on_validation:
            raise ValueError("validation_shots are only read with select_on_validation = true")
        return self
