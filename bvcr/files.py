"""Writing a file so that a failure never leaves half of one."""

import atexit
import hashlib
import itertools
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bvcr.errors import BvcrError, FileInUseError
from bvcr.parallel import in_each_fork

StrPath = str | os.PathLike[str]

_open_drafts: set[Path] = set()
in_each_fork(_open_drafts.clear)  # A child's exit must not remove its parent's.


def is_draft(name: str) -> bool:
    """Only a process that was killed outright leaves one behind."""
    return re.fullmatch(r"\.[0-9a-f]{16}\.part", name) is not None


def from_here(path: Path) -> str:
    """From the current folder, if it lies there."""
    here = Path.cwd()
    return os.path.join(os.curdir, path.relative_to(here)) if path.is_relative_to(here) else str(path)


def file_stamp(path: Path) -> tuple[int, int, int] | None:
    """Changes whenever the file does."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ino


def file_digest(path: str | os.PathLike[str]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def replacing(path: Path, *, or_beside: bool = False) -> Iterator[Path]:
    """Yield a draft path that takes `path`'s name only if the block succeeds.

    With `or_beside`, the work is kept under another name if `path` is in use.
    """
    if path.is_dir():
        raise BvcrError(f"Cannot write {path}: it is a folder.")
    if path.exists() and not path.is_file():
        yield path  # A device or a pipe, such as /dev/stdout, must not be replaced.
        return
    final = path.resolve()
    draft = final.with_name(f".{secrets.token_hex(8)}.part")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        try:
            _open_drafts.add(draft)
            draft.touch()
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            _put_in_place(draft, final, or_beside)
        finally:
            draft.unlink(missing_ok=True)
            _open_drafts.discard(draft)
    except OSError as error:
        raise BvcrError(f"Cannot write {path}: {error.strerror or error}.") from error


def _put_in_place(draft: Path, final: Path, or_beside: bool) -> None:
    try:
        draft.replace(final)
    except PermissionError as error:
        cause = f"Cannot replace {final}: it is open in another program, such as Excel, or is read-only."
        if not or_beside:
            raise FileInUseError(f"{cause} Close it there.") from error
        names = (final.with_stem(f"{final.stem}-{number}") for number in itertools.count(2))
        draft.rename(beside := next(name for name in names if not os.path.lexists(name)))
        raise FileInUseError(f"{cause} Its new content is in {beside}: use that one.") from error


@atexit.register
def _remove_open_drafts() -> None:
    """A background thread is cut off at exit, and runs no `finally`."""
    for draft in _open_drafts.copy():
        draft.unlink(missing_ok=True)
