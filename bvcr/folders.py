"""Finding the images in people's folders."""

import os
from collections.abc import Callable, Iterator

from bvcr.images import has_image_header

# A file with one of these names is reported if it cannot be read, whatever it holds.
_PICTURE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif", ".gif", ".bmp", ".tif", ".tiff"),
    *(".svg", ".svgz", ".eps", ".psd", ".jxl", ".jp2", ".ico", ".ppm", ".pgm", ".tga", ".cr3", ".raf"),
)
_LITTER = {
    ".ds_store",
    "thumbs.db",
    "desktop.ini",
    "__macosx",
    "@eadir",
    ".ipynb_checkpoints",
    "$recycle.bin",
}


def is_litter(name: str) -> bool:
    return name.lower() in _LITTER or name.startswith("._")


def describe_passed_over(others: list[str]) -> str:
    return f"Passed over {len(others)} non-image file(s) or hidden folder(s), such as {others[0]}"


def find_images(
    path: str | os.PathLike[str], on_other: Callable[[str], object] = lambda _: None
) -> Iterator[str]:
    """Yield `path` itself, or the images at any depth below it, sorted by name.

    Hidden folders, and files that are not pictures, go to `on_other`. A folder that cannot be listed
    is yielded, so that reading it reports the failure.
    """
    path = os.fspath(path)
    if os.path.isdir(path):
        yield from _walk(path, frozenset(), on_other)
    else:
        yield path


def _walk(folder: str, ancestors: frozenset[str], on_other: Callable[[str], object]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        yield folder
        return
    for name in names:
        path = os.path.join(folder, name)
        is_folder = os.path.isdir(path)
        if is_litter(name):
            continue
        if is_folder and name.startswith("."):
            on_other(path)
        elif is_folder:
            # A link up the tree would pull in the folder's siblings, such as the other classes.
            if not real.startswith(os.path.join(os.path.realpath(path), "")):
                yield from _walk(path, ancestors | {real}, on_other)
        elif name.lower().endswith(_PICTURE_SUFFIXES) or (os.path.isfile(path) and has_image_header(path)):
            yield path
        else:
            on_other(path)
