"""Which columns of a table hold the image and its label."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

from bvcr.errors import BvcrError
from bvcr.train.data.names import as_number, name_key

# As keys, the surest first.
_PATH_HEADERS = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "imagename", "imagefile", "file", "image"),
    *("img", "imageid", "id"),
)
_LABEL_HEADERS = ("class", "classname", "choice", "category", "labels")
# What bvcr itself adds. Their values can be 0, 1 or true, too.
_NO_CLASS_HEADERS = ("guess", "confidence", "skipped", "uncertain", "error")


@dataclass(frozen=True)
class LabelColumns:
    header: list[str]
    path: int
    label: int | None
    """None in a one-hot table."""
    one_hot: tuple[int, ...] = ()

    def label_of(self, row: list[str], where: str) -> str:
        if self.label is not None:
            return row[self.label]
        marked = []
        for column in self.one_hot:
            name, mark = self.header[column].strip(), _mark(row[column])
            if mark is None:
                raise BvcrError(f"{where}: '{row[column]}' under {name} is neither 0 nor 1.")
            marked += [name] * mark
        if len(marked) > 1:
            raise BvcrError(
                f"{where}: both {marked[0]} and {marked[1]} are marked. An image takes one class."
            )
        return "".join(marked)


def path_column(header: list[str]) -> int | None:
    keys = [name_key(cell) for cell in header]
    return next((keys.index(name) for name in _PATH_HEADERS if name in keys), None)


def named_columns(header: list[str], where: str) -> LabelColumns | None:
    """If `header` names a column of paths and one of labels."""
    keys, path = [name_key(cell) for cell in header], path_column(header)
    accepted = ("label",) if "label" in keys else _LABEL_HEADERS
    labels = [column for column, key in enumerate(keys) if key in accepted]
    if path is None or not labels:
        return None
    if keys.count(keys[path]) > 1 or keys.count(keys[labels[0]]) > 1:
        raise BvcrError(f"{where}: the header repeats {keys[path]} or {keys[labels[0]]}.")
    if len(labels) > 1:
        choices = " or ".join(f"'{header[column].strip()}'" for column in labels)
        raise BvcrError(f"{where}: the labels could be in {choices}. Rename the right column to 'label'.")
    return LabelColumns(header, path, labels[0])


def one_hot_columns(header: list[str], path: int, rows: Iterable[list[str]]) -> LabelColumns | None:
    """If two columns or more hold mostly 0 and 1. Any others are notes."""
    lead = [0] * len(header)
    for row in rows:
        for column, cell in enumerate(row[: len(header)]):
            if cell.strip():
                lead[column] += -1 if _mark(cell) is None else 1
    classes = tuple(
        column
        for column, key in enumerate(map(name_key, header))
        if lead[column] > 0 and key and key not in _PATH_HEADERS and not key.startswith(_NO_CLASS_HEADERS)
    )
    return LabelColumns(header, path, None, classes) if len(classes) > 1 else None


@functools.lru_cache(maxsize=64)
def _mark(cell: str) -> bool | None:
    number = as_number(cell)
    return bool(number) if number in (0, 1) else {"true": True, "false": False, "": False}.get(name_key(cell))
