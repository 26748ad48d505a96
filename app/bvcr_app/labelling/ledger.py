"""The label file, which people and a spreadsheet may change at the same time.

Each save numbers its rows in the column `edit`. A file whose highest number has fallen was saved from an
older copy, and gets the later edits back from the journal.
"""

import functools
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from bvcr import Prediction
from bvcr.errors import UsageError
from bvcr.files import file_stamp
from bvcr.folders import NO_CLASS, UNCERTAIN_FOLDER
from bvcr.labels.classes import ClassNames, means_no_class, never_a_class
from bvcr.labels.label_file import LabelSheet
from bvcr.labels.names import as_number, name_key
from bvcr.train.labelling import GUESS_COLUMNS, guess_cells
from bvcr_app.labelling.journal import Journal
from bvcr_app.labelling.project import Project
from bvcr_app.web import counted

UNLABELLED, SKIPPED = "", "_skipped"
"""With NO_CLASS and the classes' names, these are the states of an image."""


class Ledger:
    def __init__(self, project: Project, journal: Journal) -> None:
        self._project, self._journal, self.given_classes = project, journal, project.given_classes()
        self._read_at: object = ()
        self.states: dict[str, str] = {}
        """Of each image that the file lists, in its order."""
        self.guesses: dict[str, list[str]] = {}
        self.classes: list[str] = []
        self.not_found: list[str] = []
        self.repairs: list[str] = []
        """What was put back or kept, until someone dismisses it."""
        self.refresh()

    @property
    def added_classes(self) -> list[str]:
        return list(Counter(self._journal["class"]) - Counter(self._journal["class undone"]))

    @property
    def labels(self) -> dict[str, str]:
        return {image: state for image, state in self.states.items() if state not in (UNLABELLED, SKIPPED)}

    def state(self, image: str) -> str:
        return self.states.get(image, UNLABELLED)

    def refresh(self) -> None:
        """Raises BvcrError while the file cannot be read."""
        if (signature := self._signature()) != self._read_at:
            sheet = self._open()
            self._read(sheet)
            self._restore(sheet)
            self._read_at = signature

    def set(self, states: Mapping[str, str]) -> None:
        number = 1 + max([self._newest, *(edit["number"] for edit in self._journal["edit"][-1:])])
        self._save(self._open(), {image: _cells(state, number) for image, state in states.items()})
        changes = {image: [self.state(image), state] for image, state in states.items()}
        self._journal.add("edit", {"number": number, "changes": changes})
        self.refresh()

    def add_suggestions(self, picks: Iterable[Prediction]) -> None:
        self.refresh()
        self._save(self._open(), {self._project.name_of(str(x.path)): guess_cells(x) for x in picks})
        self.refresh()

    def add_class(self, typed: str) -> str:
        """Returns its name, which is an earlier one's if they differ only in spelling."""
        name = " ".join(typed.split())
        if (
            not (name_key(name) and name.isprintable())
            or name in (SKIPPED, UNCERTAIN_FOLDER)
            or means_no_class(name)
        ):
            raise UsageError(f"'{name}' cannot be the name of a class.")
        name = self._names.find(name) or name
        if name not in self.given_classes and name not in self.added_classes:
            self._journal.add("class", name)
            self.refresh()
        return name

    def take_back_class(self, name: str) -> None:
        if name in self.states.values():
            raise UsageError(f"{name} stays a class, as images are labelled with it.")
        if name in self.added_classes:
            self._journal.add("class undone", name)
            self.refresh()

    def _signature(self) -> object:
        stamp = file_stamp(self._project.labeled)
        return stamp, len(self._journal["edit"]), self.added_classes, self._project.images()

    def _open(self) -> LabelSheet:
        sheet = LabelSheet(self._project.labeled, self._project.targets, lenient=True)
        sheet.require_label_column()
        return sheet

    def _save(self, sheet: LabelSheet, cells: Mapping[str, Mapping[str, str]]) -> None:
        sheet.save({self._project.path_of(image): row for image, row in cells.items()})

    def _read(self, sheet: LabelSheet) -> None:
        self._names, classes = ClassNames(), [*self.given_classes, *self.added_classes]
        for name in classes:
            self._names.learn(name)

        def state_of(cells: Mapping[str, str]) -> str:
            if not (label := cells["label"]):
                return (
                    SKIPPED
                    if cells.get("skipped", "").strip().lower() not in ("", "false", "0")
                    else UNLABELLED
                )
            if not self._names.find(label) and not never_a_class(label):
                self._names.learn(label)
                classes.append(label)
            return self._names.find(label) or (NO_CLASS if means_no_class(label) else SKIPPED)

        listed, class_of = sheet.images(), functools.cache(self._names.find)
        rows = dict(zip(self._project.names_of(listed), listed.values(), strict=True))
        self.states = {image: state_of(cells) for image, cells in rows.items()}
        self._newest = max(map(_edit_number, rows.values()), default=0)
        self.guesses = {
            image: [guess for x in GUESS_COLUMNS if (guess := class_of(cells.get(name_key(x), "")))]
            for image, cells in rows.items()
        }
        self.classes, self.not_found = sorted(classes, key=name_key), list(sheet.not_found.values())

    def _restore(self, sheet: LabelSheet) -> None:
        before: dict[str, str] = {}
        after: dict[str, str] = {}
        for edit in (edits := [edit for edit in self._journal["edit"] if edit["number"] > self._newest]):
            for image, (was, now) in edit["changes"].items():
                if os.path.isfile(self._project.path_of(image)):
                    before[image], after[image] = before.get(image, was), now
        if not after:
            return
        lost = {x: now for x, now in after.items() if self.state(x) in {before[x], UNLABELLED} - {now}}
        typed = [x for x, now in after.items() if x not in lost and now not in (self.state(x), UNLABELLED)]
        number = edits[-1]["number"]
        self._save(sheet, {x: _cells(lost[x], number) if x in lost else {"edit": str(number)} for x in after})
        self._read(self._open())
        self.repairs += _describe(self._project.labeled.name, len(lost), typed)


def _edit_number(cells: Mapping[str, str]) -> int:
    return int(as_number(cells.get("edit", "")) or 0)


def _cells(state: str, number: int) -> dict[str, str]:
    skipped = state == SKIPPED
    return {"label": "" if skipped else state, "skipped": "true" * skipped, "edit": str(number)}


def _describe(file: str, lost: int, typed: Sequence[str]) -> Iterable[str]:
    if lost:
        yield (
            f"{file} was saved from an older copy, without {counted(lost, 'answer')} given here since. "
            "They have been put back. To take a label away, clear its cell and keep its row."
        )
    if typed:
        names = ", ".join(map(os.path.basename, typed[:5]))
        yield f"{counted(len(typed), 'image')} got another label in {file} than here. It was kept: {names}"
