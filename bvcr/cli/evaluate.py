"""bvcr-evaluate"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bvcr.cli.common import Command, device_option, new_class_option
from bvcr.errors import BvcrError

if TYPE_CHECKING:
    from bvcr.evaluation import Evaluation


@click.command(cls=Command)
@click.argument("images", metavar="FOLDER|FILE.csv", type=click.Path(path_type=Path))
@click.option(
    "--model",
    "models",
    type=click.Path(path_type=Path),
    multiple=True,
    default=["model.onnx"],
    show_default=True,
    help="A file from bvcr-export. Repeat it to compare models.",
)
@click.option(
    "--want-precision",
    type=float,
    metavar="P",
    help="Find the --min-confidence above which this share of answers, such as 0.95, is right.",
)
@click.option(
    "--output", type=click.Path(path_type=Path), help="Write FILE.html, with pictures, or FILE.json."
)
@click.option(
    "--checked", is_flag=True, help="The labels began as bvcr's guesses, and a person has checked every one."
)
@new_class_option
@device_option
def main(images: Path, new_classes: tuple[str, ...] | None, **options: Any) -> None:
    """Score models on labelled images: a folder for each class, or a CSV of path,label.

    Exits with 1 if any file could not be read.
    """
    from bvcr.console import Reporter
    from bvcr.evaluation import evaluate

    found = evaluate(images, new_classes=new_classes or (), **options)
    _print(found)
    for line in found.warnings():
        Reporter().say(line)
    if found.unread:
        raise BvcrError(f"{len(found.unread)} file(s) could not be read.")


def _print(found: "Evaluation") -> None:
    from rich.table import Column, Table

    from bvcr.console import plain_console, printable

    console = plain_console(stderr=False)
    for each in found.models:
        rows = found.by_class(each.scores)
        header = (printable(each.model), *list(rows[0])[1:])
        table = Table(*(Column(name, overflow="fold") for name in header), box=None)
        for row in rows:
            table.add_row(*("" if cell is None else printable(str(cell)) for cell in row.values()))
        console.print(table, "")
    for line in found.verdicts():
        console.print(printable(line), soft_wrap=True)
