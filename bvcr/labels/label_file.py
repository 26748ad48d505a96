"""A CSV of images and labels as people save it: reading it, and adding to it without losing what it holds."""

import codecs
import csv
import io
import itertools
import os
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bvcr.errors import BvcrError
from bvcr.files import replacing
from bvcr.labels.image_finder import ImageFinder
from bvcr.labels.label_columns import (
    LabelColumns,
    is_one_hot_after_all,
    named_columns,
    one_hot_columns,
    path_column,
)
from bvcr.labels.names import as_number, name_key
from bvcr.labels.other_formats import refuse_other_formats
from bvcr.results import escape_cell, unescape_cell, write_cells

MAX_BYTES = 256 * 1024**2
_DELIMITERS = ",;\t"
_MOST_ROWS_ABOVE_THE_HEADER = 100


def read_label_file(file: Path, targets: Sequence[Path] = (), *, is_source: bool = False) -> dict[str, str]:
    """The label of each image. A row with no label is left unlabelled."""
    return LabelSheet(file, targets, is_source=is_source).required_labels()


class _Record(NamedTuple):
    line: int
    cells: dict[str, str]
    """By their header's key, and always with `path` and `label`."""


class LabelSheet:
    """Keeps the file's bytes and parses them on each use, so that memory does not grow with its rows."""

    def __init__(
        self, file: Path, targets: Sequence[Path] = (), *, is_source: bool = False, lenient: bool = False
    ) -> None:
        """If `lenient`, `images` and `save` pass over a labelled row whose image is not found."""
        self._lenient = lenient
        self.not_found: dict[int, str] = {}
        """Why, by the line of each such row."""
        if file.is_file():
            refuse_other_formats(file, "CSV UTF-8, with the columns path and label")
        if file.exists() and file.stat().st_size > MAX_BYTES:
            raise BvcrError(
                f"{file} is larger than the limit of {MAX_BYTES // 1024**2} MiB for a label file."
            )
        self._file, self._finder = file, ImageFinder(file, targets, is_source=is_source)
        self._content = file.read_bytes() if file.exists() else b"path,label\n"
        self._delimiter, self._header_line, self._columns = self._find_header()

    @property
    def columns(self) -> list[str]:
        return self._keys(self._columns.header)

    def labels(self) -> dict[str, str]:
        labels: dict[str, str] = {}
        first_lines: dict[str, tuple[int, str]] = {}
        for line, cells in self._records():
            where, path, label = self._where(line), cells["path"], cells["label"]
            if not label:
                continue
            if any(
                unicodedata.category(char) in ("Cc", "Cs") for char in label
            ):  # Control codes, stray bytes.
                raise BvcrError(
                    f"{where}: the label '{label}' is not plain UTF-8. Save the file as CSV UTF-8."
                )
            found = self._finder.find(path, where)
            first_line, first_label = first_lines.setdefault(os.path.realpath(found), (line, label))
            if first_line == line:
                labels[found] = label
            elif not _same_label(first_label, label):
                raise BvcrError(
                    f"{where}: {path} is '{label}' here and '{first_label}' on line {first_line}."
                )
        return labels

    def required_labels(self) -> dict[str, str]:
        if labels := self.labels():
            return labels
        hint = " A guess is not a label: fill in the label column for each image that you have checked."
        raise BvcrError(f"{self._file} has no row with a label.{hint if 'guess' in self.columns else ''}")

    def unlabelled_images(self) -> int:
        return sum(not cells["label"] for cells in self.images().values())

    def images(self) -> dict[str, dict[str, str]]:
        """The cells of each listed image that exists, labelled or not, by its real path."""
        found: dict[str, dict[str, str]] = {}
        for path, (_, cells) in self._located():
            if not found.get(path, {}).get("label"):
                found[path] = cells
        return found

    def require_label_column(self) -> None:
        if self._columns.label is None:
            raise BvcrError(
                f"{self._file} has a column for each class, and can only be read. Name another file for "
                "new labels, and give bvcr-train both."
            )

    def save(self, changes: Mapping[str, Mapping[str, str]], *, or_beside: bool = False) -> None:
        """Set these cells for these images, adding the rows and columns that it takes."""
        self.require_label_column()
        self._file.parent.mkdir(parents=True, exist_ok=True)  # New paths lead out from it.
        header, known = list(self._columns.header), self.columns
        named = dict.fromkeys(name for cells in changes.values() for name in cells)
        header += [name for name in named if name_key(name) not in known]
        columns = self._keys(header)

        def changed(row: list[str], cells: Mapping[str, str]) -> list[str]:
            row = row + [""] * (len(columns) - len(row))
            for name, value in cells.items():
                row[columns.index(name_key(name))] = escape_cell(value)
            return row

        by_image = {os.path.realpath(path): cells for path, cells in changes.items()}
        listed = {line: image for image, (line, _) in self._located() if image in by_image}
        kept = (
            header
            if line == self._header_line
            else changed(row, by_image[listed[line]])
            if line in listed
            else row
            for line, row in self._rows(self._delimiter)
        )
        present = set(listed.values())
        added = (
            changed([], {"path": self._finder.spell(path), **cells})
            for path, cells in changes.items()
            if os.path.realpath(path) not in present
        )
        write_cells(itertools.chain(kept, added), text := io.StringIO(newline=""), self._delimiter)
        content = text.getvalue().encode(errors="surrogateescape")
        if self._content.startswith(codecs.BOM_UTF8) or not content.isascii():
            content = codecs.BOM_UTF8 + content  # Without it, Excel does not read UTF-8.
        with replacing(self._file, or_beside=or_beside) as draft:
            draft.write_bytes(content)
        self._content = content
        self._delimiter, self._header_line, self._columns = self._find_header()

    def _where(self, line: int) -> str:
        return f"{self._file}, line {line}"

    def _keys(self, header: list[str]) -> list[str]:
        roles = {self._columns.path: "path", self._columns.label: "label"}
        return [roles.get(column) or name_key(cell) for column, cell in enumerate(header)]

    def _rows(self, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        # File names need not be valid UTF-8, and bvcr-predict writes them byte for byte.
        text = io.TextIOWrapper(io.BytesIO(self._content), "utf-8-sig", "surrogateescape")
        reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
        try:
            for row in reader:
                yield reader.line_num, row
        except csv.Error as error:
            raise BvcrError(f"{self._where(reader.line_num)}: {error}. Is a quote left open?") from error

    def _filled_rows(self, delimiter: str, after: int = 0) -> Iterator[tuple[int, list[str]]]:
        return ((line, row) for line, row in self._rows(delimiter) if line > after and "".join(row).strip())

    def _cells_below(self, delimiter: str, line: int) -> Iterator[list[str]]:
        return (row for _, row in self._filled_rows(delimiter, line))

    def _find_header(self) -> tuple[str, int, LabelColumns]:
        with_paths = []
        for delimiter in _DELIMITERS:
            for line, row in itertools.islice(self._filled_rows(delimiter), _MOST_ROWS_ABOVE_THE_HEADER + 1):
                columns = named_columns(row, self._where(line))
                if columns and not is_one_hot_after_all(columns, self._cells_below(delimiter, line)):
                    return delimiter, line, columns
                if len(row) > 2 and (path := path_column(row)) is not None:
                    with_paths.append((delimiter, line, row, path))
        for delimiter, line, header, path in with_paths[:1]:
            if columns := one_hot_columns(header, path, self._cells_below(delimiter, line)):
                return delimiter, line, columns
        raise BvcrError(
            f"{self._file} has no header row with 'path' and 'label'. Add one, and save it as CSV UTF-8."
        )

    def _records(self) -> Iterator[_Record]:
        columns, header = self.columns, [name_key(cell) for cell in self._columns.header]
        for line, row in self._filled_rows(self._delimiter, self._header_line):
            where = self._where(line)
            if any(cell.strip() for cell in row[len(columns) :]):
                raise BvcrError(
                    f"{where}: more cells than the header has. "
                    f"Put quotes around a name that holds {self._delimiter!r}."
                )
            if all(name_key(cell) == key for cell, key in zip(row, header, strict=False)):
                continue  # The header again, where two files were joined.
            row += [""] * (len(columns) - len(row))
            label = self._columns.label_of(row, where).strip()
            if "\n" in label:
                raise BvcrError(f"{where}: a label runs over several lines. Is a quote left open?")
            cells = {name: unescape_cell(cell) for name, cell in zip(columns, row, strict=False)}
            yield _Record(line, cells | {"label": " ".join(unescape_cell(label).split())})

    def _located(self) -> Iterator[tuple[str, _Record]]:
        for record in self._records():
            try:
                yield (
                    os.path.realpath(self._finder.find(record.cells["path"], self._where(record.line))),
                    record,
                )
            except BvcrError as error:
                if record.cells["label"]:
                    if not self._lenient:
                        raise
                    self.not_found[record.line] = str(error)


def _same_label(first: str, second: str) -> bool:
    number = as_number(first)
    return name_key(first) == name_key(second) or (number is not None and number == as_number(second))
