"""Replacing only what bvcr wrote. A corrected file of predictions looks like an untouched one,
so a hidden receipt beside it keeps its digest."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bvcr.errors import BvcrError
from bvcr.files import file_digest, replacing
from bvcr.folders import RECORD_PREFIX


def is_as_written(path: Path) -> bool:
    return _is_on_receipt(path, file_digest(path))


def require_replaceable(path: Path) -> list[str]:
    """Returns the digest of the present file, if there is one with any content."""
    if not path.is_file() or not path.stat().st_size:
        return []
    if _is_on_receipt(path, digest := file_digest(path)):
        return [digest]
    cause = "has been changed since bvcr wrote it" if _receipt(path).is_file() else "exists already"
    raise BvcrError(
        f"{path} {cause}, and may hold your labels, so it is left as it is. "
        "Choose another --output, or delete it."
    )


@contextmanager
def replacing_own(path: Path) -> Iterator[Path]:
    with replacing(path, or_beside=True) as draft:
        yield draft
        if draft != path:
            # With the earlier digest too, the receipt holds if the draft never takes its name.
            digests = [*require_replaceable(path), file_digest(draft)]
            with replacing(_receipt(path)) as receipt:
                receipt.write_text("".join(f"{digest}\n" for digest in digests))


def _is_on_receipt(path: Path, digest: str) -> bool:
    return (receipt := _receipt(path)).is_file() and digest.encode() in receipt.read_bytes()


def _receipt(path: Path) -> Path:
    real = path.resolve()
    return real.with_name(f"{RECORD_PREFIX}receipt-{zlib.crc32(os.fsencode(real.name)):08x}")
