"""Choosing a device, and getting the most from it."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import TypeVar

import torch
from torch import Tensor

from bvcr.console import Reporter
from bvcr.errors import BvcrError, UsageError
from bvcr.parallel import core_count
from bvcr.runtime.sessions import has_cuda_device

Result = TypeVar("Result")


def choose_device(name: str, reporter: Reporter) -> torch.device:
    if name not in ("auto", "cuda", "cpu"):
        raise UsageError(f"Unknown device {name!r}: use auto, cuda or cpu.")
    if name == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        reason = _why_no_cuda()
        if name == "cuda":
            raise BvcrError(
                f"CUDA was asked for, but PyTorch finds no CUDA device. Use --device cpu. {reason}".strip()
            )
        if reason:
            reporter.say(f"Using the CPU. {reason}")
        return torch.device("cpu")
    launched = "LOCAL_RANK" in os.environ  # torchrun starts a process for each GPU.
    if launched and int(os.environ["LOCAL_RANK"]) >= torch.cuda.device_count():
        raise UsageError(f"torchrun started more processes than the {torch.cuda.device_count()} GPU(s).")
    try:
        if launched:
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        device = torch.device("cuda", torch.cuda.current_device())
        _run_a_batch(device)
    except Exception as error:  # A missing library, a missing kernel and a full card each raise their own.
        problem = f"PyTorch cannot use the GPU: {str(error).strip().splitlines()[0].rstrip('.')}."
        if name == "cuda" or launched:  # The other processes would wait for this one's GPU.
            raise BvcrError(f"{problem} Use --device cpu.") from error
        reporter.say(f"{problem} Using the CPU.")
        return torch.device("cpu")
    return device


def _why_no_cuda() -> str:
    """Empty where there is no sign of a GPU."""
    if torch.backends.mps.is_available():
        return "bvcr trains only on NVIDIA GPUs, and not on Apple's. --recipe fast is the quick way."
    if torch.version.cuda is None and sys.platform != "darwin":
        return (
            "This PyTorch is built without CUDA, as pip's is on Windows. For an NVIDIA GPU, "
            "install the build that https://pytorch.org/get-started/locally/ names."
        )
    if has_cuda_device():
        return f"The NVIDIA driver may be too old for PyTorch's CUDA {torch.version.cuda}: update it."
    return ""


def _run_a_batch(device: torch.device) -> None:
    """CUDA counts as available even on a card for which this torch has no kernels."""
    ones = torch.ones(2, 2, 8, 8, device=device)
    (torch.conv2d(ones, ones).flatten(1) @ ones[:, :, 0, 0]).sum().item()


def training_dtype(device: torch.device) -> torch.dtype:
    """bf16 only where the hardware has instructions for it: emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    capabilities = torch.cpu.get_capabilities()
    return (
        torch.bfloat16 if capabilities.get("amx_bf16") or capabilities.get("avx512_bf16") else torch.float32
    )


def mixed_precision(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    mixed = dtype != torch.float32
    # The cache could reuse a weight that was cast, without gradient, for pseudo-labels.
    return torch.autocast(device.type, dtype if mixed else None, mixed, cache_enabled=False)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return f"cpu ({torch.get_num_threads()} threads)"


def forward_batch_size(device: torch.device, image_size: int = 224) -> int:
    """On a CPU, as many pixels as stay in the processor's cache."""
    return 128 if device.type == "cuda" else min(64, max(4, 4 * 224**2 // image_size**2))


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to the device without waiting for the work that is queued on it."""
    return tensor.contiguous().pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def side_by_side(*jobs: Callable[[], Result]) -> list[Result]:
    """Run independent jobs. In a CUDA graph they overlap, as one small batch leaves a large GPU half idle."""
    if not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()):
        return [job() for job in jobs]
    main, results = torch.cuda.current_stream(), []
    streams = [_side_stream(main.device, number) for number in range(len(jobs))]
    with contextlib.ExitStack() as joins:  # A stream left unjoined would hide a job's own error.
        for job, stream in zip(jobs, streams, strict=True):
            stream.wait_stream(main)
            joins.callback(main.wait_stream, stream)
            with torch.cuda.stream(stream):
                results.append(job())
    return results


@functools.cache
def _side_stream(device: torch.device, _number: int) -> torch.cuda.Stream:
    """The same one each time, since memory that a stream frees can serve only that stream."""
    return torch.cuda.Stream(device)


@contextlib.contextmanager
def one_batch_per_core(device: torch.device) -> Iterator[int]:
    """Yield how many batches to run at once. Cores that each have their own never wait for each other."""
    threads = torch.get_num_threads()
    with _threads_at_most(1 if device.type == "cpu" else threads):
        yield threads if device.type == "cpu" else 1


@contextlib.contextmanager
def _threads_at_most(count: int) -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(min(threads, count))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@contextlib.contextmanager
def own_torch_state(device: torch.device) -> Iterator[None]:
    """Neither depend on the caller's random state and gradient mode, nor change them."""
    with (
        _threads_at_most(core_count()),  # Torch does not see a container's quota.
        torch.random.fork_rng(devices=[device] if device.type == "cuda" else []),
        torch.enable_grad(),
    ):
        yield


@contextlib.contextmanager
def explained_out_of_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not _caused_by_memory(error):
            raise
        raise BvcrError(
            "Out of memory. Free some and --resume, or start again with a smaller --image-size or batch_size."
        ) from error


def _caused_by_memory(error: BaseException | None) -> bool:
    """The CPU raises a plain RuntimeError, and a CUDA graph that is cut short raises its own on top."""
    return error is not None and (
        isinstance(error, MemoryError | torch.OutOfMemoryError)
        or any(sign in str(error) for sign in ("allocate memory", "out of memory", "ALLOC_FAILED"))
        or _caused_by_memory(error.__context__)
    )
