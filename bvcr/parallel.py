"""Running a function ahead of its consumer, in bounded memory."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_WORKERS = 16


def core_count() -> int:
    """The cores that this process may use, which a container can set below the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worker_count() -> int:
    """Past this many, more only cost memory."""
    return min(core_count(), _MOST_WORKERS)


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int, threads: int | None = None
) -> Generator[Result, None, None]:
    """Like `map`, on threads, and at most `ahead` items before the consumer."""
    rest = iter(items)
    first = list(itertools.islice(rest, 2))
    if len(first) < 2:  # Starting a thread would take as long as a small model's whole answer.
        yield from map(function, first)
        return
    pool = ThreadPoolExecutor(threads or worker_count())
    pending: deque[Future[Result]] = deque()
    try:
        for item in itertools.chain(first, rest):
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
