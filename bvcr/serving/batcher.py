"""Classifying the images of concurrent requests together. No image ever waits for company."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

from bvcr import Prediction
from bvcr.parallel import worker_count
from bvcr.serving.served import Loaded


class _Job(NamedTuple):
    model: Loaded
    image: bytes
    top_k: int
    answer: Future[Prediction]


class Batcher:
    def __init__(self, on_batch: Callable[[int], object], workers: int | None = None) -> None:
        self._jobs, self._on_batch = queue.SimpleQueue[_Job | None](), on_batch
        count = min(workers or worker_count(), worker_count())
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(count)]
        for thread in self._threads:
            thread.start()

    def submit(self, model: Loaded, image: bytes, top_k: int) -> Future[Prediction]:
        """The answer has `top_k` classes at least."""
        self._jobs.put(job := _Job(model, image, top_k, Future()))
        return job.answer

    def close(self) -> None:
        self._jobs.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while self._take_a_batch():
            pass
        self._jobs.put(None)  # For the next thread.

    def _take_a_batch(self) -> bool:
        taken = [first := self._jobs.get()]
        with suppress(queue.Empty):
            while first and taken[-1] and len(taken) < first.model.classifier.batch_size:
                taken.append(self._jobs.get_nowait())
        jobs = [job for job in taken if job and job.answer.set_running_or_notify_cancel()]
        for model in {job.model for job in jobs}:  # There are two as a new file takes over.
            self._answer(model, [job for job in jobs if job.model is model])
        return taken[-1] is not None

    def _answer(self, model: Loaded, jobs: list[_Job]) -> None:
        self._on_batch(len(jobs))
        try:
            answers = model.classifier.predict_batch(
                [job.image for job in jobs], max(job.top_k for job in jobs)
            )
        except Exception as error:  # The requests report it, and the thread must go on.
            for job in jobs:
                job.answer.set_exception(error)
        else:
            for job, answer in zip(jobs, answers, strict=True):
                job.answer.set_result(answer)
