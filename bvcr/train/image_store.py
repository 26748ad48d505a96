"""Reading a run's images once, before the long work starts."""

import tempfile
from collections.abc import Container, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from bvcr.console import Reporter
from bvcr.errors import BvcrError, ImageError
from bvcr.files import file_digest
from bvcr.images import Pixels, check_file, load_image
from bvcr.parallel import map_ahead
from bvcr.train.cache import cache_error, cache_folder


class ImageStore:
    """Decoded pixels by content digest. They lie in a nameless file, so memory does not grow with them."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.digests: dict[str, str] = {}
        """The SHA-256 of each readable file."""
        self.failures: dict[str, str] = {}
        self._offsets: dict[str, int] = {}
        self._paths: dict[str, str] = {}
        try:
            self._file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
        except OSError as error:
            raise cache_error(error) from error

    def scan(self, paths: Sequence[str], cached: Container[str], reporter: Reporter) -> None:
        """Identify each file, and decode it unless its outputs are `cached` already."""

        def read(path: str) -> tuple[str, Pixels | None] | str:
            try:
                check_file(path)
                digest = file_digest(path)
                return digest, None if digest in cached else load_image(path, self.size)
            except (ImageError, OSError) as error:
                return getattr(error, "strerror", None) or str(error)

        results = reporter.track(map_ahead(read, paths, ahead=64), "Reading images", len(paths))
        for path, result in zip(paths, results, strict=True):
            if isinstance(result, str):
                self.failures[path] = result
                continue
            self.digests[path], pixels = result
            self._paths[self.digests[path]] = path
            if pixels is not None and self.digests[path] not in self._offsets:
                self._append(self.digests[path], pixels)

    def pixels(self, digests: Sequence[str]) -> Tensor:
        batch = torch.empty(len(digests), self.size, self.size, 3, dtype=torch.uint8)
        for row, digest in zip(batch.numpy(), digests, strict=True):
            if digest not in self._offsets:
                self._decode_late(digest)
            self._file.seek(self._offsets[digest])
            self._file.readinto(row)
        return batch

    def close(self) -> None:
        with suppress(OSError):  # On a full disk it would try its last write again, and hide that error.
            self._file.close()

    def _decode_late(self, digest: str) -> None:
        """For an image whose cached outputs proved damaged, or were dropped by another run."""
        path = self._paths[digest]
        with suppress(ImageError):
            pixels = load_image(path, self.size)
            if file_digest(path) == digest:
                return self._append(digest, pixels)
        raise BvcrError(f"{path} changed while it was being read.")

    def _append(self, digest: str, pixels: Pixels) -> None:
        try:
            self._offsets[digest] = self._file.seek(0, 2)
            self._file.write(pixels.tobytes())
            self._file.flush()
        except OSError as error:
            raise cache_error(error) from error
