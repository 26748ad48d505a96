"""Which columns of a table hold the image and its label."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass

from bvcr.errors import BvcrError
from bvcr.labels.label_cells import one_label
from bvcr.labels.names import as_number, name_key

# As keys, the surest first.
_PATH_HEADERS = (
    *("path", "filepath", "imagepath", "imgpath", "filename", "imagename", "imagefile", "file", "image"),
    *("img", "imageid", "id"),
)
_LABEL_HEADERS = ("class", "classname", "choice", "category", "labels")
_CORNERS = (("x", "y"), ("left", "top"), ("xmin", "ymin"), ("xcenter", "ycenter"), ("xc", "yc"), ("cx", "cy"))
_BOXES = (
    ("xmin", "ymin", "xmax", "ymax"),
    ("minx", "miny", "maxx", "maxy"),
    ("x1", "y1", "x2", "y2"),
    ("x0", "y0", "x1", "y1"),
    ("xtl", "ytl", "xbr", "ybr"),
    ("left", "top", "right", "bottom"),
    *((*corner, *size) for corner in _CORNERS for size in (("w", "h"), ("width", "height"))),
    *((name,) for name in ("bbox", "bboxes", "boxes", "boundingbox")),
)
_BEFORE_A_COORDINATE = re.compile(r"^(b?box|boundingbox|roi|rect|crop)\W?(?!es$)(?=.)")
_LEAST_SHARE_MARKED = 0.9


@dataclass(frozen=True)
class LabelColumns:
    header: list[str]
    path: int
    label: int | None
    """None in a one-hot table."""
    one_hot: tuple[int, ...] = ()

    @functools.cached_property
    def _box(self) -> list[int]:
        keys = [_BEFORE_A_COORDINATE.sub("", name_key(cell)).replace("-", "") for cell in self.header]
        return next(([*map(keys.index, box)] for box in _BOXES if {*box} <= {*keys}), [])

    def label_of(self, row: list[str], where: str) -> str:
        if self.label is not None:
            if self._box and all(row[column].strip() for column in (self.label, *self._box)):
                columns = ", ".join(self.header[column].strip() for column in self._box)
                raise BvcrError(
                    f"{where}: the label is for a box ({columns}), and bvcr classifies whole images. "
                    "Save each box as an image or, if the label is the whole image's, delete those columns."
                )
            return one_label(row[self.label].strip(), where)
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
    lead, ones = [0] * len(header), [0] * len(header)
    total = 0
    for row in rows:
        total += 1
        for column, cell in enumerate(row[: len(header)]):
            if cell.strip():
                lead[column] += -1 if _mark(cell) is None else 1
                ones[column] += bool(_mark(cell))
    named = _named_beside(header, path)
    classes = tuple(column for column in named if lead[column] > 0)
    # Beside a column of text, which may be the labels, 0 and 1 may be flags such as "blurry".
    flags = (
        any(lead[column] < 0 for column in named)
        and sum(ones[x] for x in classes) < _LEAST_SHARE_MARKED * total
    )
    return LabelColumns(header, path, None, classes) if len(classes) > 1 and not flags else None


def is_one_hot_after_all(columns: LabelColumns, rows: Iterable[list[str]]) -> bool:
    """A class may be called "label" or "choice". Then each row has just one mark, and not always there."""
    named, elsewhere = _named_beside(columns.header, columns.path), False
    for row in rows if len(named) > 1 else ():
        marks = {column: _mark(row[column]) for column in named if column < len(row)}
        if None in marks.values() or sum(map(bool, marks.values())) != 1:
            return False
        elsewhere |= not marks.get(columns.label or 0)
    return elsewhere


def _named_beside(header: list[str], path: int) -> list[int]:
    return [column for column, name in enumerate(header) if name.strip() and column != path]


@functools.lru_cache(maxsize=64)
def _mark(cell: str) -> bool | None:
    number = as_number(cell)
    return bool(number) if number in (0, 1) else {"true": True, "false": False, "": False}.get(name_key(cell))
