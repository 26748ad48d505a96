"""What metrics.json holds. docs/formats.md describes each key; earlier formats lack the optional ones."""

from typing import NotRequired, TypedDict


class Estimate(TypedDict):
    """Accuracy in percent, with a 95% interval."""

    accuracy: float
    low: float
    high: float
    images: int


class Gain(TypedDict):
    """Of the model over S+T, as estimated, in points with a 95% interval."""

    baseline: float
    points: float
    low: float
    high: float


class Unknown(TypedDict):
    """The pool's images that seem to belong to no class."""

    images: int
    groups: list[int]
    """The sizes of the groups of like ones."""


class Selected(TypedDict):
    step: int
    accuracy: float


class ImageCounts(TypedDict):
    source: int
    labeled: int
    validation: NotRequired[int]
    pool: int
    taught: NotRequired[int]
    kept_back: NotRequired[int]
    scored: int
    unrelated: int
    no_class: NotRequired[int]
    remembered: NotRequired[int]
    skipped: int


class Teaching(TypedDict):
    backbone: str
    trust: float
    names_weight: float | None
    accuracy: float | None
    stands_in: NotRequired[bool]
    unsteadiness: NotRequired[float | None]
    shortfall: NotRequired[float | None]


class Unseen(TypedDict):
    """The pool's images that training never saw and that have a held-out label."""

    accuracy: float
    images: int


class Metrics(TypedDict):
    accuracy: float | None
    baseline_accuracy: float | None
    calibration_error: float | None
    unseen: NotRequired[Unseen | None]
    estimate: Estimate | None
    no_estimate: NotRequired[str | None]
    gain: NotRequired[Gain | None]
    unknown: NotRequired[Unknown | None]
    teacher: NotRequired[Teaching | None]
    unlabelled_classes: NotRequired[list[str]]
    unanswered_classes: NotRequired[list[str]]
    unsafe_views: NotRequired[list[str]]
    selected: NotRequired[Selected | None]
    images: ImageCounts
    sample: bool
    device: str
    precision: NotRequired[str]
    steps: NotRequired[int]
    seconds: float
