"""All that a program may give as images, as the three kinds that the loader reads."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bvcr.errors import ImageError, UsageError
from bvcr.folders import find_images
from bvcr.images import MAX_FILE_BYTES, ImageSource, detached

Channels = Literal["rgb", "bgr"]
Given = ImageSource | bytearray | memoryview | IO[bytes] | NDArray[Any]
Named = tuple[str | None, ImageSource | ImageError]

MOST_BYTES_COPIED = 8 * 1024**2  # Hundreds of files may be waiting for a decoder.


def expand(images: Given | Iterable[Given], channels: Channels | None) -> Iterator[Named]:
    """Whatever the caller may reuse, such as a camera's buffer, is copied before the next is asked for."""
    if channels not in (None, "rgb", "bgr"):
        raise UsageError(f"channels must be 'rgb' or 'bgr', and not {channels!r}.")
    is_one = isinstance(images, str | bytes | bytearray | memoryview | np.ndarray) or hasattr(images, "read")
    each: Any = images if isinstance(images, Iterable) and not is_one else [images]
    # What a list holds only once can wait, and be decoded on every core.
    uses = (
        Counter(id(x) for x in each if isinstance(x, Image.Image))
        if isinstance(each, list | tuple)
        else Counter()
    )
    is_lazy = not isinstance(each, Collection)
    for given in each:
        if isinstance(given, str | os.PathLike):
            yield from ((path, _content(path) if is_lazy else path) for path in find_images(given))
        elif isinstance(given, Image.Image):
            yield None, given if uses[id(given)] == 1 else _copy(given)
        elif isinstance(given, bytes | bytearray | memoryview):
            yield None, bytes(given)
        elif isinstance(given, np.ndarray):
            yield from ((None, _from_array(x, channels)) for x in (given if given.ndim == 4 else [given]))
        elif hasattr(given, "read"):
            yield name if isinstance(name := getattr(given, "name", None), str) else None, _read(given)
        else:
            raise UsageError(
                f"Expected paths, bytes, open files, PIL images or NumPy arrays, not {type(given).__name__}."
            )


def _content(path: str) -> bytes | str:
    """A generator may delete the file, or write the next image to it. The loader words any failure."""
    with suppress(OSError, ValueError):
        if os.path.isfile(path) and os.path.getsize(path) <= MOST_BYTES_COPIED:
            return Path(path).read_bytes()
    return path


def _copy(image: Image.Image) -> Image.Image | ImageError:
    try:
        return detached(image)
    except ImageError as error:
        return error


def _read(file: IO[bytes]) -> bytes:
    try:
        if isinstance(file.read(0), str):
            raise UsageError("Open the image in binary mode: open(path, 'rb').")
        content = bytearray()
        while len(content) <= MAX_FILE_BYTES and (chunk := file.read(2**20)):
            content += chunk
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read the open file: {error}") from error
    return bytes(content)


def _from_array(array: NDArray[Any], channels: Channels | None) -> Image.Image:
    depth = array.shape[2] if array.ndim == 3 else 1
    if array.ndim not in (2, 3) or depth not in (1, 3, 4) or not array.size:
        raise UsageError(
            f"An array must be (height, width) or (height, width, 1, 3 or 4), and not {array.shape}."
        )
    if array.dtype != np.uint8:
        raise UsageError(f"An array must be uint8, from 0 to 255, and not {array.dtype}.")
    if depth == 1:
        return Image.fromarray(array.reshape(array.shape[:2]).copy())
    if channels is None:
        raise UsageError("Say how the array's colours are ordered: channels='rgb', or 'bgr' for OpenCV's.")
    return Image.fromarray(array[..., [2, 1, 0, 3][:depth]] if channels == "bgr" else array.copy())
