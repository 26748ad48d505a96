"""Whether training in bf16 costs accuracy: a reduced `paper` run in each precision, with the same seeds."""

import statistics
import tempfile
from pathlib import Path
from unittest import mock

import click
import torch

from bvcr.cli.common import Command, device_option
from bvcr.train import train


def accuracy(pacs: Path, dtype: torch.dtype, seed: int, device: str) -> float:
    with (
        tempfile.TemporaryDirectory() as out,
        mock.patch("bvcr.train.refine.loop.training_dtype", lambda _: dtype),
    ):
        return (
            train(
                data=pacs,
                source="photo",
                target="cartoon",
                shots=3,
                recipe="paper",
                backbone="resnet18.tv_in1k",
                image_size=64,
                steps=160,
                head_learning_rate=5e-3,
                learning_rate=5e-4,
                frozen_statistics=False,
                ramp_share=0,
                seed=seed,
                device=device,
                out=out,
                quiet=True,
            ).metrics["accuracy"]
            or 0
        )


@click.command(cls=Command)
@click.argument("pacs", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--seeds", type=click.IntRange(min=1), default=3, show_default=True)
@device_option
def main(pacs: Path, seeds: int, device: str) -> None:
    click.echo("| Precision | Each seed | Mean |\n|---|---|---|")
    for name, dtype in {"fp32": torch.float32, "bf16": torch.bfloat16}.items():
        found = [accuracy(pacs, dtype, seed, device) for seed in range(seeds)]
        click.echo(f"| {name} | {', '.join(f'{x:.1f}' for x in found)} | {statistics.mean(found):.1f} |")


if __name__ == "__main__":
    main()
