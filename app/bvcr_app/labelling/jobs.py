"""The one job that runs in the background. It outlives the tab that asked for it."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator

from bvcr import BvcrError
from bvcr.console import Item, Reporter
from bvcr.errors import UsageError


class Cancelled(BaseException):
    """No Exception, which the steps of a job may catch and explain."""


class Job(Reporter):
    """Holds what it is doing, for the page to ask."""

    def __init__(self) -> None:
        super().__init__(quiet=True)
        self.message, self.failed, self.is_closing = "", False, False
        self.share: float | None = None
        self.seconds_left: float | None = None
        self._thread, self._cancelled = threading.Thread(), threading.Event()

    @property
    def busy(self) -> bool:
        return self._thread.is_alive()

    def start(self, title: str, work: Callable[[], str], if_it_fails: str = "") -> None:
        def run() -> None:
            try:
                self._show(work())
            except Cancelled:
                self._show(f"Cancelled.{if_it_fails}")
            except Exception as error:  # Whatever failed, the page must say so and the model go on serving.
                if not isinstance(error, BvcrError | OSError):
                    logging.getLogger(__name__).exception(title)
                self._show(f"{error}{if_it_fails}", failed=True)

        if self.busy:
            raise UsageError("Another job is running. Wait for it, or cancel it.")
        self._cancelled.clear()
        self._show(title)
        self._thread = threading.Thread(target=run, daemon=True)
        self._thread.start()

    def cancel(self) -> None:
        self._cancelled.set()

    @property
    def is_cancelling(self) -> bool:
        return self.busy and self._cancelled.is_set()

    def close(self) -> None:
        self.is_closing = True
        self.cancel()
        if self.busy:
            self._thread.join()

    def stage(self, title: str) -> None:
        if self._cancelled.is_set():
            raise Cancelled
        self._show(title)

    def track(self, items: Iterable[Item], title: str, total: int) -> Iterator[Item]:
        earlier, start = self.message, time.monotonic()
        self.stage(f"{title}…")
        for done, item in enumerate(items, 1):
            yield item
            if self._cancelled.is_set():
                raise Cancelled
            self.share, self.seconds_left = done / total, (time.monotonic() - start) * (total - done) / done
        self._show(earlier)

    def _show(self, message: str, *, failed: bool = False) -> None:
        self.message, self.failed, self.share, self.seconds_left = message, failed, None, None
