"""The standard lists of Saito et al. (2019): one `path label-id` a line."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from bvcr.errors import BvcrError, UsageError
from bvcr.train.data.domains import class_root, domain_key

STANDARD_SHOTS = (1, 3)
_SOURCE = "labeled_source_images_{}.txt"
_LABELLED, _POOL, _VALIDATION = (
    f"{part}_target_images_{{}}_%d.txt" for part in ("labeled", "unlabeled", "validation")
)


def list_names(sources: Iterable[str], targets: Iterable[str], shots: int) -> list[str]:
    """The standard files that a task reads."""
    parts = (_LABELLED % 3, _POOL % 3, _VALIDATION % 3) if shots == 3 else (_LABELLED % 1, _POOL % 1)
    return [*map(_SOURCE.format, sources), *(part.format(name) for name in targets for part in parts)]


def is_list(file: Path) -> bool:
    lines = file.read_bytes().strip().splitlines()
    return bool(lines) and all(re.fullmatch(rb".+/.+\s\d+|", line.strip()) for line in lines)


class StandardLists:
    """The lists in one folder. Ids are named by the source lists, which are read first."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise UsageError(f"--splits: there is no folder {folder}.")
        self._folder = folder
        self._class_names: dict[int, str] = {}

    def source(self, domain: Path) -> dict[str, str]:
        return self._read(_SOURCE, domain)

    def target(self, domain: Path, shots: int) -> tuple[dict[str, str], dict[str, str], dict[str, str]]:
        """The labelled images, the validation images, and the pool with its hidden labels.

        With no list for that many shots, every listed image is in the pool.
        """
        listed = shots if shots in STANDARD_SHOTS or self._find(_LABELLED % shots, domain) else 1
        labelled, pool = (self._read(pattern % listed, domain) for pattern in (_LABELLED, _POOL))
        if listed != shots:
            return {}, {}, labelled | pool
        validation = (
            self._read(_VALIDATION % shots, domain) if self._find(_VALIDATION % shots, domain) else {}
        )
        # The lists repeat the validation images in the pool. The BVCR paper takes them out.
        return labelled, validation, {path: label for path, label in pool.items() if path not in validation}

    def _find(self, pattern: str, domain: Path) -> Path | None:
        prefix, suffix = pattern.split("{}")
        for file in sorted(self._folder.glob(pattern.format("*"))):
            if domain_key(file.name.removeprefix(prefix).removesuffix(suffix)) == domain_key(domain.name):
                return file
        return None

    def _read(self, pattern: str, domain: Path) -> dict[str, str]:
        file = self._find(pattern, domain)
        if file is None:
            raise BvcrError(
                f"{self._folder} has no {pattern.format(domain.name)}. Give --splits the folder with "
                "this data set's lists."
            )
        root = os.path.abspath(class_root(domain))
        labels: dict[str, str] = {}
        lines = file.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            *listed, label_id = line.strip().rsplit(maxsplit=1)
            parts = PurePosixPath("".join(listed).replace("\\", "/")).parts[-2:]
            if len(parts) < 2 or not label_id.isdecimal():
                raise BvcrError(f"{file}, line {number}: expected 'domain/class/file id', not '{line[:80]}'.")
            path = os.path.join(root, *parts)
            if not os.path.isfile(path):
                raise BvcrError(f"{file}, line {number}: there is no file {path}.")
            labels[path] = self._class_names.setdefault(int(label_id), parts[0])
        if not labels:
            raise BvcrError(f"{file} lists no image.")
        return labels
