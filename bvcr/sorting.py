"""Copying classified images into a folder for each class."""

import contextlib
import filecmp
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from bvcr.classifier import Prediction
from bvcr.errors import BvcrError
from bvcr.files import file_digest, is_draft, replacing
from bvcr.folders import NO_CLASS, UNCERTAIN_FOLDER, find_images
from bvcr.sorted_copies import MARKS, SortedCopies, read_record, record_copy

# What a file system reads as something else, and a start or end that would hide a folder or pass for ours.
_UNSAFE = re.compile(
    r'[\x00-\x1f/\\:*?"<>|%]|^[._]|[. ]$'
    r"|^(?=(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)).",  # Windows' names for devices
    re.IGNORECASE,
)


def folder_name(label: str) -> str:
    return _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", label)


class Sorter:
    """Keeps one copy of each image. It moves only its own copies, and replaces no file."""

    def __init__(
        self, root: Path, classes: list[str], min_confidence: float, inputs: Iterable[str] = ()
    ) -> None:
        self._root, self._min_confidence = root, min_confidence
        class_folders = {top / folder_name(x) for top in (root, root / UNCERTAIN_FOLDER) for x in classes}
        class_folders.add(root / NO_CLASS)
        root.mkdir(parents=True, exist_ok=True)
        self._own = read_record(root)
        self._present: dict[str, list[Path]] = defaultdict(list)
        self._first_names = {place: name for (name, _), place in self._own.items()}
        there = [Path(file) for file in find_images(root)]
        originals = (
            set(map(os.path.realpath, inputs)) if there else set()
        )  # The searched folder may be this one.
        for file in there:
            is_placed = file.parent in class_folders or file in self._first_names
            if is_placed or (file.parent != root and os.path.realpath(file) not in originals):
                self._present[file.name].append(file)
        for draft in [*root.glob("*/.*.part"), *root.glob(f"{UNCERTAIN_FOLDER}/*/.*.part")]:
            if is_draft(draft.name):
                draft.unlink()
        self.left_in_place = 0
        """Images that were there already, in another folder, and not by our doing."""

    def place(self, prediction: Prediction) -> None:
        """Raises BvcrError if this one image cannot be copied."""
        if prediction.path is None or not prediction.top:
            return
        source, name = Path(prediction.path), folder_name(prediction.top[0][0])
        places = {"sure": name, "uncertain": f"{UNCERTAIN_FOLDER}/{name}", "unknown": NO_CLASS}
        folder = self._root / places[str(prediction.verdict(self._min_confidence))]
        try:
            self._place(source, folder)
        except OSError as error:
            raise BvcrError(f"Cannot copy {source} into {folder}: {error.strerror or error}.") from error

    def _place(self, source: Path, folder: Path) -> None:
        digest = file_digest(source)
        # The cut leaves room for the suffix in a 255-byte name.
        names = source.name, f"{source.stem[:58]}-{digest[:10]}{source.suffix}"
        same = [file for name in names for file in self._present[name] if _same_content(file, source)]
        # The source may itself be one of our copies, under a name with a suffix.
        first_name = next(
            (self._first_names[file] for file in same if file in self._first_names), source.name
        )
        own = self._own.get((first_name, digest))
        if any(file.parent == folder for file in same):
            return
        if any(file != own for file in same):
            self.left_in_place += 1
            return
        copy = next((folder / name for name in names if not os.path.lexists(folder / name)), None)
        if copy is None:
            raise BvcrError(f"Cannot copy {source}: {folder / names[1]} is in the way.")
        folder.mkdir(parents=True, exist_ok=True)
        if same:
            same[0].rename(copy)
            self._record(first_name, digest, copy)
            _remove_if_emptied(same[0].parent)
        else:
            self._record(first_name, digest, copy)  # First, so that no kill leaves a guess unmarked.
            with replacing(copy) as draft:
                shutil.copyfile(source, draft)
            with contextlib.suppress(OSError):  # Some file systems keep no times or modes.
                shutil.copystat(source, copy)
        self._present[copy.name].append(copy)

    def _record(self, name: str, digest: str, copy: Path) -> None:
        record_copy(self._root, name, digest, copy)
        self._own[name, digest], self._first_names[copy] = copy, name


def _remove_if_emptied(folder: Path) -> None:
    with contextlib.suppress(OSError):
        with os.scandir(folder) as entries:
            if any(entry.name != MARKS for entry in entries):
                return
        (folder / MARKS).unlink(missing_ok=True)
        folder.rmdir()


def _same_content(file: Path, source: Path) -> bool:
    return file.is_file() and filecmp.cmp(source, file, shallow=False)


def without_copies(files: list[str], searched: str, root: Path) -> list[str]:
    """What an earlier sorting put inside the searched folder is no input."""
    folder, root = Path(searched).resolve(), root.resolve()
    if folder == root:
        copies = SortedCopies()
        return [file for file in files if file not in copies] or files
    if folder in root.parents:
        inside = Path(searched, root.relative_to(folder))
        return [file for file in files if not Path(file).is_relative_to(inside)]
    return files
