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

COUNTS = (795, 2817)


@click.command(cls=Command)
@click.argument("data", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--task", default="webcam:amazon", show_default=True, help="Two domains of DATA.")
@click.option("--backbone", default="siglip2-b", show_default=True, help="It teaches itself.")
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", show_default=True)
@click.option("--repeats", type=click.IntRange(min=1), default=3, show_default=True)
def main(data: Path | None, task: str, backbone: str, device: str, repeats: int) -> None:
    """With no DATA, it takes random weights and generated images, and needs no network."""
    print_header("torch")
    with tempfile.TemporaryDirectory() as folder:
        scratch, (source, target) = Path(folder), task.split(":")
        weights, root = write_weights(scratch / "weights.safetensors", backbone), data or scratch
        if not data:
            for name, count, style in zip((source, target), COUNTS, ("photo", "clipart"), strict=True):
                write_domain(root / name, count, style=style, classes=32)

        def ours(cache: int) -> float:
            flags = [f"--data={root}", f"--source={source}", f"--target={target}", f"--device={device}"]
            flags += [f"--out={tempfile.mkdtemp(dir=scratch)}", f"--backbone={backbone}", "--teacher=self"]
            flags += ["--recipe=fast"]
            flags += [] if data else [f"--weights={weights}"]
            environment = os.environ | {"BVCR_CACHE": str(scratch / f"cache-{cache}")}
            return timed(lambda: python(*bvcr("train"), *flags, environment=environment))

        def plain() -> float:
            folders = [class_root(root / name) for name in (source, target)]
            return timed(
                lambda: python(plain_training.__file__, canonical_name(backbone), weights, device, *folders)
            )

        baseline, cold = zip(*((plain(), ours(cache)) for cache in range(repeats)), strict=True)
        print_row("A whole `fast` run, cold cache", baseline, cold)
        print_row("The same with a warm cache", baseline, [ours(0) for _ in range(3)])


if __name__ == "__main__":
    main()
