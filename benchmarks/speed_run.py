"""Times a whole `fast` run beside one plain pass of its backbone over the same images."""

import os
import tempfile
from pathlib import Path

import click

import plain_training
from bvcr.cli.common import Command
from bvcr.train.data.domains import class_root
from bvcr.train.models.backbones import canonical_name
from pictures import write_domain
from timing import bvcr, print_header, print_row, python, timed
from untrained import write_weights

DOMAINS = {"webcam": 795, "amazon": 2817}


@click.command(cls=Command)
@click.argument("office31", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", show_default=True)
@click.option("--repeats", type=click.IntRange(min=1), default=3, show_default=True)
def main(office31: Path | None, device: str, repeats: int) -> None:
    """With no OFFICE31 folder, it takes as many generated images and random weights, and needs no network."""
    print_header("torch")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        weights = None if office31 else write_weights(scratch / "weights.safetensors")
        root = office31 or scratch
        if not office31:
            for (name, count), style in zip(DOMAINS.items(), ("photo", "clipart"), strict=True):
                write_domain(root / name, count, style=style, classes=32)

        def ours(cache: int) -> float:
            flags = [f"--data={root}", "--source=webcam", "--target=amazon", f"--device={device}"]
            flags += [
                f"--out={tempfile.mkdtemp(dir=scratch)}",
                *([f"--weights={weights}"] if weights else []),
            ]
            environment = os.environ | {"BVCR_CACHE": str(scratch / f"cache-{cache}")}
            return timed(lambda: python(*bvcr("train"), *flags, environment=environment))

        def plain() -> float:
            folders = [class_root(root / name) for name in DOMAINS]
            backbone = canonical_name("dinov2-s")
            return timed(lambda: python(plain_training.__file__, backbone, weights or "-", device, *folders))

        baseline, cold = zip(*((plain(), ours(cache)) for cache in range(repeats)), strict=True)
        print_row("A whole `fast` run, cold cache", baseline, cold)
        print_row("The same with a warm cache", baseline, [ours(0) for _ in range(3)])


if __name__ == "__main__":
    main()
