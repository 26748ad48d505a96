"""On CUDA, each new shape of batch is slow, and launching a small batch's kernels costs more than they do."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort

from bvcr.images import Pixels
from bvcr.model_card import INPUT_NAME
from bvcr.runtime.sessions import Outputs, Runner

BATCHES_AT_ONCE = 2  # One is copied to the device while the other runs.
_SMALL_BATCHES = (1, 8)
_REPLAY_TOLERANCE = 1e-4


class Padded:
    """Runs batches of any size in a few fixed ones."""

    def __init__(self, run: Runner, batch_size: int, image_size: int) -> None:
        self._run, self._turn = run, threading.Semaphore(BATCHES_AT_ONCE)
        self._sizes = sorted({min(size, batch_size) for size in (*_SMALL_BATCHES, batch_size)})
        # cuDNN loads, and memory is claimed, only at the first batch.
        run(np.zeros((batch_size, image_size, image_size, 3), np.uint8))

    def __call__(self, pixels: Pixels) -> Outputs:
        size = self._sizes[-1]
        parts = [self._padded(pixels[start : start + size]) for start in range(0, len(pixels), size)]
        return [np.concatenate(output) for output in zip(*parts, strict=True)]

    def _padded(self, pixels: Pixels) -> Outputs:
        count = len(pixels)
        if lacking := next(size for size in self._sizes if size >= count) - count:
            pixels = np.concatenate([pixels, np.zeros((lacking, *pixels.shape[1:]), np.uint8)])
        with self._turn:
            return [output[:count] for output in self._run(pixels)]


def replayed(
    plain: Runner, open_session: Callable[[], ort.InferenceSession], image_size: int, device: str = "cuda"
) -> Runner:
    """For single images, as one CUDA graph. It is `plain` if that fails, or gives other answers."""
    black, white = (np.full((1, image_size, image_size, 3), shade, np.uint8) for shade in (0, 255))
    noise = np.random.default_rng(0).integers(256, size=black.shape, dtype=np.uint8)
    probes = [(pixels, plain(pixels)) for pixels in (black, noise, white)]
    try:
        replay = _Replay(open_session(), *probes[0], device)
        # A graph that reads a stale buffer raises nothing, and gives every image the first one's answer.
        is_right = all(
            np.allclose(actual, expected, rtol=0, atol=_REPLAY_TOLERANCE)
            for pixels, outputs in probes
            for actual, expected in zip(replay(pixels), outputs, strict=True)
        )
    except Exception:  # Such as for an operator that runs on the CPU. The types share no base class.
        return plain
    return replay if is_right else plain


class _Replay:
    """A graph belongs to the thread that captured it, and to the addresses of its input and outputs."""

    def __init__(self, session: ort.InferenceSession, pixels: Pixels, outputs: Outputs, device: str) -> None:
        self._session, self._binding, self._thread = session, session.io_binding(), ThreadPoolExecutor(1)
        self._input, *self._outputs = (
            ort.OrtValue.ortvalue_from_numpy(np.zeros_like(x), device) for x in (pixels, *outputs)
        )
        self._binding.bind_ortvalue_input(INPUT_NAME, self._input)
        for output, buffer in zip(session.get_outputs(), self._outputs, strict=True):
            self._binding.bind_ortvalue_output(output.name, buffer)

    def __call__(self, pixels: Pixels) -> Outputs:
        return self._thread.submit(self._run, pixels).result()

    def _run(self, pixels: Pixels) -> Outputs:
        self._input.update_inplace(np.ascontiguousarray(pixels))
        self._binding.synchronize_inputs()
        self._session.run_with_iobinding(self._binding)
        return [buffer.numpy().copy() for buffer in self._outputs]
