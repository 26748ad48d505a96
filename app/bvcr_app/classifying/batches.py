"""Each tab's uploads, and the thread that keeps their answers those of the served model."""

import dataclasses
import itertools
import os
import secrets
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from bvcr import BvcrError, Classifier, Prediction
from bvcr.serving.schemas import TOP_K
from bvcr.serving.served import Served

MAX_FILES = 5000
IDLE_SECONDS = 3600
_AT_ONCE = 32  # For one tab, before the next has its turn.


@dataclass
class Upload:
    name: str
    file: Path
    refusal: str | None = None
    answer: Prediction | None = None
    answered_by: Classifier | None = None


@dataclass
class _Batch:
    uploads: dict[int, Upload] = field(default_factory=dict)
    """By a number that the page gives each, so that they keep its order and none is added twice."""
    seen_at: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class Result:
    picture: str
    answer: Prediction
    """Its path is the upload's name."""


class Batches:
    def __init__(self, served: Served, scratch: Path) -> None:
        self._served, self._scratch = served, scratch
        self._batches: dict[str, _Batch] = defaultdict(_Batch)
        self._lock, self._wake, self._closed = threading.Lock(), threading.Event(), False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        self._thread.join()

    def new_file(self, tab: str) -> Path:
        """Where an upload may be saved. Its name cannot be guessed, and so serves as its address."""
        self._served.require()
        with self._lock:
            if len(self._batches[tab].uploads) >= MAX_FILES:
                raise BvcrError(f"A page holds at most {MAX_FILES} files. Clear it, or use bvcr-predict.")
        return self._scratch / secrets.token_hex(16)

    def add(self, tab: str, number: int, upload: Upload) -> None:
        with self._lock:
            if self._batches[tab].uploads.setdefault(number, upload) is not upload:
                upload.file.unlink(missing_ok=True)
        self._wake.set()

    def clear(self, tab: str) -> None:
        with self._lock:
            batch = self._batches.pop(tab, _Batch())
        for upload in batch.uploads.values():
            upload.file.unlink(missing_ok=True)

    def picture(self, name: str) -> str | None:
        return str(self._scratch / name) if name.isalnum() and (self._scratch / name).is_file() else None

    def results(self, tab: str, since: int = 0, coming: int = 0) -> tuple[list[Result], int]:
        """Those that the served model has answered, and the count of all.

        The page has `coming` files numbered from `since`, of which only some may be here yet.
        """
        with self._lock:
            self._batches[tab].seen_at = time.monotonic()
            uploads = [upload for _, upload in sorted(self._batches[tab].uploads.items())]
            model, names = self._served.classifier, _distinct([upload.name for upload in uploads])
            unsent = max(0, coming - sum(number >= since for number in self._batches[tab].uploads))
            return [
                Result(upload.file.name, dataclasses.replace(upload.answer, path=name))
                for upload, name in zip(uploads, names, strict=True)
                if upload.answer and upload.answered_by is model
            ], len(uploads) + unsent

    def _work(self) -> None:
        while not self._closed:
            self._wake.clear()
            with self._lock:
                model, batches = self._served.classifier, dict(self._batches)
                waiting = [
                    list(
                        itertools.islice(
                            (x for x in batch.uploads.values() if x.answered_by is not model), _AT_ONCE
                        )
                    )
                    for batch in batches.values()
                ]
            for uploads in filter(None, waiting):
                assert model is not None
                self._answer(uploads, model)
            for tab, batch in batches.items():
                if time.monotonic() - batch.seen_at > IDLE_SECONDS:
                    self.clear(tab)
            if not any(waiting):
                self._wake.wait(timeout=0.5)  # A new model wakes nobody.

    def _answer(self, uploads: list[Upload], model: Classifier) -> None:
        files = [upload.file for upload in uploads if not upload.refusal]
        try:
            answers = iter(model.predict(files, top_k=TOP_K))
        except BvcrError as error:
            answers = itertools.repeat(Prediction(None, error=str(error)))
        with self._lock:
            for upload in uploads:
                upload.answer = Prediction(None, error=upload.refusal) if upload.refusal else next(answers)
                upload.answered_by = model


def _distinct(names: list[str]) -> list[str]:
    """A name that comes again gets a number, as in a file manager."""
    taken, repeats, distinct = set(names), Counter[str](), []
    for name in names:
        repeats[name] += 1
        numbered, (stem, suffix) = name, os.path.splitext(name)
        while repeats[name] > 1 and (numbered := f"{stem} ({repeats[name]}){suffix}") in taken:
            repeats[name] += 1
        taken.add(numbered)
        distinct.append(numbered)
    return distinct
