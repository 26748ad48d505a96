"""The optimiser, with a rate for each depth of the model, and their schedule."""

import math
import warnings
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from bvcr.train.config.settings import OptimizerSettings
from bvcr.train.models.backbones import weights_by_depth
from bvcr.train.refine.methods import Method


class ScheduledOptimizer:
    def __init__(
        self,
        method: Method,
        trunk: nn.Module | None,
        settings: OptimizerSettings,
        rate_scale: float,
        device: torch.device,
    ) -> None:
        branches: list[Any] = list(method.branches.values())
        uppers = dict.fromkeys(weight for branch in branches for weight in branch.upper.parameters())
        heads = [weight for weight in method.parameters() if weight.requires_grad and weight not in uppers]
        layers = [x for x in [*(weights_by_depth(trunk) if trunk else ()), list(uppers)] if x]
        rates = [settings.learning_rate * settings.layer_decay**depth for depth in range(len(layers))]
        self._peaks = rate_scale * torch.tensor(
            [*reversed(rates), settings.head_learning_rate], device=device
        )
        # The groups' rates are views of one tensor, so that a CUDA graph sees them change.
        self._rates, self._warmup_steps = torch.zeros_like(self._peaks), settings.warmup_steps
        groups = [{"params": x, "lr": rate} for x, rate in zip([*layers, heads], self._rates, strict=True)]
        self.optimizer = _fused(groups, settings, device)

    def move_to(self, number: int, total: int) -> None:
        cosine = (1 + math.cos(math.pi * number / total)) / 2
        torch.mul(self._peaks, cosine * min(1, (number + 1) / max(1, self._warmup_steps)), out=self._rates)


def _fused(
    groups: Iterable[dict[str, Any]], settings: OptimizerSettings, device: torch.device
) -> torch.optim.Optimizer:
    shared: dict[str, Any] = {"weight_decay": settings.weight_decay, "fused": True}
    if settings.optimizer == "sgd":
        sgd = torch.optim.SGD(groups, momentum=settings.momentum, **shared)
        # Its own start is uninitialised memory, which stays so if GradScaler skips the first step.
        for group in sgd.param_groups if settings.momentum else ():
            sgd.state.update({x: {"momentum_buffer": torch.zeros_like(x)} for x in group["params"]})
        return sgd
    if device.type == "cuda":
        # It warns that steps outside a graph may be slower, which is not so for the fused kernel.
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
    return torch.optim.AdamW(
        groups, betas=(settings.momentum, 0.999), capturable=device.type == "cuda", **shared
    )
