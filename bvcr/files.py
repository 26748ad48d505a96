"""Writing a file so that a failure never leaves half of one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bvcr.errors import BvcrError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft path that takes `path`'s name only if the block succeeds."""
    if path.is_dir():
        raise BvcrError(f"Cannot write {path}: it is a folder.")
    if path.exists() and not path.is_file():
        yield path  # A device or a pipe, such as /dev/stdout, must not be replaced.
        return
    final = path.resolve()
    draft = final.with_name(f".{secrets.token_hex(8)}.part")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
        try:
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise BvcrError(f"Cannot write {path}: {error.strerror or error}.") from error
