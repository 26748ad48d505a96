"""Classifying images with an exported model."""

import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bvcr.errors import BvcrError, NotFiniteError, UsageError
from bvcr.images import ImageSource, Pixels
from bvcr.images.many import Decoded, decode, decode_all
from bvcr.images.sources import Channels, Given, expand
from bvcr.model_card import INT8_CONVOLUTIONS_KEY, SEEN_IMAGES_KEY, ModelCard
from bvcr.parallel import map_ahead, worker_count
from bvcr.runtime.cpu import LONE_THREADS, BulkOrLone
from bvcr.runtime.cuda import BATCHES_AT_ONCE, Padded, replayed
from bvcr.runtime.sessions import CUDA_NEEDS, ModelFile, ModelSource, Outputs, Runner, device_of, runner
from bvcr.seen_images import SeenImages

UNCERTAIN_BELOW = 0.7
"""Where an answer must be called sure or not, and the user has set no threshold."""

Verdict = Literal["sure", "uncertain", "unknown"]
_Arguments = tuple[ModelFile, str, int | None, int | None]

_LARGEST_SMALL_IMAGE = 160
_CUDA_BATCH_SIZE = 64


class Opinion(NamedTuple):
    """What one of the models in the file says on its own."""

    model: str
    label: str
    confidence: float


@dataclass(frozen=True)
class Prediction:
    """The answer for one image. If it could not be read, `error` says why and `top` is empty."""

    path: str | None
    top: tuple[tuple[str, float], ...] = ()
    """(class, probability), most likely first."""
    error: str | None = None
    opinions: tuple[Opinion, ...] = ()
    unknown: bool | None = None
    """Whether it seems to belong to no class. None if the model cannot tell."""
    unknown_score: float | None = None
    """From 0 to 1, and higher the less it is like any class."""

    @property
    def label(self) -> str | None:
        return self.top[0][0] if self.top else None

    @property
    def confidence(self) -> float | None:
        return self.top[0][1] if self.top else None

    def is_uncertain(self, min_confidence: float = UNCERTAIN_BELOW) -> bool | None:
        return self.top[0][1] < min_confidence if self.top else None

    def verdict(self, min_confidence: float = UNCERTAIN_BELOW) -> Verdict | None:
        """None for an image that could not be read."""
        if not self.top:
            return None
        return "unknown" if self.unknown else "uncertain" if self.is_uncertain(min_confidence) else "sure"


def rank_classes(
    probabilities: NDArray[np.float32], classes: Sequence[str], top_k: int
) -> tuple[tuple[str, float], ...]:
    best = np.argsort(-probabilities, kind="stable")[:top_k]
    return tuple((classes[index], float(probabilities[index])) for index in best)


class Classifier:
    """An exported model, ready to predict. One instance may serve several threads, be pickled, or be forked.

    On the CPU, `workers` batches run at once. The default, one for each core, classifies the most images
    in a second; 1 gives all the cores to one batch. On CUDA, a `batch_size` of 1 replays a captured graph.
    """

    def __init__(
        self,
        model: ModelSource = "model.onnx",
        *,
        device: str = "auto",
        batch_size: int | None = None,
        workers: int | None = None,
    ) -> None:
        if any(count is not None and count < 1 for count in (batch_size, workers)):
            raise UsageError("batch_size and workers must be at least 1.")
        self._open(ModelFile.read(model), device, batch_size, workers)

    def __getstate__(self) -> _Arguments:
        return self._arguments

    def __setstate__(self, arguments: _Arguments) -> None:
        self._open(*arguments)

    def _open(self, file: ModelFile, device: str, batch_size: int | None, workers: int | None) -> None:
        self._arguments, cores = (file, device, batch_size, workers), worker_count()
        self._workers = min(workers or cores, cores)
        self._model, threads = file.name, cores - self._workers + 1
        session, problem = file.open(device, threads)
        metadata = session.get_modelmeta().custom_metadata_map
        self.card = ModelCard.from_metadata(metadata, file.name)
        self.classes = self.card.classes
        self._seen = metadata.get(SEEN_IMAGES_KEY)
        if session.get_outputs()[0].shape[-1] != len(self.classes):
            raise BvcrError(f"{file.name} is damaged: its class names do not fit its output.")
        self._run: Runner
        self.device, side = device_of(session), self.card.image_size
        if self.device == "cuda":
            self.batch_size = batch_size or _CUDA_BATCH_SIZE
            try:
                run = runner(session)
                run = replayed(run, file.open_for_replay, side) if self.batch_size == 1 else run
                self._run, self._workers = Padded(run, self.batch_size, side), BATCHES_AT_ONCE
            except Exception as error:  # ONNX Runtime's exception types share no base class.
                problem = f"Its first batch failed with: {' '.join(str(error).split())[-300:]}. {CUDA_NEEDS}"
                self.device, (session, _) = "cpu", file.open("cpu", threads)
        if self.device == "cpu":
            if device == "cuda":
                raise BvcrError(
                    f"CUDA was asked for, but ONNX Runtime cannot use a GPU. {problem or CUDA_NEEDS}\n"
                    "Or use --device cpu."
                )
            # One image stays in a core's cache. But small ones, and int8 convolutions, await the weights.
            is_light = side <= _LARGEST_SMALL_IMAGE or INT8_CONVOLUTIONS_KEY in metadata
            self.batch_size = batch_size or (4 if is_light else 1)
            self._run = runner(session)
            if threads < (more := min(cores, LONE_THREADS)):
                self._run = BulkOrLone(self._run, lambda: runner(file.open("cpu", more)[0]))
        self.fallback = problem and f"Using the CPU, as ONNX Runtime cannot use the GPU. {problem}"
        """Why a GPU that is there goes unused, or None."""
        self._process = os.getpid()

    def _open_again_in_a_fork(self) -> None:
        """The sessions' threads and locks are the parent's."""
        if self._process != os.getpid():
            self._open(*self._arguments)

    @property
    def seen(self) -> SeenImages | None:
        """The files that it was trained on, if the model records them."""
        return SeenImages.decode(self._seen) if self._seen else None

    def predict(
        self, images: Given | Iterable[Given], *, top_k: int = 5, channels: Channels | None = None
    ) -> list[Prediction]:
        """One prediction for each image, in order: files, folders, bytes, open files, PIL images and arrays.

        An array in colour needs its `channels`: "rgb", or "bgr" for OpenCV's.
        """
        return list(self.stream(images, top_k=top_k, channels=channels))

    def predict_batch(self, images: Sequence[ImageSource], top_k: int) -> list[Prediction]:
        """In one run of the graph, and on the caller's thread."""
        return self._classify([(None, decode(image, self.card.image_size)) for image in images], top_k)

    def stream(
        self, images: Given | Iterable[Given], *, top_k: int = 5, channels: Channels | None = None
    ) -> Iterator[Prediction]:
        """Like `predict`, but yields each answer as it is ready, in flat memory."""
        if top_k < 1:
            raise UsageError("top_k must be at least 1.")
        self._open_again_in_a_fork()  # Before the threads, which would each do it.
        ahead = 2 * max(self.batch_size, self._workers)
        decoded = decode_all(expand(images, channels), self.card.image_size, ahead)
        batches = iter(lambda: list(itertools.islice(decoded, self.batch_size)), [])
        classify = functools.partial(self._classify, top_k=top_k)
        for answers in map_ahead(classify, batches, ahead=self._workers + 1, threads=self._workers):
            yield from answers

    def probabilities(self, pixels: Pixels) -> NDArray[np.float32]:
        """Run the graph on uint8 images of shape (batch, size, size, 3)."""
        return self.outputs(pixels)[0]

    def outputs(self, pixels: Pixels) -> Outputs:
        """All of the graph's, where `probabilities` is the first."""
        self._open_again_in_a_fork()
        try:
            outputs = self._run(pixels)
        except Exception as error:
            raise BvcrError(f"The model failed on a batch of {len(pixels)}: {error}") from error
        if not all(np.isfinite(output).all() for output in outputs):
            overflows = " or overflows in fp16" if self.card.provenance.get("precision") == "fp16" else ""
            raise NotFiniteError(
                f"{self._model} is damaged{overflows}: its answers are not numbers. Export it again."
            )
        return outputs

    def _classify(self, batch: list[Decoded], top_k: int) -> list[Prediction]:
        readable = [pixels for _, pixels in batch if not isinstance(pixels, str)]
        rows = zip(*self.outputs(np.stack(readable)), strict=True) if readable else iter(())
        return [
            Prediction(path, error=pixels)
            if isinstance(pixels, str)
            else self._answer(path, top_k, *next(rows))
            for path, pixels in batch
        ]

    def _answer(
        self,
        path: str | None,
        top_k: int,
        mean: NDArray[np.float32],
        each: Iterable[NDArray[np.float32]] = (),
        unknown_score: np.float32 | None = None,
    ) -> Prediction:
        opinions = tuple(
            Opinion(name, *rank_classes(probabilities, self.classes, 1)[0])
            for name, probabilities in zip(self.card.provenance.get("branches", ()), each, strict=False)
        )
        score, limit = None if unknown_score is None else float(unknown_score), self.card.unknown_above
        return Prediction(
            path,
            rank_classes(mean, self.classes, top_k),
            opinions=opinions,
            unknown=None if score is None or limit is None else score > limit,
            unknown_score=score,
        )
