"""Reading a run's images once, before the long work starts."""

import tempfile
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from bvcr.console import Reporter
from bvcr.errors import BvcrError, ImageError
from bvcr.files import file_digest
from bvcr.images import Pixels, check_file, load_image
from bvcr.parallel import map_ahead
from bvcr.train.features.cache import cache_error, cache_folder


class ImageStore:
    """Decoded pixels by digest and size. They lie in a nameless file, so memory does not grow with them."""

    def __init__(self) -> None:
        self.digests: dict[str, str] = {}
        """The SHA-256 of each readable file."""
        self.failures: dict[str, str] = {}
        self._offsets: dict[tuple[str, int], int] = {}
        self._paths: dict[str, str] = {}
        try:
            self._file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
        except OSError as error:
            raise cache_error(error) from error

    def scan(self, paths: Sequence[str], cached: Mapping[int, Container[str]], reporter: Reporter) -> None:
        """Identify each file, and decode it at each size for which its outputs are not `cached`."""

        def read(path: str) -> tuple[str, list[Pixels]] | str:
            try:
                check_file(path)
                digest = file_digest(path)
                return digest, [load_image(path, size) for size in cached if digest not in cached[size]]
            except (ImageError, OSError) as error:
                return getattr(error, "strerror", None) or str(error)

        results = reporter.track(map_ahead(read, paths, ahead=64), "Reading images", len(paths))
        for path, result in zip(paths, results, strict=True):
            if isinstance(result, str):
                self.failures[path] = result
                continue
            digest, decoded = result
            self.digests[path], self._paths[digest] = digest, path
            for pixels in decoded:
                self.keep(digest, pixels)

    def pixels(self, digests: Sequence[str], size: int) -> Tensor:
        """uint8, (images, size, size, 3)"""
        batch = torch.empty(len(digests), size, size, 3, dtype=torch.uint8)
        for row, digest in zip(batch.numpy(), digests, strict=True):
            if (digest, size) not in self._offsets:
                self._decode_late(digest, size)
            self._file.seek(self._offsets[digest, size])
            self._file.readinto(row)
        return batch

    def close(self) -> None:
        with suppress(OSError):  # On a full disk it would try its last write again, and hide that error.
            self._file.close()

    def _decode_late(self, digest: str, size: int) -> None:
        """For an image whose outputs were cached, and whose pixels are wanted after all."""
        path = self._paths[digest]
        with suppress(ImageError):
            pixels = load_image(path, size)
            if file_digest(path) == digest:
                return self.keep(digest, pixels)
        raise BvcrError(f"{path} changed while it was being read.")

    def keep(self, digest: str, pixels: Pixels) -> None:
        if (digest, len(pixels)) in self._offsets:
            return
        try:
            self._offsets[digest, len(pixels)] = self._file.seek(0, 2)
            self._file.write(pixels.tobytes())
            self._file.flush()
        except OSError as error:
            raise cache_error(error) from error
