"""A CSV of path,label as spreadsheets save it: reading it, and adding to it without losing what it holds."""

import csv
import io
import os
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from bvcr.errors import BvcrError
from bvcr.files import replacing
from bvcr.results import escape_cell, open_text, unescape_cell, write_cells
from bvcr.train.data.names import name_key

MAX_BYTES = 256 * 1024**2
_DELIMITERS = ",;\t"


def read_label_file(file: Path, image_folders: Sequence[Path] = ()) -> dict[str, str]:
    """The label of each image. A row with no label is left unlabelled."""
    sheet = LabelSheet(file, image_folders)
    if labels := sheet.labels():
        return labels
    hint = " A guess is not a label: fill in the label column for each image that you have checked."
    raise BvcrError(f"{file} has no row with a label.{hint if 'guess' in sheet.columns else ''}")


class LabelSheet:
    """A relative path may start from the file's folder, the current folder or one of `image_folders`."""

    def __init__(self, file: Path, image_folders: Sequence[Path] = ()) -> None:
        self._file, self._bases = file, [file.parent, Path(), *image_folders]
        self._delimiter, self._mark = ",", ""
        self._top = [["path", "label"]]
        """The header row, and any above it."""
        self._rows: list[tuple[int, list[str]]] = []
        """Each with its line number."""
        if file.exists():
            self._parse()

    @property
    def columns(self) -> list[str]:
        return _keys(self._top[-1])

    def labels(self) -> dict[str, str]:
        labels: dict[str, str] = {}
        first_lines: dict[str, tuple[int, str]] = {}
        for line, _, cells in self._records():
            where, path, label = f"{self._file}, line {line}", cells["path"], cells["label"]
            if not label:
                continue
            if any(
                unicodedata.category(char) in ("Cc", "Cs") for char in label
            ):  # Control codes, stray bytes.
                raise BvcrError(
                    f"{where}: the label '{label}' is not plain UTF-8. Save the file as CSV UTF-8."
                )
            found = _locate(path, self._bases, where)
            first_line, first_label = first_lines.setdefault(os.path.realpath(found), (line, label))
            if name_key(first_label) != name_key(label):
                raise BvcrError(
                    f"{where}: {path} is '{label}' here and '{first_label}' on line {first_line}."
                )
            if first_line == line:
                labels[found] = label
        return labels

    def images(self) -> dict[str, dict[str, str]]:
        """The cells of each listed image that exists, labelled or not, by its real path."""
        found: dict[str, dict[str, str]] = {}
        for path, _, cells in self._located():
            if not found.get(path, {}).get("label"):
                found[path] = cells
        return found

    def save(self, changes: Mapping[str, Mapping[str, str]]) -> None:
        """Set these cells for these images, adding the rows and columns that it takes."""
        for name in dict.fromkeys(name for cells in changes.values() for name in cells):
            if name_key(name) not in self.columns:
                self._top[-1].append(name)
        listed: dict[str, list[list[str]]] = {}
        for path, row, _ in self._located():
            listed.setdefault(path, []).append(row)
        columns = self.columns
        for path, cells in changes.items():
            if (rows := listed.get(os.path.realpath(path))) is None:
                rows, cells = [[]], {"path": path, **cells}
                self._rows.append((len(self._top) + len(self._rows) + 1, rows[0]))
            for row in rows:
                row += [""] * (len(columns) - len(row))
                for name, value in cells.items():
                    row[columns.index(name_key(name))] = escape_cell(value)
        with replacing(self._file) as draft, open_text(draft) as stream:
            stream.write(self._mark)
            write_cells([*self._top, *(row for _, row in self._rows)], stream, self._delimiter)

    def _parse(self) -> None:
        file = self._file
        if file.stat().st_size > MAX_BYTES:
            raise BvcrError(
                f"{file} is larger than the limit of {MAX_BYTES // 1024**2} MiB for a label file."
            )
        # File names need not be valid UTF-8, and bvcr-predict writes them byte for byte.
        text = file.read_text(encoding="utf-8", errors="surrogateescape")
        self._mark = "\ufeff" if text.startswith("\ufeff") else ""  # Excel needs it back, to read UTF-8.
        for self._delimiter in _DELIMITERS:
            reader = csv.reader(
                io.StringIO(text.removeprefix(self._mark)), delimiter=self._delimiter, skipinitialspace=True
            )
            self._top = []
            try:
                for row in reader:
                    self._top.append(row)
                    if {"path", "label"} <= set(self.columns):
                        if self.columns.count("path") > 1 or self.columns.count("label") > 1:
                            raise BvcrError(
                                f"{file}, line {reader.line_num}: the header repeats path or label."
                            )
                        self._rows = [(reader.line_num, row) for row in reader]
                        return
            except csv.Error as error:
                raise BvcrError(f"{file}, line {reader.line_num}: {error}. Is a quote left open?") from error
        raise BvcrError(
            f"{file} has no header row with 'path' and 'label'. Add one, and save it as CSV UTF-8."
        )

    def _records(self) -> Iterator[tuple[int, list[str], dict[str, str]]]:
        columns = self.columns
        for line, row in self._rows:
            where = f"{self._file}, line {line}"
            if any(cell.strip() for cell in row[len(columns) :]):
                raise BvcrError(
                    f"{where}: more cells than the header has. "
                    f"Put quotes around a name that holds {self._delimiter!r}."
                )
            raw = dict.fromkeys(columns, "") | dict(zip(columns, row, strict=False))
            if "\n" in raw["label"].strip():
                raise BvcrError(f"{where}: a label runs over several lines. Is a quote left open?")
            if _keys(row) != columns[: len(row)]:
                cells = {name: unescape_cell(cell) for name, cell in raw.items()}
                yield line, row, cells | {"label": " ".join(unescape_cell(raw["label"].strip()).split())}

    def _located(self) -> Iterator[tuple[str, list[str], dict[str, str]]]:
        for line, row, cells in self._records():
            try:
                yield (
                    os.path.realpath(_locate(cells["path"], self._bases, f"{self._file}, line {line}")),
                    row,
                    cells,
                )
            except BvcrError:
                if cells["label"]:
                    raise


def _keys(row: list[str]) -> list[str]:
    return [name_key(cell) for cell in row]


def _locate(path: str, bases: Sequence[Path], where: str) -> str:
    if not path.strip():
        raise BvcrError(f"{where}: a label with no path.")
    tidy = os.path.expanduser(path.strip().replace("\\", "/"))
    for spelling in (path, tidy, unicodedata.normalize("NFC", tidy), unicodedata.normalize("NFD", tidy)):
        found = {
            os.path.realpath(file): str(file) for base in bases if os.path.isfile(file := base / spelling)
        }
        if len(found) > 1:
            raise BvcrError(f"{where}: {path} could be {' or '.join(found)}. Give the full path.")
        if found:
            return os.path.abspath(found.popitem()[1])
    if any("\udc80" <= char <= "\udcff" for char in path):
        raise BvcrError(f"{where}: the path '{path}' is not UTF-8. Save the file as CSV UTF-8.")
    searched = ", ".join(dict.fromkeys(os.path.abspath(base) for base in bases))
    raise BvcrError(f"{where}: there is no file '{path}'. Looked in {searched}.")
