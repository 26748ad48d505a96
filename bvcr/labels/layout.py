"""Which of a domain's folders are its classes, and which only hold them: splits, batches and wrappers."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from bvcr.errors import BvcrError
from bvcr.folders import find_images
from bvcr.labels.classes import never_a_class
from bvcr.labels.names import name_key

_SPLIT_WORD = re.compile(
    r"(train|val|test|dev|eval|holdout|pred)(ing|id|idation|uation|ict|iction)?s?(set|data)?"
)
# Such as part1, "Batch B", photos-2-of-3 or 2024-03-01.
_PIECE = re.compile(
    r"(.*[\W_])?(part|batch|chunk|shard|fold|split|subset|vol(ume)?|archive|data(set)?|images|photos|upload"
    r"|export|session|shoot)([\W_]*\d[\d\W_]*(of[\W_]*\d+)?|[\W_]+[a-z])"
    r"|(19|20)\d\d[-_.][01]\d([-_.][0-3]\d)?",
    re.IGNORECASE,
)
_DATE = re.compile(r".*/(19|20)\d\d(/\d\d){1,2}")

IsClass = Callable[[str], object]


@dataclass(frozen=True)
class ClassFolders:
    labels: dict[str, str | None]
    """Each image, with the name of the class folder that holds it, if one does."""
    parents: list[Path]
    """The folders in which class folders lie."""
    inner_names: list[str]
    """Of the folders that every class folder is divided into, which may be the classes instead."""

    @property
    def keys(self) -> set[str]:
        return {name_key(name) for name in set(self.labels.values()) if name}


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
        tops = [
            x
            for x, name in names.items()
            if name and not names[os.path.dirname(x)] and not never_a_class(name)
        ]
        inner = [set() if x in self._filled else {*map(os.path.basename, self._children[x])} for x in tops]
        return ClassFolders(
            {path: names.get(os.path.dirname(path)) for path in self.images},
            list(parents),
            sorted(x for x in set.intersection(*inner) if not _kind_of_split(x)) if inner[1:] else [],
        )

    @property
    def is_nested(self) -> bool:
        return any(os.path.dirname(folder) != self._root for folder in self._filled - {self._root})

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
        unknown = {folder for folder, name in folders.items() if not is_class(name)}
        nested = {folder for folder in folders if self._children[folder]}
        # A split may be named like a class, as "train" is among vehicles.
        splits = {folder for folder in nested if _SPLIT_WORD.fullmatch(folders[folder].lower())}
        kinds = {folder: kind for folder, name in folders.items() if (kind := _kind_of_split(name))}
        if len({*kinds.values()}) > 1 and (splits or len(kinds) == len(folders) or self._run_alike(kinds)):
            return unknown | splits
        if len(folders) == 1 and any(x in nested or _only_holds(x, self._root) for x in unknown):
            return unknown
        if folders and all(self._holds_its_namesake(folder, is_class) for folder in folders):
            return set(folders)
        beside = {name_key(name) for folder, name in folders.items() if folder in self._filled}
        unpacked = {folder for folder in (unknown & nested) - self._filled if self._repeats(folder, beside)}
        dates = {folder for folder in folders if _DATE.fullmatch(Path(folder[len(self._root) :]).as_posix())}
        pieces = {folder for folder in (unknown & nested) - self._filled if _PIECE.fullmatch(folders[folder])}
        if len(pieces) < 2 or any(map(is_class, folders.values())):
            pieces = set()
        return ((unknown | splits) & holders) | unpacked | dates | pieces

    def _run_alike(self, folders: Iterable[str]) -> bool:
        """Whether two of them end in folders of the same name."""
        names = Counter(name for folder in folders for name in self._last_names(folder))
        return any(count > 1 for count in names.values())

    def _holds_its_namesake(self, folder: str, is_class: IsClass) -> bool:
        """As Mask/ holds mask/ and no_mask/."""
        names = [os.path.basename(child) for child in _meaningful(self._children[folder])]
        is_among_them = name_key(os.path.basename(folder)) in map(name_key, names)
        return folder not in self._filled and len(names) > 1 and is_among_them and all(map(is_class, names))

    def _repeats(self, folder: str, classes: set[str]) -> bool:
        """An archive that was unpacked among the class folders."""
        names = self._last_names(folder) if classes else set()
        return 2 * len(names & classes) > len(names)

    def _last_names(self, folder: str) -> set[str]:
        """The keys of the first folders below `folder` that have images of their own."""
        names, pending = set(), list(_meaningful(self._children[folder]))
        while pending:
            if (child := pending.pop()) in self._filled:
                names.add(name_key(os.path.basename(child)))
            else:
                pending += _meaningful(self._children[child])
        return names


def _kind_of_split(name: str) -> str | None:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return next((match[1] for word in words if (match := _SPLIT_WORD.fullmatch(word.lower()))), None)


def _only_holds(lone: str, root: str) -> bool:
    """Whether an only child, with no folders of its own, is still no class."""
    parent, name = os.path.split(lone)
    return name.lower() == "images" or (parent != root and name == os.path.basename(parent))


def _meaningful(folders: set[str]) -> set[str]:
    """Less those, such as "unlabelled", whose images have no class whatever lies below them."""
    return {folder for folder in folders if not never_a_class(os.path.basename(folder))}
