"""bvcr-predict"""

import io
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bvcr.cli.common import Command, device_option, model_option
from bvcr.errors import BvcrError, UsageError

if TYPE_CHECKING:
    from bvcr.classifier import Prediction
    from bvcr.results import Columns

_ROWS_IN_A_TABLE = 1000
_FAILED_COPIES_SHOWN = 10
_TOO_FEW_FOR_A_GPU = 16  # Starting CUDA takes seconds.


@click.command(cls=Command)
@click.argument("paths", nargs=-1, required=True)
@model_option
@click.option("--output", type=click.Path(path_type=Path), help="Write FILE.csv or FILE.jsonl.")
@click.option("--top-k", type=click.IntRange(min=1), default=1, help="Classes to list for each image.")
@click.option("--min-confidence", type=click.FloatRange(0, 1), help="Mark answers below this as uncertain.")
@click.option(
    "--sort-into",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Copy each image into DIR/CLASS, below --min-confidence (default 0.7) into DIR/_uncertain/CLASS, "
    "and if it belongs to no class into DIR/_unknown.",
)
@device_option
@click.option("--batch-size", type=click.IntRange(1, 4096), help="Default: 1 or 4 on the CPU, 64 on CUDA.")
def main(
    paths: tuple[str, ...],
    model: Path,
    output: Path | None,
    top_k: int,
    min_confidence: float | None,
    sort_into: Path | None,
    device: str,
    batch_size: int | None,
) -> None:
    """Classify image files, and the images at any depth in folders.

    Prints a table on a terminal and CSV in a pipe. Exits with 1 if any file could not be read or copied.
    """
    from bvcr.classifier import UNCERTAIN_BELOW, Classifier
    from bvcr.console import Reporter
    from bvcr.folders import describe_passed_over, find_images
    from bvcr.own_output import replacing_own, require_replaceable
    from bvcr.results import Columns, write_csv, write_file
    from bvcr.sorting import Sorter, without_copies

    if output:
        if output.suffix.lower() not in (".csv", ".jsonl"):
            raise UsageError(f"--output must end in .csv or .jsonl, and {output} does not.")
        require_replaceable(output)
    others: list[str] = []
    files: list[str] = []
    for path in paths:
        found = list(find_images(path, others.append))
        files += without_copies(found, path, sort_into) if sort_into else found
    if sort_into and min_confidence is None:
        min_confidence = UNCERTAIN_BELOW
    if device == "auto" and len(files) <= _TOO_FEW_FOR_A_GPU:
        device = "cpu"
    classifier = Classifier(model, device=device, batch_size=batch_size, workers=len(files) or None)
    reporter = Reporter()
    if classifier.fallback:
        reporter.say(classifier.fallback)
    if others:
        reporter.say(describe_passed_over(others))
    if not files:
        raise BvcrError(f"No images in {', '.join(paths)}.")
    sorter = Sorter(sort_into, classifier.classes, min_confidence or 0, files) if sort_into else None
    reporter.say(f"Classifying {len(files)} image(s) with {model} on {classifier.device}.")

    unread = uncopied = 0

    def predictions() -> Iterator["Prediction"]:
        nonlocal unread, uncopied
        for prediction in reporter.track(classifier.stream(files, top_k=top_k), "Classifying", len(files)):
            unread += prediction.error is not None
            try:
                if sorter:
                    sorter.place(prediction)
            except BvcrError as error:
                uncopied += 1
                if uncopied <= _FAILED_COPIES_SHOWN:
                    reporter.say(str(error))
            yield prediction

    columns = Columns(min(top_k, len(classifier.classes)), min_confidence)
    if output:
        write_file(predictions(), output, columns, replacing_own)
        reporter.say(f"Wrote {output}")
    elif sys.stdout.isatty():
        _print_table(predictions(), columns)
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
        write_csv(predictions(), sys.stdout, columns)
        sys.stdout.flush()
    if sorter:
        reporter.say(
            f"Sorted {len(files) - unread - uncopied - sorter.left_in_place} image(s) into {sort_into}"
        )
        if sorter.left_in_place:
            reporter.say(
                f"Left {sorter.left_in_place} image(s) that are in another folder there already, "
                "since that may be your own choice."
            )
    problems = {
        f"{unread} of {len(files)} file(s) could not be read: see the error column.": unread,
        f"{uncopied} image(s) were classified but not copied. Run this again to copy them.": uncopied,
    }
    if unread or uncopied:
        raise BvcrError(" ".join(message for message, count in problems.items() if count))


def _print_table(predictions: Iterator["Prediction"], columns: "Columns") -> None:
    from rich.table import Column, Table

    from bvcr.console import plain_console, printable

    # A page at a time: one table of every row would show nothing until the end, and grow without bound.
    while page := list(itertools.islice(predictions, _ROWS_IN_A_TABLE)):
        table = Table(*(Column(name, overflow="fold") for name in columns.names()), box=None)
        for prediction in page:
            cells = columns.row(prediction).values()
            table.add_row(*("" if cell is None else printable(str(cell)) for cell in cells))
        plain_console(stderr=False).print(table)
