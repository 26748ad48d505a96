"""The model that a server answers with. A new file takes its place while requests go on."""

import ctypes
import platform
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bvcr import BvcrError, Classifier
from bvcr.console import Reporter
from bvcr.errors import OutOfMemoryError
from bvcr.files import file_digest, file_stamp
from bvcr.labels.classes import listed

_SECONDS_BETWEEN_LOOKS = 1
_MOST_SECONDS_BETWEEN_TRIES = 60


class Loaded(NamedTuple):
    classifier: Classifier
    digest: str


class Served:
    def __init__(
        self, file: Path, device: str, workers: int | None = None, *, may_be_missing: bool = False
    ) -> None:
        self.file, self.device, self.workers, self._lock = file, device, workers, threading.Lock()
        self.loaded: Loaded | None = None
        self._stamp: object = () if file.exists() or not may_be_missing else None
        self._has_freed = False
        self.refresh()

    @property
    def classifier(self) -> Classifier | None:
        return self.loaded.classifier if self.loaded else None

    def require(self) -> Loaded:
        if self.loaded is None:
            raise BvcrError("There is no model yet. Label some images, then press Train the model.")
        return self.loaded

    def refresh(self) -> list[str]:
        """What there is to say of a new file, if one was loaded.

        If that raises, the old model stays. The file is tried again only if memory was short.
        """
        with self._lock:
            while (stamp := file_stamp(self.file)) != self._stamp:
                self._stamp = stamp
                try:
                    loaded = self._load()
                except (MemoryError, OutOfMemoryError) as error:
                    self._stamp = ()
                    raise OutOfMemoryError(f"There is not enough memory to load {self.file}.") from error
                finally:
                    self._note_freed()
                if file_stamp(self.file) == stamp:  # Else the digest may be another file's.
                    news, self.loaded = list(self._news(loaded.classifier)), loaded
                    return news
            return []

    def _load(self) -> Loaded:
        classifier = Classifier(self.file, device=self.device, workers=self.workers)
        weakref.finalize(classifier, self._note_freed)
        side = classifier.card.image_size
        classifier.outputs(np.zeros((1, side, side, 3), np.uint8))  # A model can open, and yet not answer.
        return Loaded(classifier, file_digest(self.file))

    def _note_freed(self) -> None:
        self._has_freed = True

    def _news(self, new: Classifier) -> Iterator[str]:
        yield f"Now answering with the new {self.file}, on {new.device}."
        if new.fallback:
            yield f"{new.fallback} Restart the server to try the GPU again."
        earlier = self.classifier.classes if self.classifier else new.classes
        for verb, names in (("adds", {*new.classes} - {*earlier}), ("lacks", {*earlier} - {*new.classes})):
            if names:
                yield f"Its classes differ: it {verb} {listed(sorted(names))}."

    @contextmanager
    def watched(self) -> Iterator[None]:
        stop = threading.Event()
        (thread := threading.Thread(target=self._watch, args=[stop], daemon=True)).start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _watch(self, stop: threading.Event) -> None:
        reporter, pause = Reporter(), _SECONDS_BETWEEN_LOOKS
        while not stop.wait(pause):
            if self._has_freed:
                self._has_freed = False
                _give_back_memory()
            try:
                said, pause = " ".join(self.refresh()), _SECONDS_BETWEEN_LOOKS
            except Exception as error:  # Whatever this file did, the next one must be seen.
                said = str(error) if isinstance(error, BvcrError) else f"Cannot load {self.file}: {error!r}."
                said += " The earlier model is still in use." * bool(self.loaded)
                is_short = isinstance(error, OutOfMemoryError)
                pause = min(2 * pause, _MOST_SECONDS_BETWEEN_TRIES) if is_short else _SECONDS_BETWEEN_LOOKS
                said += f" Trying again in {pause} s." * is_short
            if said:
                reporter.say(said)


def _give_back_memory() -> None:
    """glibc keeps what a replaced model held."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
