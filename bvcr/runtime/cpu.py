"""On the CPU, a core for each batch classifies the most, and several cores for one image answer soonest."""

import threading
from collections.abc import Callable
from contextlib import suppress

from bvcr.errors import BvcrError
from bvcr.images import Pixels
from bvcr.runtime.sessions import Outputs, Runner

LONE_THREADS = 4
_LONE_IN_A_ROW = 8  # A second session costs time and memory, which a folder's last image would not repay.


class BulkOrLone:
    """Once images keep coming one at a time, such a one goes to a session of its own."""

    def __init__(self, in_bulk: Runner, open_lone: Callable[[], Runner]) -> None:
        self._in_bulk = self._lone = in_bulk
        self._open_lone: Callable[[], Runner] | None = open_lone
        self._lock, self._running, self._in_a_row = threading.Lock(), 0, 0

    def __call__(self, pixels: Pixels) -> Outputs:
        with self._lock:
            is_lone = len(pixels) == 1 and not self._running
            self._in_a_row = (self._in_a_row + 1) * is_lone
            self._running += 1
        try:
            if is_lone and self._open_lone and self._in_a_row >= _LONE_IN_A_ROW:
                open_lone, self._open_lone = self._open_lone, None
                with suppress(BvcrError):  # With no memory for it, the first session still serves.
                    self._lone = open_lone()
            return (self._lone if is_lone else self._in_bulk)(pixels)
        finally:
            with self._lock:
                self._running -= 1
