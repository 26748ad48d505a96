"""Times bvcr-export beside PyTorch's exporter on the bare backbone. Needs no data and no network."""

import os
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from unittest.mock import patch

import click

from bvcr.cli.common import Command
from bvcr.train import train
from bvcr.train.config.recipes import MODEL_SIZES
from pictures import write_domain
from timing import bvcr, in_turns, print_header, print_row, python, timed
from untrained import write_weights

_PLAIN = """
import sys, timm, torch
name, side = sys.argv[1], int(sys.argv[2])
model = timm.create_model(name, num_classes=8, **({"img_size": side} if "vit" in name else {})).eval()
torch.onnx.export(model, (torch.zeros(2, 3, side, side),), "plain.onnx", dynamic_shapes=({0: "batch"},))
"""


@click.command(cls=Command)
@click.option("--model-size", type=click.Choice(list(MODEL_SIZES)), default="medium", show_default=True)
@click.option("--repeats", type=click.IntRange(min=1), default=3, show_default=True)
def main(model_size: str, repeats: int) -> None:
    print_header("torch")
    backbone = MODEL_SIZES[model_size]
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), patch.dict(os.environ, BVCR_CACHE=scratch):
        run = train(
            source=write_domain(Path("photo"), 64),
            target=write_domain(Path("clipart"), 128, style="clipart"),
            model_size=model_size,
            weights=write_weights(Path("weights.safetensors"), backbone),
            teacher="self",
            steps=1,
            quiet=True,
        )
        commands = {"plain": ("-c", _PLAIN, backbone, run.plan.settings.image_size), "ours": bvcr("export")}
        jobs: dict[str, Callable[[], float]] = {
            name: partial(timed, partial(python, *arguments)) for name, arguments in commands.items()
        }
        print_row(f"`bvcr-export`, `{model_size}`", *in_turns(jobs, repeats).values())


if __name__ == "__main__":
    main()
