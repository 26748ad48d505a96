"""Knowing the copies that --sort-into made, whose folders are guesses and no labels."""

import contextlib
import functools
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from bvcr.files import file_digest
from bvcr.folders import RECORD_PREFIX, UNCERTAIN_FOLDER, is_litter

_RECORD = f"{RECORD_PREFIX}sorted.jsonl"
MARKS = f"{RECORD_PREFIX}guesses.jsonl"
"""Lies in each class folder, and so goes along when that is moved or copied without the record."""


def record_copy(root: Path, first_name: str, digest: str, copy: Path) -> None:
    for file in (root / _RECORD, copy.with_name(MARKS)):
        entry = {"name": first_name, "sha256": digest, "path": copy.relative_to(file.parent).as_posix()}
        with file.open("a") as lines:
            lines.write(f"\n{json.dumps(entry | {'marked': True})}")


def read_record(root: Path) -> dict[tuple[str, str], Path]:
    """Where sorting last put each image, by its first name and its digest."""
    return {(name, digest): root / path for name, digest, path, _ in _entries(root / _RECORD)}


def _entries(file: Path) -> Iterator[tuple[str, str, Path, bool]]:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), file.open("rb") as lines:
        for line in lines:
            with contextlib.suppress(ValueError, KeyError, TypeError):  # A kill can cut a line short.
                entry = json.loads(line)
                yield entry["name"], entry["sha256"], Path(entry["path"]), "marked" in entry


def _root_of(path: str) -> str:
    above = os.path.dirname(os.path.dirname(os.path.abspath(path)))
    return os.path.dirname(above) if os.path.basename(above) == UNCERTAIN_FOLDER else above


class SortedCopies:
    """Tells the files that are on record, even after a person has moved them to another class."""

    def __init__(self) -> None:
        self._by_name = functools.cache(_copies_under)

    def __contains__(self, path: str) -> bool:
        file = Path(os.path.abspath(path))
        copies = self._by_name(_root_of(path)).get(file.name, ())
        digests = {digest for digest, place in copies if place in (None, file)}
        return bool(digests) and file.is_file() and file_digest(file) in digests


def _copies_under(folder: str) -> dict[str, list[tuple[str, Path | None]]]:
    """By name: the digest, and the place if the copy is known to be still there."""
    root, copies = Path(folder), defaultdict[str, list[tuple[str, Path | None]]](list)
    for (_, digest), place in read_record(root).items():
        copies[place.name].append((digest, None))
    for marks in [*_readable(root, MARKS), *_readable(root / UNCERTAIN_FOLDER, MARKS)]:
        for _, digest, path, _ in _entries(marks):
            copies[path.name].append((digest, place if (place := marks.parent / path).exists() else None))
    # Up to 0.6.0 there were no marks, and `mv sorted/* .` leaves the record behind.
    for record in _readable(root, _RECORD):
        paths = {(name, digest): path for name, digest, path, marked in _entries(record) if not marked}
        if all((root / x).exists() and not (record.parent / x).exists() for x in paths.values()):
            for (_, digest), path in paths.items():
                copies[path.name].append((digest, root / path))
    return copies


def _readable(root: Path, name: str) -> list[Path]:
    """In the folders below `root`, some of which may be other people's."""
    return [file for file in root.glob(f"*/{name}") if os.access(file, os.R_OK)]


def guessed_among(images: Iterable[str]) -> list[str]:
    """Those on record, and those of a sorting that has none and is known by its _uncertain/CLASS folders."""
    recorded = SortedCopies()

    @functools.cache
    def is_unrecorded_sorting(root: str) -> bool:
        files = [x for x in Path(root).glob(f"{UNCERTAIN_FOLDER}/*/*") if not is_litter(x.name)]
        return bool(files) and not any(str(file) in recorded for file in files)

    return [path for path in images if path in recorded or is_unrecorded_sorting(_root_of(path))]
