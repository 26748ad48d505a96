"""Times prediction inside one process, once the model is loaded. Needs no data and no network."""

import contextlib
import io
import tempfile
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from unittest.mock import patch

import click
import numpy as np
import torch

import plain_prediction
from bvcr import Classifier
from bvcr.cli.common import Command
from bvcr.images import many
from bvcr.images.sources import expand
from bvcr.parallel import map_ahead, worker_count
from bvcr_export.graph import halved
from pictures import write_domain
from timing import in_turns, print_header, print_row, timed
from untrained import random_model, write_model

_SINGLE_CALLS = 100


@dataclass(frozen=True)
class Bench:
    scratch: Path
    device: str
    size: str
    files: int
    repeats: int

    @cached_property
    def images(self) -> Path:
        return write_domain(self.scratch / "images", self.files)

    @cached_property
    def full(self) -> Path:
        return write_model(self.scratch / "fp32.onnx", model_size=self.size)

    @cached_property
    def best(self) -> Path:
        on_gpu = self.device == "cuda"
        return write_model(self.scratch / "fp16.onnx", "fp16", model_size=self.size) if on_gpu else self.full

    @cached_property
    def classifier(self) -> Classifier:
        return Classifier(self.best, device=self.device)

    def compare(
        self, work: str, baseline: Callable[[], object], ours: Callable[[], object], calls: int = 1
    ) -> None:
        def seconds_each(job: Callable[[], object]) -> float:
            return sum(timed(job) for _ in range(calls)) / calls

        jobs: dict[str, Callable[[], float]] = {
            "baseline": partial(seconds_each, baseline),
            "ours": partial(seconds_each, ours),
        }
        print_row(work, *(each[1:] for each in in_turns(jobs, 1 + self.repeats).values()))

    def plain_loop(self, files: list[Path]) -> Callable[[], None]:
        run, side = plain_prediction.load(self.device, str(self.full)), self.classifier.card.image_size

        def loop() -> None:
            with contextlib.redirect_stdout(io.StringIO()):
                plain_prediction.classify(run, files, plain_prediction.batch_size(self.device), side)

        return loop

    def decode(self, side: int, cores_for_processes: int = many.CORES_FOR_PROCESSES) -> None:
        with patch.object(many, "CORES_FOR_PROCESSES", cores_for_processes):
            deque(many.decode_all(expand(self.images, None), side, ahead=64), 0)

    def model_alone(self, classifier: Classifier) -> None:
        count, side = classifier.batch_size, classifier.card.image_size
        batch = np.random.default_rng(0).integers(256, size=(count, side, side, 3), dtype=np.uint8)
        deque(map_ahead(classifier.outputs, [batch] * (self.files // count), 2 * worker_count()), 0)

    def jpegs(self) -> None:
        plain, ours = (
            self.plain_loop(sorted(self.images.rglob("*.jpg"))),
            partial(self.classifier.predict, self.images),
        )
        self.compare(f"{self.files} small JPEGs, `{self.size}`, against the plain loop", plain, ours)

    def one(self) -> None:
        file = next(self.images.rglob("*.jpg"))
        plain, classifiers = self.plain_loop([file]), {"": self.classifier}
        if self.device == "cuda":
            classifiers[", `batch_size=1`"] = Classifier(self.best, device="cuda", batch_size=1)
        for how, classifier in classifiers.items():
            work = f"One image, `{self.size}`{how}, against the plain loop"
            self.compare(work, plain, partial(classifier.predict, file), _SINGLE_CALLS)

    def decoding(self) -> None:
        def one_by_one() -> None:
            deque((many.decode(source, 126) for _, source in expand(self.images, None)), 0)

        for way, cores in (("threads", worker_count() + 1), ("processes", 1)):
            work = f"Decoding {self.files} small JPEGs on {worker_count()} {way}, against one"
            self.compare(work, one_by_one, partial(self.decode, 126, cores))

    def parts(self) -> None:
        classifier = self.classifier

        def in_turn() -> None:
            self.decode(classifier.card.image_size)
            self.model_alone(classifier)

        work = f"{self.files} small JPEGs, `{self.size}`, against decoding alone and then the model alone"
        self.compare(work, in_turn, partial(classifier.predict, self.images))

    def against_torch(self) -> None:
        choices, on_gpu = {"recipe": "fast", "backbone": "dinov2-s"}, self.device == "cuda"
        file = write_model(self.scratch / "224.onnx", "fp16" if on_gpu else "fp32", **choices)
        model, side = random_model(**choices)
        model, count = (halved(model) if on_gpu else model).to(self.device), 256 if on_gpu else 4
        batch = torch.zeros(count, side, side, 3, dtype=torch.uint8)
        self.compare(
            f"DINOv2-S at 224 px alone, on {self.files} images, against torch",
            lambda: [model(batch.to(self.device))[0].cpu() for _ in range(self.files // count)],
            partial(self.model_alone, Classifier(file, device=self.device)),
        )


PARTS = {
    "jpegs": Bench.jpegs,
    "one": Bench.one,
    "decoding": Bench.decoding,
    "parts": Bench.parts,
    "torch": Bench.against_torch,
}


@click.command(cls=Command)
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", show_default=True)
@click.option("--part", "parts", multiple=True, type=click.Choice(list(PARTS)), help="Default: all.")
@click.option("--model-size", type=click.Choice(["small", "medium"]), default="medium", show_default=True)
@click.option("--files", type=click.IntRange(min=64), default=2048, show_default=True)
@click.option("--repeats", type=click.IntRange(min=1), default=3, show_default=True)
def main(device: str, parts: tuple[str, ...], model_size: str, files: int, repeats: int) -> None:
    """Each job runs once before it is timed."""
    print_header("pillow")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), device, model_size, files, repeats)
        for part in parts or PARTS:
            PARTS[part](bench)


if __name__ == "__main__":
    main()
