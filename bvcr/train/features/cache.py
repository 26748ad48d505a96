"""Trunk outputs, kept between runs under keys made of content and settings, up to a limit."""

import hashlib
import math
import os
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import platformdirs
import safetensors.torch
import torch
from torch import Tensor, nn

from bvcr.errors import BvcrError, UsageError

LIMIT_VARIABLE = "BVCR_CACHE_GB"
_DEFAULT_LIMIT_GB = 10
# Raise this when image loading or augmentation changes what the trunk is given.
_PIXELS_VERSION = 3
_LOCK_WAIT_SECONDS = 120
_FILE_PATTERN = "[0-9a-f]" * 32 + ".sqlite"  # BVCR_CACHE may name a folder that holds other things.


def cache_location() -> Path:
    return Path(os.environ.get("BVCR_CACHE") or platformdirs.user_cache_dir("bvcr"))


def cache_folder() -> Path:
    try:
        cache_location().mkdir(parents=True, exist_ok=True, mode=0o700)
    except OSError as error:
        raise cache_error(error) from error
    return cache_location()


def cache_error(error: OSError) -> BvcrError:
    return BvcrError(
        f"Cannot write to the cache in {cache_location()}: {error.strerror or error}. "
        "Free some space, or set BVCR_CACHE to another folder."
    )


class TrunkCache:
    """One SQLite file for each trunk, whose transactions keep two runs, or a killed one, from harming it."""

    def __init__(self, trunk: nn.Module, settings: object) -> None:
        identity = hashlib.sha256(repr((_PIXELS_VERSION, settings)).encode())
        for tensor in trunk.state_dict().values():
            identity.update(tensor.cpu().contiguous().numpy().tobytes())
        self._path, self._limit = cache_folder() / f"{identity.hexdigest()[:32]}.sqlite", _limit_in_bytes()
        with self._explained():
            self._database = sqlite3.connect(self._path, timeout=_LOCK_WAIT_SECONDS)
            if not self._database.execute("PRAGMA auto_vacuum").fetchone()[0]:
                self._database.execute("PRAGMA auto_vacuum = FULL")  # So that the file shrinks with its rows.
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS outputs "
                "(view TEXT, image TEXT, data BLOB, checksum INTEGER, PRIMARY KEY (view, image))"
            )
        self._path.touch()  # Marks it as used.

    def images(self, view: str) -> set[str]:
        """The digests for which `view` is held."""
        with self._explained():
            return {
                row[0] for row in self._database.execute("SELECT image FROM outputs WHERE view=?", (view,))
            }

    def read(self, view: str, digest: str) -> Tensor | None:
        """None if it is not held, or is damaged."""
        with self._explained():
            query = "SELECT CAST(data AS BLOB), checksum FROM outputs WHERE view=? AND image=?"
            data, checksum = self._database.execute(query, (view, digest)).fetchone() or (None, None)
        return safetensors.torch.load(data)["output"] if data and zlib.crc32(data) == checksum else None

    def write(self, view: str, outputs: Mapping[str, Tensor]) -> None:
        if not all(torch.isfinite(output).all() for output in outputs.values()):
            raise BvcrError("The backbone gives values that are not finite: its weights are damaged.")
        encoded = {
            digest: safetensors.torch.save({"output": x.contiguous()}) for digest, x in outputs.items()
        }
        rows = [(view, digest, data, zlib.crc32(data)) for digest, data in encoded.items()]
        with self._explained(), self._database:
            self._database.executemany("INSERT OR REPLACE INTO outputs VALUES (?, ?, ?, ?)", rows)

    def close(self) -> None:
        self._database.close()
        with suppress(OSError):  # Housekeeping must not fail a run, nor hide its error.
            _trim(self._limit, self._path)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise BvcrError(
                f"Cannot use the cache {self._path}: {error}. It is safe to delete, and BVCR_CACHE moves it."
            ) from error


def _limit_in_bytes() -> float:
    given = os.environ.get(LIMIT_VARIABLE) or _DEFAULT_LIMIT_GB
    with suppress(ValueError):
        if float(given) >= 0:
            return float(given) * 1e9
    raise UsageError(f"{LIMIT_VARIABLE} must be a number of gigabytes, and '{given}' is not.")


def _trim(limit: float, current: Path) -> None:
    """Drop the oldest rows of the files that were used longest ago, and of the `current` one last.

    Rows go and files stay, because another run may have one open. That run computes what it then lacks.
    """
    files = sorted(
        current.parent.glob(_FILE_PATTERN), key=lambda file: (file == current, file.stat().st_mtime)
    )
    excess = sum(file.stat().st_size for file in files) - limit
    for file in files:
        if excess <= 0:
            return
        size = file.stat().st_size
        with suppress(sqlite3.Error), closing(sqlite3.connect(file, isolation_level=None)) as database:
            (rows,) = database.execute("SELECT count(*) FROM outputs").fetchone()
            (shrinks,) = database.execute("PRAGMA auto_vacuum").fetchone()
            dropped = math.ceil(rows * excess / size) + 1 if shrinks else rows
            oldest = "SELECT rowid FROM outputs ORDER BY rowid LIMIT ?"
            database.execute(f"DELETE FROM outputs WHERE rowid IN ({oldest})", (dropped,))
            if 0 < rows <= dropped:
                database.execute("VACUUM")
        excess -= size - file.stat().st_size
