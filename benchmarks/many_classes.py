"""Accuracy with hundreds of classes, each of which is two of Office-31's kinds side by side."""

import itertools
import tempfile
from pathlib import Path
from random import Random

import click
import numpy as np
from PIL import Image

from bvcr.cli.common import Command, device_option
from bvcr.folders import find_images
from bvcr.images import load_image
from bvcr.train import train
from bvcr.train.data.domains import class_root, subfolders

_SIDE = 126
_PER_CLASS = {"webcam": 5, "amazon": 8}


def write_pairs(domain: Path, out: Path, classes: int) -> None:
    kinds = {
        folder.name: [load_image(file, _SIDE) for file in find_images(folder)]
        for folder in subfolders(class_root(domain))
    }
    pairs, rng = Random(0).sample(list(itertools.combinations(sorted(kinds), 2)), classes), Random(1)
    for pair, number in itertools.product(pairs, range(_PER_CLASS[domain.name])):
        (folder := out / domain.name / " and ".join(pair)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.hstack([rng.choice(kinds[kind]) for kind in pair])).save(folder / f"{number}.jpg")


@click.command(cls=Command)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--classes", "counts", type=click.IntRange(2, 465), multiple=True, default=[100, 450])
@device_option
def main(data: Path, counts: tuple[int, ...], device: str) -> None:
    """DATA holds office31/. The default student teaches itself, so that all three have one backbone."""
    click.echo("| Classes | Labels alone | The teacher | The model |\n|---|---|---|---|")
    for classes in counts:
        with tempfile.TemporaryDirectory() as scratch:
            for domain in _PER_CLASS:
                write_pairs(data / "office31" / domain, root := Path(scratch, "data"), classes)
            metrics = train(
                data=root,
                target="amazon",
                out=Path(scratch, "run"),
                teacher="self",
                teacher_image_size=_SIDE,
                device=device,
                quiet=True,
            ).metrics
        assert metrics["teacher"]
        scores = metrics["baseline_accuracy"], metrics["teacher"]["accuracy"], metrics["accuracy"]
        click.echo(f"| {classes} | {' | '.join(f'{score:.1f}' for score in scores)} |")


if __name__ == "__main__":
    main()
