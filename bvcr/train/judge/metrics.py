"""What metrics.json holds. docs/formats.md describes each key; earlier formats lack the optional ones."""

from typing import NotRequired, TypedDict


class Estimate(TypedDict):
    """Accuracy in percent, with a 95% interval."""

    accuracy: float
    low: float
    high: float
    images: int


class Selected(TypedDict):
    step: int
    accuracy: float


class ImageCounts(TypedDict):
    source: int
    labeled: int
    validation: NotRequired[int]
    pool: int
    scored: int
    unrelated: int
    skipped: int


class Scores(TypedDict):
    """In percent, on the held-out labels. None where there are none."""

    accuracy: float | None
    baseline_accuracy: float | None
    calibration_error: float | None


class Metrics(Scores):
    estimate: Estimate | None
    selected: NotRequired[Selected | None]
    images: ImageCounts
    sample: bool
    device: str
    precision: NotRequired[str]
    steps: NotRequired[int]
    seconds: float
