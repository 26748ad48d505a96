"""Trunk outputs, kept between runs under keys made of content and settings."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import platformdirs
import safetensors.torch
import torch
from torch import Tensor, nn

from bvcr.errors import BvcrError

# Raise this when image loading or augmentation changes what the trunk is given.
_PIXELS_VERSION = 2
_LOCK_WAIT_SECONDS = 120


def cache_folder() -> Path:
    folder = Path(os.environ.get("BVCR_CACHE") or platformdirs.user_cache_dir("bvcr"))
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder


class TrunkCache:
    """One SQLite file for each trunk, whose transactions keep two runs, or a killed one, from harming it."""

    def __init__(self, trunk: nn.Module, settings: object) -> None:
        identity = hashlib.sha256(repr((_PIXELS_VERSION, settings)).encode())
        for tensor in trunk.state_dict().values():
            identity.update(tensor.cpu().contiguous().numpy().tobytes())
        self._path = cache_folder() / f"{identity.hexdigest()[:32]}.sqlite"
        with self._explained():
            self._database = sqlite3.connect(self._path, timeout=_LOCK_WAIT_SECONDS)
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS outputs "
                "(view TEXT, image TEXT, data BLOB, PRIMARY KEY (view, image))"
            )

    def images(self, view: str) -> set[str]:
        """The digests for which `view` is held."""
        with self._explained():
            return {
                row[0] for row in self._database.execute("SELECT image FROM outputs WHERE view=?", (view,))
            }

    def read(self, view: str, digest: str) -> Tensor:
        with self._explained():
            query = "SELECT data FROM outputs WHERE view=? AND image=?"
            return safetensors.torch.load(self._database.execute(query, (view, digest)).fetchone()[0])[
                "output"
            ]

    def write(self, view: str, outputs: Mapping[str, Tensor]) -> None:
        if not all(torch.isfinite(output).all() for output in outputs.values()):
            raise BvcrError("The backbone gives values that are not finite: its weights are damaged.")
        rows = [
            (view, digest, safetensors.torch.save({"output": output.contiguous()}))
            for digest, output in outputs.items()
        ]
        with self._explained(), self._database:
            self._database.executemany("INSERT OR IGNORE INTO outputs VALUES (?, ?, ?)", rows)

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, safetensors.SafetensorError) as error:
            raise BvcrError(
                f"Cannot use the cache {self._path}: {error}. It is safe to delete, and BVCR_CACHE moves it."
            ) from error
