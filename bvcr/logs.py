"""Hushing a library for one call, and leaving the host program's logging as it was."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def only_errors_from(*libraries: str) -> Iterator[None]:
    with ExitStack() as undo:
        for logger in map(logging.getLogger, libraries):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


@contextmanager
def no_root_logs_from(library: str) -> Iterator[None]:
    """For a library that calls `logging.warning`, which would also give a bare root logger a handler."""

    def is_foreign(record: logging.LogRecord) -> bool:
        return library not in record.pathname

    root = logging.getLogger()
    with ExitStack() as undo:
        root.addFilter(is_foreign)
        undo.callback(root.removeFilter, is_foreign)
        if not root.handlers:
            root.addHandler(stand_in := logging.lastResort or logging.NullHandler())
            undo.callback(root.removeHandler, stand_in)
        yield
