"""Opening an ONNX Runtime session on the device that really works."""

import contextlib
import ctypes
import io
import sys
from pathlib import Path

import onnxruntime as ort

from bvcr.errors import BvcrError, UsageError
from bvcr.parallel import core_count

_CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"
_FATAL_ONLY = 4


def open_session(path: Path, device: str) -> tuple[ort.InferenceSession, str]:
    """The session, and the device that it runs on: "cuda" or "cpu"."""
    if device not in ("auto", "cuda", "cpu"):
        raise UsageError(f"Unknown device {device!r}: use auto, cuda or cpu.")
    if not path.is_file():
        raise BvcrError(f"No model at {path}. Make one with bvcr-export, or name one with --model.")
    use_cuda = device != "cpu" and _CUDA in ort.get_available_providers() and _has_cuda_device()
    session = _create(path, use_cuda)
    # A CUDA session falls back to the CPU in silence; only this list tells.
    actual = "cuda" if _CUDA in session.get_providers() else "cpu"
    if device == "cuda" and actual != "cuda":
        raise BvcrError(
            "CUDA was asked for, but ONNX Runtime cannot use it here. It needs an NVIDIA GPU and driver, "
            "CUDA 13 and cuDNN 9 (pip install 'onnxruntime-gpu[cuda,cudnn]'). Or use --device cpu."
        )
    return session, actual


def _has_cuda_device() -> bool:
    """Ask the driver, which is much faster than loading the CUDA libraries only to see them fail."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return driver.cuInit(0) == 0


def _create(path: Path, use_cuda: bool) -> ort.InferenceSession:
    content = path.read_bytes()  # ONNX Runtime cannot open a path that is not valid UTF-8.
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = min(core_count(), 16)
    # Spinning threads would starve the image decoders.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Exhaustive search is paid again for each batch size, and TF32 is not exact fp32.
    cuda = (_CUDA, {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"})
    # ONNX Runtime prints its fallbacks to standard output, where the results go.
    with contextlib.redirect_stdout(io.StringIO()):
        if use_cuda:
            ort.preload_dlls()
        try:
            session = ort.InferenceSession(content, options, providers=[cuda, _CPU] if use_cuda else [_CPU])
        except Exception as error:  # Its exception types share no base class.
            reason = " ".join(str(error).rpartition("failed:")[2].split())
            raise BvcrError(f"{path} is damaged or is not an ONNX model: {reason}") from error
    session.disable_fallback()
    return session
