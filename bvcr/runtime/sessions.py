"""Opening a model file in ONNX Runtime."""

import contextlib
import ctypes
import io
import os
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Self

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from bvcr.errors import BvcrError, OutOfMemoryError, UsageError
from bvcr.images import Pixels
from bvcr.model_card import INPUT_NAME
from bvcr.parallel import in_each_fork

ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]
Outputs = list[NDArray[np.float32]]
Runner = Callable[[Pixels], Outputs]

_CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"
_FATAL_ONLY = 4
_NO_MEMORY = ("bad_alloc", "bad allocation", "allocate memory")
CUDA_NEEDS = 'It needs an NVIDIA driver, CUDA 13 and cuDNN 9 (pip install "onnxruntime-gpu[cuda,cudnn]").'


_sessions = weakref.WeakSet[ort.InferenceSession]()


@in_each_fork
def _never_free_inherited_sessions() -> None:
    """Freeing one, at exit too, waits for ever for threads that only the parent has."""
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


class _LoadError(Exception):
    """Stands for ONNX Runtime's exception types, which share no base class."""


@dataclass(frozen=True)
class ModelFile:
    """Read once, so that all its sessions are of one model even if the file is replaced."""

    name: str
    content: bytes = field(repr=False)

    @classmethod
    def read(cls, model: ModelSource) -> Self:
        try:
            if isinstance(model, str | os.PathLike):
                if not os.path.isfile(model):
                    raise BvcrError(
                        f"No model at {model}. Make one with bvcr-export, or name one with --model."
                    )
                return cls(os.fspath(model), Path(model).read_bytes())
            content = model.read() if hasattr(model, "read") else model
        except (OSError, ValueError) as error:
            raise BvcrError(f"Cannot read the model: {error}") from error
        if not isinstance(content, bytes | bytearray | memoryview):
            raise UsageError(
                f"A model is a path, bytes or a file open in binary mode, not {type(model).__name__}."
            )
        return cls("The given model", bytes(content))

    def open(self, device: str, threads: int) -> tuple[ort.InferenceSession, str | None]:
        """The session and, if there is a GPU that it cannot use, the reason."""
        if device not in ("auto", "cuda", "cpu"):
            raise UsageError(f"Unknown device {device!r}: use auto, cuda or cpu.")
        session = problem = None
        if device != "cpu" and _CUDA in ort.get_available_providers() and has_cuda_device():
            try:
                session = _create(self.content, True, threads)
                problem = None if device_of(session) == "cuda" else CUDA_NEEDS
            except _LoadError as error:  # The CPU will show whether the file is at fault.
                problem = f"Is its memory full? It failed with: {str(error).rpartition('] ')[2]}"
        try:
            return session or _create(self.content, False, threads), problem
        except _LoadError as error:
            if isinstance(error.__cause__, MemoryError) or any(x in str(error) for x in _NO_MEMORY):
                raise OutOfMemoryError(f"There is not enough memory to load {self.name}.") from error
            raise BvcrError(f"{self.name} is damaged or is not an ONNX model: {error}") from error

    def open_for_replay(self) -> ort.InferenceSession:
        return _create(self.content, True, threads=1, captures=True)


def device_of(session: ort.InferenceSession) -> str:
    """A CUDA session falls back to the CPU in silence; only this list tells."""
    return "cuda" if _CUDA in session.get_providers() else "cpu"


def runner(session: ort.InferenceSession) -> Runner:
    return lambda pixels: session.run(None, {INPUT_NAME: pixels})


def has_cuda_device() -> bool:
    """Ask the driver, which is much faster than loading the CUDA libraries only to see them fail."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return driver.cuInit(0) == 0


def _create(content: bytes, use_cuda: bool, threads: int, *, captures: bool = False) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = 1 if use_cuda else threads
    # Threads that spun on between batches would starve the image decoders.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Exhaustive search is paid again for each batch size, and TF32 is not exact fp32.
    cuda = {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0", "enable_cuda_graph": str(int(captures))}
    # ONNX Runtime prints its fallbacks to standard output, where the results go.
    with contextlib.redirect_stdout(io.StringIO()) if use_cuda else contextlib.nullcontext():
        try:
            if use_cuda:
                ort.preload_dlls()
            providers = [(_CUDA, cuda), _CPU] if use_cuda else [_CPU]
            session = ort.InferenceSession(content, options, providers=providers)
        except Exception as error:
            raise _LoadError(" ".join(str(error).rpartition("failed:")[2].split())) from error
    session.disable_fallback()
    _sessions.add(session)
    return session
