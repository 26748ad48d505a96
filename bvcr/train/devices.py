"""Choosing a device, and getting the most from it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from bvcr.errors import BvcrError, UsageError


def choose_device(name: str) -> torch.device:
    if name not in ("auto", "cuda", "cpu"):
        raise UsageError(f"Unknown device {name!r}: use auto, cuda or cpu.")
    if name == "cuda" and not torch.cuda.is_available():
        raise BvcrError("CUDA was asked for, but PyTorch finds no CUDA device. Use --device cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def training_dtype(device: torch.device) -> torch.dtype:
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return f"cpu ({torch.get_num_threads()} threads)"


def _token_linear(tokens: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    as_image = tokens.reshape(1, -1, 1, tokens.shape[-1]).permute(0, 3, 1, 2)
    return (
        F.conv2d(as_image, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(*tokens.shape[:-1], -1)
    )


class _LinearAsConvolution(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is F.linear and not kwargs and args[0].ndim == 3:
            return _token_linear(*args)
        return func(*args, **kwargs or {})


@contextlib.contextmanager
def fast_linear_layers(device: torch.device) -> Iterator[None]:
    """On x86, send a transformer's linear layers to oneDNN, as 1x1 convolutions: MKL is slow on AMD."""
    use_onednn = device.type == "cpu" and torch.backends.mkl.is_available()
    with _LinearAsConvolution() if use_onednn else contextlib.nullcontext():
        yield


@contextlib.contextmanager
def explained_out_of_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # On the CPU, PyTorch raises a plain RuntimeError.
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "allocate memory" not in str(
            error
        ):
            raise
        raise BvcrError(
            "Out of memory. Free some and --resume, or start again with a smaller --image-size or batch_size."
        ) from error
