"""Messages and progress bars, on standard error."""

import re
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

Item = TypeVar("Item")

_SECONDS_BETWEEN_LOG_LINES = 15
_GARBLING = re.compile(r"[\x00-\t\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out what would garble a line or reorder it, and the invalid bytes that a file name can hold."""
    return _GARBLING.sub(lambda match: ascii(match[0])[1:-1], text)


def plain_console(*, stderr: bool, quiet: bool = False) -> Console:
    """A console that takes no name for markup."""
    return Console(stderr=stderr, quiet=quiet, markup=False, emoji=False, highlight=False)


class Reporter:
    def __init__(self, *, quiet: bool = False) -> None:
        self._console = plain_console(stderr=True, quiet=quiet)

    def say(self, message: str) -> None:
        self._console.print(printable(message), soft_wrap=True)

    def track(self, items: Iterable[Item], title: str, total: int) -> Iterator[Item]:
        """Yield `items`, and show the time left: a bar on a terminal, an occasional line in a log."""
        if self._console.is_terminal:
            columns = TextColumn(title), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
            with Progress(*columns, console=self._console, transient=True, redirect_stdout=False) as bar:
                yield from bar.track(items, total=total)
            return
        start = last_line = time.monotonic()
        for done, item in enumerate(items, 1):
            yield item
            if (now := time.monotonic()) - last_line > _SECONDS_BETWEEN_LOG_LINES:
                left = timedelta(seconds=round((now - start) * (total - done) / done))
                self._console.print(f"{title}: {done}/{total}, {left} left")
                last_line = now
