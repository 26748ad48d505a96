"""The model that a server answers with. A new file takes its place while requests go on."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from bvcr import BvcrError, Classifier
from bvcr.console import Reporter
from bvcr.files import file_digest, file_stamp

_SECONDS_BETWEEN_LOOKS = 1


class Loaded(NamedTuple):
    classifier: Classifier
    digest: str


class Served:
    def __init__(self, file: Path, device: str, *, may_be_missing: bool = False) -> None:
        self.file, self.device, self._lock = file, device, threading.Lock()
        self.loaded: Loaded | None = None
        self._stamp: object = () if file.exists() or not may_be_missing else None
        self.refresh()

    @property
    def classifier(self) -> Classifier | None:
        return self.loaded.classifier if self.loaded else None

    def require(self) -> Loaded:
        if self.loaded is None:
            raise BvcrError("There is no model yet. Label some images, then press Train the model.")
        return self.loaded

    def refresh(self) -> bool:
        """Whether a new file was loaded. If that raises, the old model stays, and is not tried again."""
        with self._lock:
            changed = False
            while (stamp := file_stamp(self.file)) != self._stamp:
                self._stamp = stamp
                loaded = Loaded(Classifier(self.file, device=self.device), file_digest(self.file))
                if changed := file_stamp(self.file) == stamp:  # Else the digest may be another file's.
                    self.loaded = loaded
            return changed

    @contextmanager
    def watched(self) -> Iterator[None]:
        stop, reporter = threading.Event(), Reporter()

        def watch() -> None:
            while not stop.wait(_SECONDS_BETWEEN_LOOKS):
                try:
                    if self.refresh():
                        reporter.say(f"Now answering with the new {self.file}.")
                except (BvcrError, OSError) as error:
                    reporter.say(f"{error}{' The earlier model is still in use.' * bool(self.loaded)}")

        (thread := threading.Thread(target=watch, daemon=True)).start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
