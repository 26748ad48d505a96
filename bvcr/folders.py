"""Finding the images in people's folders."""

import os
from collections.abc import Callable, Iterator

from bvcr.files import is_draft
from bvcr.images import has_image_header

UNCERTAIN_FOLDER = "_uncertain"
NO_CLASS = "_unknown"
"""The folder, and the label, of the images that belong to no class."""
RECORD_PREFIX = ".bvcr-"
"""Starts the names of the hidden files in which bvcr notes what it wrote."""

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
    return name.lower() in _LITTER or name.startswith(("._", RECORD_PREFIX)) or is_draft(name)


def is_picture(path: str) -> bool:
    return path.lower().endswith(_PICTURE_SUFFIXES) or (os.path.isfile(path) and has_image_header(path))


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
    if not os.path.isdir(path):
        yield path
        return
    # A stack, since folders can nest deeper than Python may recurse. Each entry is a path to yield, or a
    # folder to list, with its real path and those of the folders that led to it.
    pending: list[tuple[str, tuple[str, ...]]] = [(path, (os.path.realpath(path),))]
    while pending:
        path, reals = pending.pop()
        try:
            names = sorted(os.listdir(path)) if reals else None
        except OSError:
            names = None
        if names is None:
            yield path
        else:
            pending += reversed(list(_children(path, names, reals, on_other)))


def _children(
    folder: str, names: list[str], reals: tuple[str, ...], on_other: Callable[[str], object]
) -> Iterator[tuple[str, tuple[str, ...]]]:
    for name in names:
        path = os.path.join(folder, name)
        is_folder = os.path.isdir(path)
        if is_litter(name):
            continue
        if is_folder and name.startswith("."):
            on_other(path)
        elif is_folder:
            real = os.path.realpath(path) if os.path.islink(path) else os.path.join(reals[-1], name)
            # A link up the tree would pull in the folder's siblings, such as the other classes.
            if real not in reals and not reals[-1].startswith(os.path.join(real, "")):
                yield path, (*reals, real)
        elif is_picture(path):
            yield path, ()
        else:
            on_other(path)
