"""Reading a CSV of path,label as spreadsheets save it."""

import csv
import io
import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from bvcr.errors import BvcrError
from bvcr.results import unescape_cell
from bvcr.train.data.names import name_key

MAX_BYTES = 256 * 1024**2
_DELIMITERS = ",;\t"


def read_label_file(file: Path, image_folders: Sequence[Path] = ()) -> dict[str, str]:
    """The label of each image. A row with no label is left unlabelled.

    A relative path may start from the file's folder, the current folder or one of `image_folders`.
    """
    bases = [file.parent, Path(), *image_folders]
    labels: dict[str, str] = {}
    first_lines: dict[str, tuple[int, str]] = {}
    for line, path, label in _rows(file):
        where = f"{file}, line {line}"
        if any(unicodedata.category(char) in ("Cc", "Cs") for char in label):  # Control codes, stray bytes.
            raise BvcrError(f"{where}: the label '{label}' is not plain UTF-8. Save the file as CSV UTF-8.")
        found = _locate(path, bases, where)
        first_line, first_label = first_lines.setdefault(os.path.realpath(found), (line, label))
        if name_key(first_label) != name_key(label):
            raise BvcrError(f"{where}: {path} is '{label}' here and '{first_label}' on line {first_line}.")
        if first_line == line:
            labels[found] = label
    if not labels:
        raise BvcrError(f"{file} has no row with a label.")
    return labels


def _rows(file: Path) -> Iterator[tuple[int, str, str]]:
    if file.stat().st_size > MAX_BYTES:
        raise BvcrError(f"{file} is larger than the limit of {MAX_BYTES // 1024**2} MiB for a label file.")
    # File names need not be valid UTF-8, and bvcr-predict writes them byte for byte.
    text = file.read_text(encoding="utf-8-sig", errors="surrogateescape")
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            header = next((keys for row in reader if {"path", "label"} <= set(keys := _keys(row))), None)
            if header is None:
                continue
            if header.count("path") > 1 or header.count("label") > 1:
                raise BvcrError(f"{file}, line {reader.line_num}: the header repeats path or label.")
            for row in reader:
                if any(cell.strip() for cell in row[len(header) :]):
                    raise BvcrError(
                        f"{file}, line {reader.line_num}: more cells than the header has. "
                        f"Put quotes around a name that holds {delimiter!r}."
                    )
                cells = dict(zip(header, row, strict=False))
                if "\n" in cells.get("label", "").strip():
                    raise csv.Error("a label runs over several lines")
                label = " ".join(unescape_cell(cells.get("label", "").strip()).split())
                if label and _keys(row) != header:
                    yield reader.line_num, unescape_cell(cells.get("path", "")), label
            return
        except csv.Error as error:
            raise BvcrError(f"{file}, line {reader.line_num}: {error}. Is a quote left open?") from error
    raise BvcrError(f"{file} has no header row with 'path' and 'label'. Add one, and save it as CSV UTF-8.")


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
