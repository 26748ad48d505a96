"""bvcr-export"""

from pathlib import Path

import click

from bvcr.cli.common import Command, importing
from bvcr.shell import command_line


@click.command(cls=Command)
@click.argument("model", type=click.Path(path_type=Path), default="model.onnx")
@click.option("--run", metavar="DIR", help="Default: the newest finished run.")
@click.option(
    "--precision",
    type=click.Choice(["fp32", "fp16", "int8"]),
    default="fp32",
    show_default=True,
    help="fp16 is faster on a GPU, and int8 on a CPU. The small model has no int8.",
)
def main(model: Path, run: str | None, precision: str) -> None:
    """Write a trained run as one ONNX file, MODEL, and check it against torch."""
    with importing("train"):
        from bvcr.console import Reporter
        from bvcr_export import export

    export(model, run, precision=precision)
    option = "" if model == Path("model.onnx") else f" --model {command_line(model)}"
    Reporter().say(f"Next: bvcr-predict{option} FOLDER, or bvcr-app{option}")
