"""Replaying a training step as one CUDA graph: launching its thousands of kernels costs more than they do."""

import warnings
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from bvcr.train.refine.sampler import Step

# Ordinary steps, in which the optimiser makes its state and cuDNN picks its kernels.
_STEPS_BEFORE_CAPTURE = 2


class Graphed:
    """Stands in for `update`. Odd and even epochs may do different work, so each has a graph."""

    def __init__(self, update: Callable[[Step], Tensor]) -> None:
        self._update = update
        self._seen: Counter[bool] = Counter()
        self._graphs: dict[bool, tuple[torch.cuda.CUDAGraph, Step, Tensor]] = {}
        self._memory = torch.cuda.graph_pool_handle()
        self._waits_for_device = False
        # It warns that a weight's gradients come from several streams, which `side_by_side` means them to.
        warnings.filterwarnings("ignore", "The AccumulateGrad node's stream does not match")

    def __call__(self, step: Step) -> Tensor:
        self._seen[step.odd_epoch] += 1
        if self._waits_for_device or self._seen[step.odd_epoch] < _STEPS_BEFORE_CAPTURE:
            return self._update(step)
        if self._seen[step.odd_epoch] == _STEPS_BEFORE_CAPTURE:
            return self._watched_update(step)
        if step.odd_epoch not in self._graphs:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool=self._memory, capture_error_mode="thread_local"):
                self._graphs[step.odd_epoch] = graph, step, self._update(step)
        graph, captured, result = self._graphs[step.odd_epoch]
        torch._foreach_copy_(captured.tensors(), step.tensors())
        graph.replay()
        return result

    def _watched_update(self, step: Step) -> Tensor:
        """A backbone that reads a tensor's value on the host cannot be captured."""
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = self._update(step)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        self._waits_for_device = any("called a synchronizing" in str(warning.message) for warning in caught)
        return result
