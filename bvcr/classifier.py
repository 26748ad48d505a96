"""Classifying images with an exported model."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bvcr.errors import BvcrError, ImageError, UsageError
from bvcr.folders import find_images
from bvcr.images import ImageSource, Pixels, load_image
from bvcr.model_card import INPUT_NAME, OUTPUT_NAME, ModelCard
from bvcr.parallel import map_ahead
from bvcr.runtime import open_session


@dataclass(frozen=True)
class Prediction:
    """The answer for one image. If it could not be read, `error` says why and `top` is empty."""

    path: str | None
    top: tuple[tuple[str, float], ...] = ()
    """(class, probability), most likely first."""
    error: str | None = None

    @property
    def label(self) -> str | None:
        return self.top[0][0] if self.top else None

    @property
    def confidence(self) -> float | None:
        return self.top[0][1] if self.top else None


def rank_classes(
    probabilities: NDArray[np.float32], classes: Sequence[str], top_k: int
) -> tuple[tuple[str, float], ...]:
    best = np.argsort(-probabilities, kind="stable")[:top_k]
    return tuple((classes[index], float(probabilities[index])) for index in best)


class Classifier:
    """An exported model, ready to predict. One instance may serve several threads."""

    def __init__(
        self,
        model: str | os.PathLike[str] = "model.onnx",
        *,
        device: str = "auto",
        batch_size: int | None = None,
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise UsageError("batch_size must be at least 1.")
        self._session, self.device = open_session(Path(model), device)
        self.card = ModelCard.from_metadata(self._session.get_modelmeta().custom_metadata_map, str(model))
        self.classes = self.card.classes
        if self._session.get_outputs()[0].shape[-1] != len(self.classes):
            raise BvcrError(f"{model} is damaged: its class names do not fit its output.")
        self.batch_size = batch_size or (64 if self.device == "cuda" else 4)

    def predict(self, images: ImageSource | Iterable[ImageSource], *, top_k: int = 5) -> list[Prediction]:
        """One prediction for each file, PIL image, and image below a folder, in order."""
        return list(self.stream(images, top_k=top_k))

    def stream(self, images: ImageSource | Iterable[ImageSource], *, top_k: int = 5) -> Iterator[Prediction]:
        """Like `predict`, but yields each answer as it is ready, in flat memory."""
        if top_k < 1:
            raise UsageError("top_k must be at least 1.")
        decoded = map_ahead(self._decode, _expand(images), ahead=max(2 * self.batch_size, 16))
        while batch := list(itertools.islice(decoded, self.batch_size)):
            readable = [pixels for _, pixels in batch if not isinstance(pixels, str)]
            rows = iter(self.probabilities(np.stack(readable)) if readable else ())
            for path, pixels in batch:
                if isinstance(pixels, str):
                    yield Prediction(path, error=pixels)
                else:
                    yield Prediction(path, rank_classes(next(rows), self.classes, top_k))

    def probabilities(self, pixels: Pixels) -> NDArray[np.float32]:
        """Run the graph on uint8 images of shape (batch, size, size, 3)."""
        try:
            return self._session.run([OUTPUT_NAME], {INPUT_NAME: pixels})[0]
        except Exception as error:  # ONNX Runtime's exception types share no base class.
            raise BvcrError(f"The model failed on a batch of {len(pixels)}: {error}") from error

    def _decode(self, source: ImageSource) -> tuple[str | None, Pixels | str]:
        """The path, and the pixels or the reason that there are none."""
        path = None if isinstance(source, Image.Image) else os.fspath(source)
        try:
            return path, load_image(source, self.card.image_size)
        except ImageError as error:
            return path, str(error)


def _expand(images: ImageSource | Iterable[ImageSource]) -> Iterator[ImageSource]:
    for source in [images] if isinstance(images, str | os.PathLike | Image.Image) else images:
        if isinstance(source, Image.Image):
            yield source
        elif isinstance(source, str | os.PathLike):
            yield from find_images(source)
        else:
            raise UsageError(f"Expected paths or PIL images, not {type(source).__name__}.")
