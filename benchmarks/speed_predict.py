"""Times whole bvcr-predict processes beside plain loops. Needs no data and no network."""

import functools
import importlib.util
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np

import plain_prediction
from bvcr import Classifier
from bvcr.cli.common import Command
from pictures import PHONE, write_domain
from timing import bvcr, in_turns, print_header, print_row, python, spread, timed
from untrained import write_model

Job = Callable[[], float]
COMMANDS = ("train", "export", "predict", "evaluate", "suggest", "benchmark", "serve", "app")
PHONE_FILES = 200


@dataclass(frozen=True)
class Bench:
    scratch: Path
    device: str
    files: int
    repeats: int
    backbone: str

    @property
    def reduced(self) -> str:
        return "fp16" if self.device == "cuda" else "int8"

    def model(self, recipe: str, precision: str = "fp32") -> Path:
        file = self.scratch / f"{recipe}-{precision}.onnx"
        backbone = {"backbone": self.backbone} if recipe == "fast" else {}
        return file if file.exists() else write_model(file, precision, recipe=recipe, **backbone)

    @functools.cached_property
    def small(self) -> Path:
        return write_domain(self.scratch / "small", self.files)

    def ours(self, model: Path, images: Path) -> Job:
        return lambda: timed(
            lambda: python(*bvcr("predict"), images, "--model", model, "--device", self.device)
        )

    def plain(self, model: Path, images: Path, engine: str | None = None) -> Job:
        size = Classifier(model, device="cpu").card.image_size
        arguments = plain_prediction.__file__, engine or self.device, model, images, size
        # OpenVINO sends no telemetry where CI is set.
        return lambda: timed(lambda: python(*arguments, environment=os.environ | {"CI": "true"}))

    def model_alone(self, model: Path) -> Job:
        """Timed on a tenth as many images, and scaled."""
        size = plain_prediction.batch_size(self.device)
        batch = np.random.default_rng(0).integers(256, size=(size, 224, 224, 3), dtype=np.uint8)
        count = max(1, self.files // size // 10)

        def job() -> float:
            run = plain_prediction.load(self.device, str(model))
            run(batch)
            return timed(lambda: [run(batch) for _ in range(count)]) * self.files / (count * size)

        return job

    def students(self) -> None:
        earlier = write_model(self.scratch / "earlier.onnx", recipe="fast", backbone="dinov2-s")
        jobs = {"earlier": self.ours(earlier, self.small)}
        for size in ("medium", "small"):
            model = write_model(self.scratch / f"{size}.onnx", model_size=size)
            jobs |= {size: self.ours(model, self.small), f"plain {size}": self.plain(model, self.small)}
        seconds = in_turns(jobs, self.repeats)
        for size in ("medium", "small"):
            work = f"{self.files} small JPEGs, `{size}`, fp32"
            print_row(work, seconds[f"plain {size}"], seconds[size])
            print_row(
                f"{work}, against bvcr-predict with DINOv2-S at 224 px", seconds["earlier"], seconds[size]
            )

    def openvino(self) -> None:
        for size, precision in (("medium", "int8"), ("small", "fp32")):
            full, best = (
                write_model(self.scratch / f"{x}.onnx", x, model_size=size) for x in ("fp32", precision)
            )
            jobs = {"plain": self.plain(full, self.small, "openvino"), "ours": self.ours(best, self.small)}
            work = f"{self.files} small JPEGs, `{size}`, {precision}, against the loop with OpenVINO"
            print_row(work, *in_turns(jobs, self.repeats).values())

    def cold(self) -> None:
        arguments = *bvcr("predict"), write_domain(self.scratch / "one", 1), "--model", self.model("tune")
        jobs: dict[str, Job] = {
            device: functools.partial(timed, functools.partial(python, *arguments, "--device", device))
            for device in ("cpu", "auto")
        }
        print_row("One image from cold, `--device auto` against `cpu`", *in_turns(jobs, 5).values())

    def frozen(self) -> None:
        full = self.model("fast")
        jobs = {
            "alone": self.model_alone(full),
            "plain": self.plain(full, self.small),
            "fp32": self.ours(full, self.small),
            "reduced": self.ours(self.model("fast", self.reduced), self.small),
        }
        seconds = in_turns(jobs, self.repeats)
        work = f"{self.files} small JPEGs, {self.backbone}"
        print_row(f"{work}, fp32, against `session.run` alone", seconds["alone"], seconds["fp32"])
        print_row(f"{work}, fp32", seconds["plain"], seconds["fp32"])
        print_row(f"{work}, {self.reduced}", seconds["plain"], seconds["reduced"])

    def phone(self) -> None:
        full, images = self.model("tune"), write_domain(self.scratch / "phone", PHONE_FILES, PHONE)
        seconds = in_turns({"plain": self.plain(full, images), "ours": self.ours(full, images)}, self.repeats)
        print_row(f"{PHONE_FILES} 12-megapixel JPEGs, `medium`, fp32", *seconds.values())

    def resnets(self) -> None:
        full = self.model("paper")
        jobs = {
            "ours": self.ours(self.model("paper", self.reduced), self.small),
            "": self.plain(full, self.small),
        }
        if self.device == "cpu" and importlib.util.find_spec("openvino"):
            jobs[", against OpenVINO"] = self.plain(full, self.small, "openvino")
        seconds = in_turns(jobs, self.repeats)
        ours = seconds.pop("ours")
        for against, baseline in seconds.items():
            print_row(f"{self.files} small JPEGs, two ResNet-34s, {self.reduced}{against}", baseline, ours)

    def start(self) -> None:
        full, one = self.model("fast"), write_domain(self.scratch / "one", 1)
        seconds = in_turns(
            {"plain": self.plain(full, one), "ours": self.ours(full, one)}, 2 * self.repeats + 1
        )
        print_row("One image, from a cold start", *seconds.values())
        helps = {
            name: functools.partial(timed, functools.partial(python, *bvcr(name), "--help"))
            for name in COMMANDS
        }
        name, slowest = max(in_turns(helps, 5).items(), key=lambda item: np.median(item[1]))
        click.echo(f"| The slowest `--help` (bvcr-{name}) | | {spread(slowest)} | |")


PARTS = {
    "students": Bench.students,
    "openvino": Bench.openvino,
    "cold": Bench.cold,
    "frozen": Bench.frozen,
    "phone": Bench.phone,
    "resnets": Bench.resnets,
    "start": Bench.start,
}


@click.command(cls=Command)
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", show_default=True)
@click.option("--part", "parts", multiple=True, type=click.Choice(list(PARTS)), help="Default: all.")
@click.option("--files", type=click.IntRange(min=1), default=2000, show_default=True)
@click.option("--repeats", type=click.IntRange(min=1), default=3, show_default=True)
@click.option("--backbone", default="siglip2-b", show_default=True, help="Of the `fast` model.")
def main(device: str, parts: tuple[str, ...], files: int, repeats: int, backbone: str) -> None:
    """Unless a row says otherwise, its baseline is a plain Pillow and ONNX Runtime loop on the fp32 file."""
    print_header("pillow")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), device, files, repeats, backbone)
        for part in parts or [x for x in PARTS if x != "openvino" or importlib.util.find_spec(x)]:
            PARTS[part](bench)


if __name__ == "__main__":
    main()
