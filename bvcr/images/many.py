"""Decoding a stream of images on every core."""

import itertools
import multiprocessing.process
import os
import warnings
from collections.abc import Iterator, Sequence

from bvcr.errors import ImageError
from bvcr.images import ImageSource, Pixels, decoding, load_image
from bvcr.images.sources import MOST_BYTES_COPIED, Named
from bvcr.parallel import in_each_fork, is_child_process, map_ahead, worker_count

Decoded = tuple[str | None, Pixels | str]
"""The path, and the pixels or the reason that there are none."""

# Threads share one interpreter, which caps them at a few cores' worth. Processes are slow to start.
CORES_FOR_PROCESSES = 4
FILES_FOR_PROCESSES = 500
_FILES_IN_A_TASK = 16
_IDLE_SECONDS = 10


def decode(source: ImageSource | ImageError, size: int) -> Pixels | str:
    if isinstance(source, ImageError):
        return str(source)
    try:
        return load_image(source, size)
    except ImageError as error:
        return str(error)


def decode_all(sources: Iterator[Named], size: int, ahead: int) -> Iterator[Decoded]:
    def on_threads(some: Iterator[Named]) -> Iterator[Decoded]:
        return map_ahead(lambda named: (named[0], decode(named[1], size)), some, ahead)

    # A pool's worker may start no process, and a fork inherits helpers that answer only its parent.
    if worker_count() < CORES_FOR_PROCESSES or is_child_process():
        yield from on_threads(sources)
        return
    start = itertools.islice(sources, FILES_FOR_PROCESSES)
    only_files = True
    for path, pixels in on_threads(start):
        only_files &= path is not None
        yield path, pixels
    # Frames may come slowly from a camera, and must not wait for a task to fill.
    yield from _in_processes(sources, size) if only_files else on_threads(sources)


def _in_processes(sources: Iterator[Named], size: int) -> Iterator[Decoded]:
    import loky  # Unlike multiprocessing, it does not run the user's script again in each process.

    pool = loky.get_reusable_executor(worker_count(), timeout=_IDLE_SECONDS, initializer=_start_process)

    def run(task: Sequence[Named]) -> list[Decoded]:
        files = [os.path.join(os.getcwd(), x) if isinstance(x, str) else x for _, x in task]
        small = [
            x if isinstance(x, str) or (isinstance(x, bytes) and len(x) <= MOST_BYTES_COPIED) else None
            for x in files
        ]
        found = pool.submit(_decode_files, small, size).result()
        return [
            (path, decode(x, size) if done is None else done)
            for (path, x), done in zip(task, found, strict=True)
        ]

    tasks = iter(lambda: list(itertools.islice(sources, _FILES_IN_A_TASK)), [])
    for decoded in map_ahead(run, tasks, 2 * worker_count(), threads=2 * worker_count()):
        yield from decoded


@in_each_fork
def _disown_helpers() -> None:
    """At its exit, a bare fork would try to join its parent's."""
    getattr(multiprocessing.process, "_children", set()).clear()


def _start_process() -> None:
    warnings.filterwarnings("ignore", module="PIL")
    decoding.takes_huge_images = False


def _decode_files(files: Sequence[str | bytes | None], size: int) -> list[Pixels | None]:
    """None leaves an image to the first process, which takes huge ones in turn and words the errors."""
    found = (decode(file, size) if file else None for file in files)
    return [None if isinstance(pixels, str) else pixels for pixels in found]
