"""Several processes under torchrun. Alone, a process is the first of one."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from bvcr.errors import BvcrError

Result = TypeVar("Result")

# The first process may download a data set while the others wait.
_LONGEST_WAIT = timedelta(days=1)
_SECONDS_TO_SETTLE = 0.3


def rank() -> int:
    return distributed.get_rank() if count() > 1 else 0


def is_first() -> bool:
    """Right even before the processes have joined."""
    return os.environ.get("RANK", "0") == "0" or "TORCHELASTIC_RUN_ID" not in os.environ


def count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def on_this_machine() -> tuple[int, int]:
    """This process's place among those that share a cache, and their count."""
    return (int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])) if count() > 1 else (0, 1)


@contextmanager
def joined(device: torch.device) -> Iterator[None]:
    joins = count() == 1 and distributed.is_available() and distributed.is_torchelastic_launched()
    if joins:
        distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=_LONGEST_WAIT
        )
    try:
        yield
    finally:
        if count() > 1:
            # Gloo's thread frees its last tensors after the call returns, and aborts if Python is exiting.
            time.sleep(_SECONDS_TO_SETTLE)
        if joins:
            distributed.destroy_process_group()


def wait_for_all() -> None:
    if count() > 1:
        distributed.all_reduce(torch.zeros(1))


def gathered(share: Tensor) -> tuple[Tensor, slice]:
    """Every process's rows as one batch, and where this one's lie in it.

    Each process is to compute the same loss from the batch. Their gradients are then averaged, so this
    one's rows carry `count()` times theirs.
    """
    if count() == 1:
        return share, slice(None)
    sizes = torch.zeros(count(), dtype=torch.long).index_fill_(0, torch.tensor(rank()), len(share))
    distributed.all_reduce(sizes)
    start = int(sizes[: rank()].sum())
    own = slice(start, start + len(share))
    whole = share.new_zeros(int(sizes.sum()), *share.shape[1:])
    whole[own] = share.detach()
    distributed.all_reduce(whole)
    if share.requires_grad:
        whole[own] += count() * (share - share.detach())
    return whole, own


def from_first(job: Callable[[], Result]) -> Result:
    """Run `job` in the first process alone. All get its result, or its error."""
    if count() == 1:
        return job()
    outcome: list[Any] = [None]
    if rank() == 0:
        try:
            outcome[0] = job()
        except (BvcrError, OSError) as error:
            outcome[0] = error
    distributed.broadcast_object_list(outcome, device=torch.device("cpu"))
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    return outcome[0]
