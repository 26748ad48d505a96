"""A smaller model beside the fp32 one, on the run's target images. No label of theirs is read."""

import os
import random
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bvcr import BvcrError, Classifier
from bvcr.console import Reporter
from bvcr.errors import ImageError
from bvcr.images import Pixels, load_image
from bvcr.intervals import Z_ONE_SIDED_95
from bvcr.parallel import core_count, map_ahead
from bvcr.results import read_table
from bvcr.runtime.sessions import Outputs
from bvcr.train import Run

CALIBRATION_IMAGES = 64
CHECK_IMAGES = 256
LARGEST_LOSS = 0.5


@dataclass(frozen=True, kw_only=True)
class Comparison:
    images: int
    device: str
    agreement: float
    """The percentage of images that get the same class."""
    expected_loss: float
    """Points of accuracy, were fp32's probabilities the true chances."""
    loss_error: float
    """The standard error of that."""
    rates: tuple[float, float]
    """Images a second: fp32's, then the smaller model's."""
    megabytes: tuple[float, float]
    unknown_shift: float = 0
    """How far rounding raises the score for no class, among the images nearest to its threshold."""

    @property
    def clearly_worse(self) -> bool:
        return self.expected_loss - Z_ONE_SIDED_95 * self.loss_error > LARGEST_LOSS

    def __str__(self) -> str:
        return (
            f"{self.megabytes[1]:.1f} MB against fp32's {self.megabytes[0]:.1f}, and "
            f"{self.rates[1]:.0f} images a second on {self.device} against {self.rates[0]:.0f}. "
            f"It agrees with fp32 on {self.agreement:.1f}% of {self.images} target images, "
            f"for an expected loss of {self.expected_loss:.1f} points of accuracy."
        )


def target_images(run: Run) -> tuple[Pixels, Pixels]:
    """Pool images to calibrate on, and to check on. They overlap only in a small pool."""
    paths = [row["path"] for row in read_table(run.predictions_file)]
    paths = random.Random(0).sample(paths, min(len(paths), CALIBRATION_IMAGES + CHECK_IMAGES))
    size = run.plan.settings.image_size

    def read(path: str) -> Pixels:
        try:
            return load_image(path, size)
        except ImageError as error:
            raise BvcrError(
                f"fp16 and int8 are checked on the run's target images, and {path} cannot be read: {error}. "
                "Put the images back, or export in fp32."
            ) from error

    pixels = np.stack(list(map_ahead(read, paths, ahead=32)))
    return pixels[:CALIBRATION_IMAGES], pixels[-CHECK_IMAGES:]


def compare(full: Path, reduced: Path, images: Pixels, device: str, reporter: Reporter) -> Comparison:
    original, smaller = Classifier(full, device=device), Classifier(reduced, device=device)
    (exact, _, *exact_scores), full_rate = _run(original, images, reporter)
    (rough, _, *rough_scores), rate = _run(smaller, images, reporter)
    shift = 0.0
    if (threshold := original.card.unknown_above) is not None:
        nearest = np.abs(exact_scores[0] - threshold).argsort()[: max(1, len(images) // 10)]
        shift = float(np.median((rough_scores[0] - exact_scores[0])[nearest]))
    chances = np.take_along_axis(exact, rough.argmax(axis=1)[:, None], axis=1)[:, 0]
    losses = 100 * (exact.max(axis=1) - chances)
    return Comparison(
        images=len(images),
        device=smaller.device,
        agreement=100 * float((exact.argmax(axis=1) == rough.argmax(axis=1)).mean()),
        expected_loss=float(losses.mean()),
        loss_error=float(losses.std() / np.sqrt(len(losses))),
        rates=(full_rate, rate),
        megabytes=(os.path.getsize(full) / 1e6, os.path.getsize(reduced) / 1e6),
        unknown_shift=shift,
    )


def _run(classifier: Classifier, images: Pixels, reporter: Reporter) -> tuple[Outputs, float]:
    batches = [
        images[start:][: classifier.batch_size] for start in range(0, len(images), classifier.batch_size)
    ]
    classifier.probabilities(batches[0])  # The first run pays for setting up.
    start = time.perf_counter()
    outputs = map_ahead(classifier.outputs, batches, 2 * core_count())
    parts = zip(*reporter.track(outputs, "Comparing", len(batches)), strict=True)
    return list(map(np.concatenate, parts)), len(images) / (time.perf_counter() - start)
