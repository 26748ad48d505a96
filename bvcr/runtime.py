"""Running an exported graph with ONNX Runtime, on the device that really works."""

import contextlib
import ctypes
import io
import sys
import threading
from pathlib import Path

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from bvcr.errors import BvcrError, UsageError
from bvcr.images import Pixels
from bvcr.model_card import INPUT_NAME

Outputs = list[NDArray[np.float32]]

_CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"
_FATAL_ONLY = 4
_SMALL_BATCHES = (1, 8)
CUDA_NEEDS = "It needs an NVIDIA driver, CUDA 13 and cuDNN 9 (pip install 'onnxruntime-gpu[cuda,cudnn]')."


class _LoadError(Exception):
    """Stands for ONNX Runtime's exception types, which share no base class."""


def open_session(path: Path, device: str, threads: int) -> tuple[ort.InferenceSession, str | None]:
    """The session and, if there is a GPU that it cannot use, the reason."""
    if device not in ("auto", "cuda", "cpu"):
        raise UsageError(f"Unknown device {device!r}: use auto, cuda or cpu.")
    if not path.is_file():
        raise BvcrError(f"No model at {path}. Make one with bvcr-export, or name one with --model.")
    session = problem = None
    if device != "cpu" and _CUDA in ort.get_available_providers() and _has_cuda_device():
        try:
            session = _create(path, True, threads)
            problem = None if device_of(session) == "cuda" else CUDA_NEEDS
        except _LoadError as error:  # The CPU will show whether the file is at fault.
            problem = f"Is its memory full? It failed with: {str(error).rpartition('] ')[2]}"
    try:
        return session or _create(path, False, threads), problem
    except _LoadError as error:
        raise BvcrError(f"{path} is damaged or is not an ONNX model: {error}") from error


def device_of(session: ort.InferenceSession) -> str:
    """A CUDA session falls back to the CPU in silence; only this list tells."""
    return "cuda" if _CUDA in session.get_providers() else "cpu"


class BoundSession:
    """Runs on CUDA through fixed buffers. Each new shape is slow, so batches are padded to a few sizes."""

    def __init__(
        self, session: ort.InferenceSession, batch_size: int, image_size: int, device: str = "cuda"
    ) -> None:
        sizes = sorted({min(size, batch_size) for size in (*_SMALL_BATCHES, batch_size)})
        self._buffers = [_Buffer(session, (size, image_size, image_size, 3), device) for size in sizes]
        self._lock = threading.Lock()
        largest = self._buffers[-1]
        largest.run(largest.staged)  # cuDNN loads, and memory is claimed, only at the first batch.

    def __call__(self, pixels: Pixels) -> Outputs:
        size = len(self._buffers[-1].staged)
        parts = [self._run(pixels[start : start + size]) for start in range(0, len(pixels), size)]
        return [np.concatenate(output) for output in zip(*parts, strict=True)]

    def _run(self, pixels: Pixels) -> Outputs:
        with self._lock:
            return next(buffer for buffer in self._buffers if len(buffer.staged) >= len(pixels)).run(pixels)


class _Buffer:
    def __init__(self, session: ort.InferenceSession, shape: tuple[int, ...], device: str) -> None:
        self._session, self.staged = session, np.zeros(shape, np.uint8)
        self._input = ort.OrtValue.ortvalue_from_numpy(self.staged, device)
        self._binding = session.io_binding()
        self._binding.bind_ortvalue_input(INPUT_NAME, self._input)
        for output in session.get_outputs():
            self._binding.bind_output(output.name, device)

    def run(self, pixels: Pixels) -> Outputs:
        self.staged[: len(pixels)] = pixels
        self._input.update_inplace(self.staged)
        self._binding.synchronize_inputs()
        self._session.run_with_iobinding(self._binding)
        return [output[: len(pixels)] for output in self._binding.copy_outputs_to_cpu()]


def _has_cuda_device() -> bool:
    """Ask the driver, which is much faster than loading the CUDA libraries only to see them fail."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return driver.cuInit(0) == 0


def _create(path: Path, use_cuda: bool, threads: int) -> ort.InferenceSession:
    content = path.read_bytes()  # ONNX Runtime cannot open a path that is not valid UTF-8.
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = threads
    # Spinning threads would starve the image decoders.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Exhaustive search is paid again for each batch size, and TF32 is not exact fp32.
    cuda = (_CUDA, {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"})
    # ONNX Runtime prints its fallbacks to standard output, where the results go.
    with contextlib.redirect_stdout(io.StringIO()):
        try:
            if use_cuda:
                ort.preload_dlls()
            session = ort.InferenceSession(content, options, providers=[cuda, _CPU] if use_cuda else [_CPU])
        except Exception as error:
            raise _LoadError(" ".join(str(error).rpartition("failed:")[2].split())) from error
    session.disable_fallback()
    return session
