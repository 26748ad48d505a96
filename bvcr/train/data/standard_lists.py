"""The standard lists of Saito et al. (2019): one `path label-id` a line."""

import os
from pathlib import Path, PurePosixPath

from bvcr.errors import BvcrError, UsageError
from bvcr.train.data.domains import class_root, domain_key


class StandardLists:
    """The lists in one folder. Ids are named by the source lists, which are read first."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise UsageError(f"--splits: there is no folder {folder}.")
        self._folder = folder
        self._class_names: dict[int, str] = {}

    def source(self, domain: Path) -> dict[str, str]:
        return self._read("labeled_source_images_{}.txt", domain)

    def target(self, domain: Path, shots: int) -> tuple[dict[str, str], dict[str, str], dict[str, str]]:
        """The labelled images, the validation images, and the pool with its hidden labels."""
        labelled = self._read(f"labeled_target_images_{{}}_{shots or 1}.txt", domain)
        pool = self._read(f"unlabeled_target_images_{{}}_{shots or 1}.txt", domain)
        if shots == 0:
            return {}, {}, labelled | pool
        pattern = f"validation_target_images_{{}}_{shots}.txt"
        validation = self._read(pattern, domain) if self._find(pattern, domain) else {}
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
                "this data set's lists; the standard ones are for --shots 1 and 3."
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
