"""What the app must know again after a restart, in a hidden file beside the label file."""

import json
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import filelock

from bvcr import BvcrError
from bvcr.folders import RECORD_PREFIX


class Journal:
    """Entries are only ever added. Each is of a kind: an edit, a class or its undoing, a round or a run."""

    def __init__(self, label_file: Path) -> None:
        self._file = label_file.with_name(f"{RECORD_PREFIX}{label_file.name}.jsonl")
        self._file.parent.mkdir(parents=True, exist_ok=True)
        self._lock = filelock.FileLock(self._file.with_suffix(".lock"))
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout as error:
            raise BvcrError(f"Another bvcr-app is saving to {label_file}. Open that one's page.") from error
        self._entries: dict[str, list[Any]] = defaultdict(list)
        with suppress(FileNotFoundError), self._file.open("rb") as lines:
            for line in lines:
                with suppress(ValueError, TypeError):  # A kill can cut a line short.
                    kind, entry = json.loads(line)
                    self._entries[kind].append(entry)
        # The user has deleted it, to start afresh. Classes can be added before there is one.
        if not label_file.exists() and (self["edit"] or self["round"]):
            self._file.unlink()
            self._entries.clear()

    def __getitem__(self, kind: str) -> list[Any]:
        return self._entries[kind]

    def add(self, kind: str, entry: Any) -> None:
        with self._file.open("a") as file:
            file.write(f"\n{json.dumps([kind, entry])}")
        self._entries[kind].append(entry)

    def close(self) -> None:
        self._lock.release()
