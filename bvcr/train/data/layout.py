"""Which of a domain's folders are its classes, and which only hold them: splits, batches and wrappers."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from bvcr.errors import BvcrError
from bvcr.folders import UNCERTAIN_FOLDER, find_images
from bvcr.train.data.classes import never_a_class
from bvcr.train.data.names import name_key

_SPLIT = r"(train(ing)?|val(id|idation)?|test(ing)?|dev|eval(uation)?|holdout)"
_SPLIT_NAME = re.compile(_SPLIT, re.IGNORECASE)
_SPLIT_IN_A_NAME = re.compile(rf"(?<![a-z]){_SPLIT}(set|data)?(?![a-z])", re.IGNORECASE)

IsClass = Callable[[str], object]


@dataclass(frozen=True)
class ClassFolders:
    labels: dict[str, str | None]
    """Each image, with the name of the class folder that holds it, if one does."""
    parents: list[Path]
    """The folders in which class folders lie."""


class Domain:
    def __init__(self, folder: Path, on_other: Callable[[str], object]) -> None:
        if not folder.is_dir():
            raise BvcrError(f"{folder} is not a folder.")
        self._root = os.path.abspath(folder)
        self.images = list(find_images(self._root, on_other))
        if not self.images:
            raise BvcrError(f"No images in {folder}.")
        self._filled = {os.path.dirname(path) for path in self.images if path != self._root}
        self._children: dict[str, set[str]] = defaultdict(set)
        """Of each folder, those with an image at some depth."""
        for child in self._filled:
            while child != self._root and child not in self._children[parent := os.path.dirname(child)]:
                self._children[parent].add(child)
                child = parent

    def class_folders(self, is_class: IsClass = lambda _: False) -> ClassFolders:
        """`is_class` knows the classes met elsewhere, which settles what the layout alone cannot."""
        holders = self._holders_of(is_class)
        names: dict[str, str | None] = {}
        parents: dict[Path, None] = {}
        pending: list[tuple[str, str | None]] = [(self._root, None)]
        while pending:
            folder, name = pending.pop()
            names[folder], children = name, self._children[folder]
            containers = set() if name else self._containers(children, holders, is_class)
            if name is None and children - containers:
                parents[Path(folder)] = None
            pending += [
                (child, None if child in containers else name or os.path.basename(child))
                for child in sorted(children)
            ]
        return ClassFolders({path: names.get(os.path.dirname(path)) for path in self.images}, list(parents))

    def _holders_of(self, is_class: IsClass) -> set[str]:
        """The folders in which at least half the folders are classes, or hold classes in turn."""
        holders: set[str] = set()
        for folder in sorted(self._children, key=len, reverse=True):
            children = _meaningful(self._children[folder])
            known = sum(child in holders or bool(is_class(os.path.basename(child))) for child in children)
            if known and 2 * known >= len(children):
                holders.add(folder)
        return holders

    def _containers(self, siblings: set[str], holders: set[str], is_class: IsClass) -> set[str]:
        folders = {folder: os.path.basename(folder) for folder in _meaningful(siblings)}
        # A split may be named like a class, as "train" is among vehicles.
        splits = {
            folder
            for folder, name in folders.items()
            if _SPLIT_NAME.fullmatch(name) and self._children[folder]
        }
        unknown = {folder for folder, name in folders.items() if not is_class(name)}
        all_splits = len(folders) > 1 and all(map(_SPLIT_IN_A_NAME.search, folders.values()))
        if len(splits) > 1 or all_splits:
            return unknown | splits
        if len(folders) == 1 and any(self._children[folder] for folder in unknown):
            return unknown
        beside = {name_key(name) for folder, name in folders.items() if folder in self._filled}
        repeating = {folder for folder in unknown - self._filled if self._repeats(folder, beside)}
        return ((unknown | splits) & holders) | repeating

    def _repeats(self, folder: str, classes: set[str]) -> bool:
        """An archive that was unpacked among the class folders."""
        while len(inside := _meaningful(self._children[folder])) == 1:
            (folder,) = inside
        return len(inside) > 1 and {name_key(os.path.basename(child)) for child in inside} <= classes


def _meaningful(folders: set[str]) -> set[str]:
    """Less those, such as "unlabelled", whose images have no class whatever lies below them."""
    return {folder for folder in folders if not never_a_class(os.path.basename(folder))}


def beside_uncertain(images: Iterable[str]) -> list[str]:
    """Those whose folder lies in or beside the one for uncertain answers: a sorting that has no record."""

    @functools.cache
    def is_sorted(root: str) -> bool:
        return os.path.basename(root) == UNCERTAIN_FOLDER or os.path.isdir(
            os.path.join(root, UNCERTAIN_FOLDER)
        )

    return [path for path in images if is_sorted(os.path.dirname(os.path.dirname(path)))]
