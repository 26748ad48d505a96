"""Choosing a device, and getting the most from it."""

import contextlib
from collections.abc import Iterator

import torch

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


@contextlib.contextmanager
def one_batch_per_core(device: torch.device) -> Iterator[int]:
    """Yield how many batches to run at once. Cores that each have their own never wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if device.type == "cpu" else threads)
    try:
        yield threads if device.type == "cpu" else 1
    finally:
        torch.set_num_threads(threads)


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
