"""Running a function ahead of its consumer, in bounded memory."""

import functools
import itertools
import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_WORKERS = 16
_FIRST_PROCESS = os.getpid()


def in_each_fork(action: Callable[[], None]) -> Callable[[], None]:
    """A forked child has its parent's memory, and none of its threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)
    return action


def is_child_process() -> bool:
    return os.getpid() != _FIRST_PROCESS or multiprocessing.parent_process() is not None


@functools.cache
def core_count() -> int:
    """The cores that this process may use, by its affinity and by a container's quota."""
    import loky

    return loky.cpu_count()


in_each_fork(core_count.cache_clear)  # Servers pin each of their workers to some cores.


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
