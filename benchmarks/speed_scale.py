"""Times every interface on small and large inputs. A tiny backbone leaves only the work around the model."""

import asyncio
import json
import os
import re
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import click
import httpx
import torch

from bvcr import Classifier
from bvcr.cli.common import Command
from bvcr.train import Run
from bvcr_app.web import value
from pictures import write_patterns
from speed_serve import CLIENTS, listening, load
from timing import bvcr, hardware, python, spread, timed
from untrained import write_weights


class Size(NamedTuple):
    source: int
    target: int
    classes: int


SIZES = {"small": Size(200, 200, 8), "images": Size(10_000, 10_000, 50), "classes": Size(6000, 6000, 1000)}
UPLOADS = 1000
_CONFIG = 'backbone = "test_vit"\nweights = "tiny.safetensors"\nimage_size = 32\n'
_TASK = "--source=source", "--target=target", "--config=tiny.toml"
_COMMANDS = {
    "`bvcr-train`": ("train", *_TASK, "--out=cold"),
    "`bvcr-train --recipe fast`": ("train", *_TASK, "--recipe=fast", "--out=fast"),
    "`bvcr-suggest`, warm cache": ("suggest", *_TASK, "--output=suggested.csv"),
    "`bvcr-export`": ("export", "model.onnx", "--run=cold"),
    "`bvcr-predict`": ("predict", "target"),
    "`bvcr-predict --sort-into`": ("predict", "target", "--sort-into=sorted"),
    "`bvcr-evaluate`, with its page": ("evaluate", "fresh", "--output=scores.html"),
}
Timings = Iterator[tuple[str, float]]


def write_inputs(size: Size) -> None:
    write_patterns(Path("source"), size.source, size.classes, haze=0)
    write_patterns(Path("target"), size.target, size.classes, haze=0.3)
    write_patterns(Path("fresh"), size.target, size.classes, haze=0.31)
    torch.manual_seed(0)
    write_weights(Path("tiny.safetensors"), "test_vit", img_size=32)
    Path("tiny.toml").write_text(_CONFIG)


def commands() -> Timings:
    for work, (name, *arguments) in _COMMANDS.items():
        yield work, timed(partial(python, *bvcr(name), *arguments))
    yield "`Classifier().predict`", timed(lambda: Classifier().predict("target"))
    bodies = [file.read_bytes() for file in Path("target").rglob("*.jpg")]
    with listening(*bvcr("serve"), "--port", "PORT") as port:
        yield f"`bvcr-serve`, {CLIENTS} clients", timed(lambda: asyncio.run(load(port, bodies, CLIENTS)))


def app() -> Timings:
    start = time.perf_counter()
    with (
        listening(*bvcr("app"), *_TASK, "--port", "PORT") as port,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers={"X-Tab": "a"}, timeout=None) as page,
    ):

        def view(name: str) -> str:
            return "".join(page.get("/labels/view", params={"view": name}).raise_for_status().json().values())

        def label_one() -> None:
            changes = {re.findall(r'data-image="(.*?)"', view("one"))[0]: ("", value("kind 0"))}
            action = {"id": json.dumps(changes), "do": "label", "changes": changes}
            assert page.post("/labels/act", json=action).json() == {"refusal": ""}

        def classify() -> None:
            files = sorted(Path("target").rglob("*.jpg"))
            for number in range(UPLOADS):
                body = files[number % len(files)].read_bytes()
                page.post(f"/batch/files/{number}", params={"name": number, "size": len(body)}, content=body)
            while page.get("/batch/predictions.csv").is_error:
                time.sleep(0.1)

        while "Adapted to" not in view("one"):
            time.sleep(0.5)
        yield "The app, from its start to its first suggestions", time.perf_counter() - start
        yield (
            "The app, showing an image and saving its label",
            statistics.median(timed(label_one) for _ in range(9)),
        )
        yield "The app's slowest view", max(timed(partial(view, x)) for x in ("sheet", "gallery", "classes"))
        yield f"The app, classifying {UPLOADS} uploads", timed(classify)


@click.command(cls=Command)
@click.option("--size", "names", multiple=True, type=click.Choice(list(SIZES)), help="Default: all.")
def main(names: tuple[str, ...]) -> None:
    """Needs no data and no network."""
    columns = []
    for size in map(SIZES.__getitem__, names or SIZES):
        with (
            tempfile.TemporaryDirectory() as scratch,
            chdir(scratch),
            patch.dict(os.environ, BVCR_CACHE=os.path.join(scratch, "cache")),
        ):
            write_inputs(size)
            column = {"Work": f"{size.source + size.target:,} images, {size.classes:,} classes", "---": "---"}
            column |= {work: spread([seconds]) for part in (commands, app) for work, seconds in part()}
            scores = "{accuracy:.1f} ({baseline_accuracy:.1f})".format_map(Run(Path("cold")).metrics)
            columns.append(column | {"Accuracy (labels alone)": scores})
    click.echo(f"{hardware('torch')}\n")
    for work in columns[0]:
        click.echo(f"| {work} | {' | '.join(column[work] for column in columns)} |")


if __name__ == "__main__":
    main()
