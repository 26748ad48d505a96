"""Predictions as CSV or JSON Lines."""

import csv
import itertools
import json
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from bvcr.classifier import Prediction
from bvcr.files import replacing

Cell = str | float | bool | None

_FORMULA = re.compile(r"'*\s*[=+\-@]")


def escape_cell(text: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_cell(text: str) -> str:
    return text.removeprefix("'") if _FORMULA.match(text) else text


@dataclass(frozen=True)
class Columns:
    """Which fields a row of results has."""

    top_k: int = 1
    min_confidence: float | None = None

    def names(self) -> list[str]:
        return list(self.row(Prediction(None)))

    def row(self, prediction: Prediction) -> dict[str, Cell]:
        ranked: list[tuple[Cell, Cell]] = [(label, round(share, 4)) for label, share in prediction.top]
        ranked += [(None, None)] * self.top_k
        row: dict[str, Cell] = {"path": prediction.path}
        row["label"], row["confidence"] = ranked[0]
        row["error"] = prediction.error
        if self.min_confidence is not None:
            row["uncertain"] = prediction.is_uncertain(self.min_confidence)
        for rank in range(2, self.top_k + 1):
            row[f"label_{rank}"], row[f"confidence_{rank}"] = ranked[rank - 1]
        row["unknown"] = prediction.unknown
        return row


def open_text(path: Path) -> TextIO:
    """For writing. File names that are not valid UTF-8 keep their bytes."""
    return path.open("w", encoding="utf-8", errors="surrogateescape", newline="")


def write_rows(rows: Iterable[Iterable[Cell]], stream: TextIO) -> None:
    write_cells(([_csv_text(cell) for cell in row] for row in rows), stream, ",")


def write_cells(rows: Iterable[list[str]], stream: TextIO, delimiter: str) -> None:
    writer = csv.writer(stream, delimiter=delimiter, lineterminator="\n")
    # A spreadsheet set to split at semicolons or tabs would find a formula inside a bare name.
    quoting_writer = csv.writer(stream, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for cells in rows:
        (quoting_writer if re.search(r"[;\t\r]|^ ", "".join(cells)) else writer).writerow(cells)


def write_table(path: Path, header: Iterable[str], rows: Iterable[Iterable[Cell]]) -> None:
    with replacing(path) as draft, open_text(draft) as stream:
        write_rows(itertools.chain([header], rows), stream)


def read_table(path: Path) -> list[dict[str, str]]:
    """One that we wrote."""
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as stream:
        return [
            {name: unescape_cell(cell) for name, cell in row.items()}
            for row in csv.DictReader(stream, restval="")
        ]


def write_csv(predictions: Iterable[Prediction], stream: TextIO, columns: Columns) -> None:
    write_rows([columns.names()], stream)
    write_rows((columns.row(prediction).values() for prediction in predictions), stream)


def write_file(
    predictions: Iterable[Prediction],
    path: Path,
    columns: Columns,
    drafting: Callable[[Path], AbstractContextManager[Path]] = replacing,
) -> None:
    """Write JSON Lines if `path` ends in .jsonl, else CSV. An earlier file stays until this one is whole."""
    with drafting(path) as draft, open_text(draft) as stream:
        if path.suffix.lower() == ".jsonl":
            stream.writelines(json.dumps(columns.row(prediction)) + "\n" for prediction in predictions)
        else:
            write_csv(predictions, stream, columns)


def _csv_text(cell: Cell) -> str:
    if isinstance(cell, str):
        return escape_cell(cell)
    return "" if cell is None else json.dumps(cell)
