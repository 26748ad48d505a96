"""Labelling and adapting, apart from any page. The label file is the only record of the labels."""

import hashlib
import logging
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bvcr import BvcrError
from bvcr.console import Item, Reporter
from bvcr.errors import UsageError
from bvcr.files import replacing
from bvcr.labels.label_file import LabelSheet
from bvcr.labels.names import name_key
from bvcr.train import suggest, train
from bvcr.train.config.choices import gather_choices, resolve_settings
from bvcr.train.data.listing import list_files
from bvcr.train.data.request import resolve_request
from bvcr.train.labelling import GUESS_COLUMNS
from bvcr_app.served import Served
from bvcr_export import export


@dataclass(frozen=True)
class Offer:
    """An image that waits for its label."""

    path: str
    guesses: list[str]

    @property
    def token(self) -> str:
        """What the page names it by, so that a late click cannot label the next image."""
        return hashlib.sha256(os.fsencode(self.path)).hexdigest()[:16]


@dataclass(frozen=True)
class Desk:
    """The label file as it is now."""

    waiting: list[Offer]
    labels: list[str]
    classes: list[str]


class Status(Reporter):
    """What the background job is doing, for the page to poll."""

    def __init__(self) -> None:
        super().__init__(quiet=True)
        self.message, self.failed = "", False
        self.share: float | None = None

    def begin(self, message: str) -> None:
        self.message, self.failed, self.share = message, False, None

    def track(self, items: Iterable[Item], title: str, total: int) -> Iterator[Item]:
        earlier = self.message
        for done, item in enumerate(items):
            self.message, self.share = f"{title}…", done / total
            yield item
        self.begin(earlier)


class Studio:
    def __init__(
        self, served: Served, source: Sequence[str], target: Sequence[str], labels: Path, config: str | None
    ) -> None:
        if labels.suffix.lower() != ".csv" or served.file.suffix.lower() != ".onnx":
            raise UsageError("For labelling, --labeled must end in .csv and --model in .onnx.")
        reporter = Reporter()
        self._request = request = resolve_request(
            data=None, source=source, target=target, shots=0, labeled=None, splits=None, reporter=reporter
        )
        listing = list_files(request, resolve_settings(gather_choices(config, {}), "cpu"), reporter)
        self._options: dict[str, Any] = {"source": request.sources, "target": request.targets}
        self._options |= {"config": config, "device": served.device}
        # A round of labelling cannot wait for a backbone to train.
        self._options["recipe"] = gather_choices(config, {}).get("recipe", "fast")
        self._served, self.file, self._source_classes = served, labels, set(listing.source.values())
        # The label file may name any path, and only the target's images are to be shown.
        self._showable = {os.path.realpath(path) for path in listing.target}
        self._undo: list[str] = []
        self._editing, self._working = threading.RLock(), threading.Lock()
        self._made_the_model = False
        self.status = Status()
        if not self.desk().waiting:
            self.start_suggesting()

    @property
    def busy(self) -> bool:
        return self._working.locked()

    @property
    def can_undo(self) -> bool:
        return bool(self._undo)

    def desk(self) -> Desk:
        images = self._sheet().images()
        labels = [cells["label"] for cells in images.values() if cells["label"]]
        known = {name_key(name): name for name in [*labels, *self._source_classes]}
        waiting = [
            Offer(
                path,
                [
                    known[key]
                    for name in GUESS_COLUMNS
                    if (key := name_key(cells.get(name_key(name), ""))) in known
                ],
            )
            for path, cells in images.items()
            if path in self._showable and not cells["label"] and not cells.get("skipped")
        ]
        return Desk(waiting, [known[name_key(label)] for label in labels], sorted(known.values()))

    def answer(self, token: str, label: str | None) -> None:
        """Save a label, or with None a skip. An image that no longer waits is left as it is."""
        with self._editing:
            if offer := next((offer for offer in self.desk().waiting if offer.token == token), None):
                self._sheet().save({offer.path: {"skipped": "true"} if label is None else {"label": label}})
                self._undo.append(offer.path)

    def undo(self) -> None:
        with self._editing:
            if self._undo:
                self._sheet().save({self._undo[-1]: {"label": "", "skipped": ""}})
                self._undo.pop()

    def start_suggesting(self) -> None:
        self._start("Choosing the images most worth labelling…", self._suggest)

    def start_adapting(self) -> None:
        self._start("Adapting…", self._adapt)

    def _sheet(self) -> LabelSheet:
        return LabelSheet(self.file, self._request.targets)

    def _start(self, title: str, job: Callable[[], str]) -> None:
        """The job outlives the browser tab that asked for it."""

        def run() -> None:
            try:
                self.status.begin(job())
            except Exception as error:  # Whatever failed, the page must say so and the model go on serving.
                if not isinstance(error, BvcrError | OSError):
                    logging.getLogger(__name__).exception(title)
                self.status.begin(
                    str(error) + (" The earlier model is still in use." if self._served.classifier else "")
                )
                self.status.failed = True
            finally:
                self._working.release()

        if self._working.acquire(blocking=False):
            self.status.begin(title)
            threading.Thread(target=run, daemon=True).start()

    def _suggest(self) -> str:
        # No image waits while this runs, but an undo could still write the file.
        self._undo.clear()
        suggest(output=self.file, reporter=self.status, **self._options)
        return ""

    def _adapt(self) -> str:
        started, count = time.monotonic(), len(self.desk().labels)
        run = train(
            labeled=self.file if count else None,
            shots=None if count else 0,
            reporter=self.status,
            **self._options,
        )
        self.status.begin("Exporting the model…")
        classifier = self._served.load(exported := export(run.path / "model.onnx", run, quiet=True).path)
        model = self._served.file
        if model.exists() and not self._made_the_model:
            shutil.copyfile(model, run.path / "replaced.onnx")  # Its run may no longer exist.
        with replacing(model) as draft:
            shutil.move(exported, draft)
        self._served.classifier, self._made_the_model = classifier, True
        seconds = time.monotonic() - started
        return (
            f"Adapted with {count} labels in {seconds:.0f} s. Classify now uses the new {model}. "
            f"Its report is {run.report_file}"
        )
