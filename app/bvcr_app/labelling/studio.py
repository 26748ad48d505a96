"""Labelling and adapting, apart from any page."""

import itertools
import os
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from bvcr import Prediction
from bvcr.errors import FileInUseError, UsageError
from bvcr.folders import NO_CLASS
from bvcr.serving.served import Served
from bvcr.train import Run
from bvcr.train.accel.devices import choose_device
from bvcr.train.data.request import DEFAULT_SHOTS
from bvcr.train.labelling.survey import take_survey
from bvcr_app.labelling.advice import Advice, Doubted
from bvcr_app.labelling.attempts import Attempts
from bvcr_app.labelling.jobs import Job
from bvcr_app.labelling.journal import Journal
from bvcr_app.labelling.ledger import SKIPPED, UNLABELLED, Ledger
from bvcr_app.labelling.project import Project, token
from bvcr_app.labelling.seats import Change, Seat, Seats
from bvcr_app.labelling.training import train_and_serve
from bvcr_app.web import counted


class Studio:
    """Whoever calls it holds `lock`."""

    def __init__(self, project: Project, served: Served) -> None:
        if project.labeled.suffix.lower() != ".csv" or served.file.suffix.lower() != ".onnx":
            raise UsageError("For labelling, --labeled must end in .csv and --model in .onnx.")
        with ExitStack() as cleanup:
            self.journal = cleanup.enter_context(closing(Journal(project.labeled)))
            self.ledger, self.job = Ledger(project, self.journal), cleanup.enter_context(closing(Job()))
            self.close = cleanup.pop_all().close
        self.project, self.served, self.seats, self.lock = project, served, Seats(), threading.RLock()
        self.advice: Advice | None = None
        self.images: dict[str, None] = {}
        self._by_token: dict[str, str] = {}
        self._surveyed: tuple[dict[str, None], list[str]] = {}, []
        self._unsaved: list[Prediction] = []
        self.attempts = Attempts(project, self.journal, self.lock)
        self.refresh()

    def refresh(self) -> None:
        """Takes in what has changed on disk. New images and classes start a round."""
        self.ledger.refresh()
        self._save_suggestions()
        if (images := self.project.images()) is not self.images:
            self.images, self._by_token = images, {token(image): image for image in images}
        seen, added = self._surveyed
        is_news = (images is not seen and images.keys() - seen.keys()) or added != self.ledger.added_classes
        if is_news and not self.job.busy and self._can_survey():
            self.start_round()

    def image(self, sent: str) -> str | None:
        """A label file may name any path, and only the target's images are to be shown."""
        return self._by_token.get(sent)

    def picture(self, sent: str) -> str | None:
        doubted = (x.image for x in self.doubts() if x.in_source and token(x.image) == sent)
        image = self.image(sent) or next(doubted, None)
        return image and self.project.path_of(image)

    def is_open(self, image: str) -> bool:
        return image in self.images and self.ledger.state(image) == UNLABELLED

    def suggested(self) -> list[str]:
        return list(filter(self.is_open, self.ledger.states))

    def offers(self) -> Iterable[str]:
        if self.advice:
            return itertools.chain(self.suggested(), self.advice.least_sure_first, self.images)
        return self.suggested() if self.job.busy else itertools.chain(self.suggested(), self.images)

    def sure_offers(self) -> Iterator[str]:
        """A few like images at a time, from the classes with the fewest labels. Doubtful ones come last."""
        sure, counts = self.advice.sure if self.advice else {}, Counter(self.ledger.labels.values())
        turns = {}
        for image in dict.fromkeys([*self.suggested(), *sure]):
            if image in sure and self.is_open(image):
                turns[image] = counts[sure[image]] // DEFAULT_SHOTS, sure[image]
                counts[sure[image]] += 1
        yield from sorted(turns, key=turns.__getitem__)
        yield from self.offers()

    def guesses(self, image: str) -> list[str]:
        found = (self.advice and self.advice.guesses(image)) or self.ledger.guesses.get(image)
        return [name for name in found or () if name in self.ledger.classes]

    def doubts(self) -> list[Doubted]:
        found = self.advice.doubts if self.advice else ()
        return [
            x
            for x in found
            if x.in_source or (x.image in self.images and self.ledger.state(x.image) == x.label)
        ]

    def require_image(self, sent: str) -> str:
        if (image := self.image(sent)) is None or not os.path.isfile(self.project.path_of(image)):
            raise UsageError("Not saved: an image is no longer in the target.")
        return image

    def change(self, seat: Seat, changes: Mapping[str, Change]) -> None:
        """By each image's token."""
        by_image = {self.require_image(sent): change for sent, change in changes.items()}
        for _, state in changes.values():
            if state not in (UNLABELLED, SKIPPED, NO_CLASS, *self.ledger.classes):
                raise UsageError(f"Not saved: there is no class '{state}'.")
        seat.change(self.ledger, by_image)

    @property
    def run(self) -> Run | None:
        """The last that was trained here, if the served model is still its own."""
        for entry in self.journal["run"][-1:]:
            run = Run(Path(self.project.path_of(entry["folder"])))
            if run.finished and self.served.loaded and entry["model"] == self.served.loaded.digest:
                return run
        return None

    def start_round(self) -> None:
        if not self._can_survey():
            raise UsageError("There are no classes yet. Add two or more, and label an image of each.")
        labels, started = self._labels(), time.monotonic()

        def work() -> str:
            settings, job = self.project.settings(self.ledger.added_classes), self.job
            device = choose_device(self.served.device, job)
            survey = take_survey(self.project.request(job), settings, labels, device, job)
            with self.lock:
                listed = set(map(self.project.path_of, self.ledger.states))
                wanted = DEFAULT_SHOTS * len(survey.task.classes) - len(self.suggested())
            picks, advice = survey.picks(max(0, wanted), listed), Advice(survey, self.project)
            with self.lock:
                self._unsaved = picks
                self._save_suggestions()
                self.advice, unsteadiness = advice, survey.teacher.unsteadiness
                entry: dict[str, object] = {"labels": len(labels), "estimate": survey.estimate}
                entry["unsteadiness"] = unsteadiness and round(100 * unsteadiness, 1)
                if [entry] != self.journal["round"][-1:]:
                    self.journal.add("round", entry)
            return f"Adapted to {counted(len(labels), 'label')} in {time.monotonic() - started:.0f} s."

        self.job.start("Adapting…", work)
        self._surveyed = self.images, self.ledger.added_classes

    def start_training(self) -> None:
        labels, is_foreign = self._labels(), self.run is None
        choices = self.project.choices(self.ledger.added_classes)

        def work() -> str:
            request = self.project.request(self.job)
            run = train_and_serve(
                request, labels, choices, self.served, self.job, self.attempts, keep=is_foreign
            )
            entry = {"folder": self.project.name_of(str(run.path)), "model": self.served.require().digest}
            with self.lock:
                self.journal.add("run", entry)
            return (
                f"Trained with {counted(len(labels), 'label')}. Classify now uses the new {self.served.file}."
            )

        self.job.start(
            "Preparing to train…", work, " The earlier model is still in use." * bool(self.served.classifier)
        )

    def _save_suggestions(self) -> None:
        """They wait while a spreadsheet holds the file."""
        with suppress(FileInUseError):
            if self._unsaved:
                self.ledger.add_suggestions(self._unsaved)
            self._unsaved = []

    def _labels(self) -> dict[str, str]:
        labels = {self.project.path_of(image): label for image, label in self.ledger.labels.items()}
        return {path: label for path, label in labels.items() if os.path.isfile(path)}

    def _can_survey(self) -> bool:
        return bool(self.ledger.given_classes) or len({*self.ledger.labels.values()} - {NO_CLASS}) > 1
