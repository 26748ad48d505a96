"""Class names as a person lists them: between commas, or in a file with one on each line."""

import csv
import os
from pathlib import Path

from bvcr.errors import UsageError
from bvcr.labels.label_cells import listed_names
from bvcr.labels.other_formats import refuse_other_formats

_MAX_BYTES = 1024**2


def read_class_list(given: str | os.PathLike[str]) -> tuple[str, ...]:
    if not (names := tuple(filter(None, map(str.strip, _names_in(os.fspath(given)))))):
        raise UsageError("--classes names no class.")
    return names


def _names_in(entry: str) -> list[str]:
    if not os.path.isfile(entry):
        if entry.lower().endswith((".txt", ".csv")):
            raise UsageError(f"--classes: there is no file {entry}.")
        return listed_names(entry) or _between_commas(entry)
    refuse_other_formats(Path(entry), "UTF-8 text, with a name on each line")
    if os.path.getsize(entry) > _MAX_BYTES:
        raise UsageError(f"{entry} is larger than the limit of 1 MiB for a list of classes.")
    try:
        lines = [line for line in Path(entry).read_text("utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError as error:
        raise UsageError(f"{entry} is not UTF-8 text. Save it as UTF-8.") from error
    if not lines or not all(" ".join(line.split()).isprintable() for line in lines):
        raise UsageError(f"{entry} is not a list of names in UTF-8, with one on each line.")
    if len(lines) == 1:
        return _between_commas(lines[0])
    rows = [list(filter(str.strip, _between_commas(line))) for line in lines]
    if crowded := [line for line, cells in zip(lines, rows, strict=True) if len(cells) > 1]:
        raise UsageError(
            f"{entry}: is {crowded[0]} one class? Put one name on each line, in quotes if it has a comma."
        )
    return [name for cells in rows for name in cells]


def _between_commas(line: str) -> list[str]:
    return next(csv.reader([" ".join(line.split())], skipinitialspace=True), [])
