"""The people who label. Each tab has its own images and its own undo."""

import itertools
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from bvcr.errors import UsageError
from bvcr.folders import NO_CLASS
from bvcr.labels.classes import listed
from bvcr_app.labelling.ledger import SKIPPED, UNLABELLED, Ledger
from bvcr_app.web import counted

AWAY_SECONDS = 20
"""A tab that has not asked for this long gives up its images."""

Change = tuple[str, str]
"""An image's state before and after."""


class Step(NamedTuple):
    """What one Undo takes back."""

    changes: dict[str, Change]
    new_class: str | None = None


def spoken(state: str) -> str:
    return {UNLABELLED: "not labelled", SKIPPED: "skipped", NO_CLASS: "none of these"}.get(state, state)


@dataclass
class Seat:
    held: list[str] = field(default_factory=list)
    held_for: object = None
    put_off: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """Those that it left for later, on the sheet for each class. They still come one by one."""
    history: list[Step] = field(default_factory=list)
    refusals: dict[str, str] = field(default_factory=dict)
    """For each request that was dealt with, since the page sends one again if it gets no reply."""
    message: str = ""
    """What it last saved."""
    last_image: str | None = None
    seen_at: float = 0

    def change(self, ledger: Ledger, changes: Mapping[str, Change], new_class: str | None = None) -> None:
        # A step that changed nothing counts too, or Undo would take back the one before it.
        self.history.append(Step(self._make(ledger, changes, "Saved"), new_class))
        _refuse_the_rest(ledger, changes, "saved")

    def add_class(self, ledger: Ledger, typed: str, images: Mapping[str, str]) -> None:
        """And gives it to the `images`, each of which has the state that the page showed."""
        earlier, name = ledger.classes, ledger.add_class(typed)
        changes = {image: (was, name) for image, was in images.items()}
        self.change(ledger, changes, None if name in earlier else name)
        if not images:
            self.message = f"{name} is a class"

    def undo(self, ledger: Ledger) -> None:
        if not self.history:
            raise UsageError("There is nothing of yours to undo.")
        changes = {image: (now, was) for image, (was, now) in self.history[-1].changes.items()}
        made = self._make(ledger, changes, "Undone")
        new_class = self.history.pop().new_class
        self.held = list(dict.fromkeys([*(x for x in made if ledger.state(x) == UNLABELLED), *self.held]))
        _refuse_the_rest(ledger, changes, "undone")
        if new_class:
            ledger.take_back_class(new_class)
            self.message = f"{self.message}, and" if changes else "Undone:"
            self.message += f" {new_class} is no longer a class"
        elif not changes:
            self.message = "Undone: your last action, which had changed nothing"

    def _make(self, ledger: Ledger, changes: Mapping[str, Change], verb: str) -> dict[str, Change]:
        """Leaves an image that someone else has changed since this tab saw it."""
        made = {
            image: (was, now) for image, (was, now) in changes.items() if ledger.state(image) == was != now
        }
        if made:
            ledger.set({image: now for image, (_, now) in made.items()})
        agreed = [image for image, (_, now) in changes.items() if ledger.state(image) == now]
        self.message, self.last_image = f"{verb}: {counted(len(agreed), 'label')}", None
        if len(agreed) == 1:
            (self.last_image,) = agreed
            self.message = f"{verb}: {os.path.basename(agreed[0])} is {spoken(ledger.state(agreed[0]))}"
        return made


def _refuse_the_rest(ledger: Ledger, changes: Mapping[str, Change], verb: str) -> None:
    if others := [image for image, (_, now) in changes.items() if ledger.state(image) != now]:
        names = listed(f"{os.path.basename(image)} is {spoken(ledger.state(image))}" for image in others)
        raise UsageError(f"Not {verb}, as someone else has changed it meanwhile: {names}.")


class Seats:
    def __init__(self) -> None:
        self._seats: dict[str, Seat] = {}

    def __getitem__(self, tab: str) -> Seat:
        seat = self._seats.setdefault(tab, Seat())
        if time.monotonic() - seat.seen_at > AWAY_SECONDS:
            theirs = self._held_by_others(seat)
            seat.held = [image for image in seat.held if image not in theirs]
        seat.seen_at = time.monotonic()
        return seat

    def deal(
        self, seat: Seat, purpose: object, offers: Iterable[str], is_open: Callable[[str], bool], count: int
    ) -> list[str]:
        """What the tab holds keeps its order, so that nothing moves under a person's fingers."""
        if purpose != seat.held_for:
            seat.held, seat.held_for = [], purpose
        taken = self._held_by_others(seat)
        seat.held = [image for image in seat.held if is_open(image)]

        def is_free(image: str) -> bool:
            return image not in taken and image not in seat.held and is_open(image)

        for image in itertools.islice(filter(is_free, offers), max(0, count - len(seat.held))):
            seat.held.append(image)
        return seat.held[:count]

    def _held_by_others(self, seat: Seat) -> set[str]:
        present = (x for x in self._seats.values() if time.monotonic() - x.seen_at <= AWAY_SECONDS)
        return {image for other in present if other is not seat for image in other.held}
