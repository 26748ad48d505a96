"""Copying classified images into a folder for each class."""

import filecmp
import hashlib
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from bvcr.classifier import Prediction
from bvcr.errors import BvcrError

UNCERTAIN_FOLDER = "_uncertain"
# What a file system reads as something else, and a start or end that would hide a folder or pass for ours.
_UNSAFE = re.compile(r'[\x00-\x1f/\\:*?"<>|%]|^[._]|[. ]$')


def folder_name(label: str) -> str:
    return _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", label)


def without_copies(files: Iterable[str], searched: str, root: Path | None) -> Iterable[str]:
    """If `root` lies inside the searched folder, what an earlier sorting put there is no input."""
    if root is None or Path(searched).resolve() not in root.resolve().parents:
        return files
    copies = Path(searched, root.resolve().relative_to(Path(searched).resolve()))
    return (file for file in files if not Path(file).is_relative_to(copies))


def copy_to_class(prediction: Prediction, root: Path, min_confidence: float) -> None:
    """Never replaces a file: one of the same name and other content gets a suffix."""
    if prediction.path is None or not prediction.top:
        return
    source, (label, confidence) = Path(prediction.path), prediction.top[0]
    folder = (root / UNCERTAIN_FOLDER if confidence < min_confidence else root) / folder_name(label)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if _copy_unless_taken(source, folder / source.name):
            return
        with source.open("rb") as file:
            suffix = hashlib.file_digest(file, "sha256").hexdigest()[:10]
        # The cut leaves room for the suffix in a 255-byte name.
        renamed = folder / f"{source.stem[:58]}-{suffix}{source.suffix}"
        if not _copy_unless_taken(source, renamed):
            raise BvcrError(f"Cannot copy {source}: {renamed} is in the way.")
    except OSError as error:
        raise BvcrError(f"Cannot copy {source} into {folder}: {error.strerror or error}.") from error


def _copy_unless_taken(source: Path, copy: Path) -> bool:
    """Whether `copy` now holds the image."""
    try:
        copy.touch(exist_ok=False)  # Claims the name, or fails.
    except FileExistsError:
        return copy.is_file() and filecmp.cmp(source, copy, shallow=False)
    try:
        shutil.copy2(source, copy)
    except BaseException:
        copy.unlink()
        raise
    return True
