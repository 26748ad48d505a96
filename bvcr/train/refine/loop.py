"""The one training loop: precision, optimiser, schedule and checkpoints. It knows no method by name."""

import math
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from bvcr.console import Reporter
from bvcr.train.accel import ranks
from bvcr.train.accel.cuda_graphs import Graphed
from bvcr.train.accel.devices import training_dtype
from bvcr.train.config.settings import OptimizerSettings, Settings
from bvcr.train.data.rows import Rows
from bvcr.train.features.feeds import Feed
from bvcr.train.refine.checkpoints import Checkpoint
from bvcr.train.refine.history import History
from bvcr.train.refine.methods import Method
from bvcr.train.refine.sampler import Sampler, Step, derive_seed, schedule
from bvcr.train.refine.selection import BestOnValidation

# Reading a loss waits for the device, so they are checked in bulk.
_STEPS_BETWEEN_CHECKS = 100


class Loop:
    def __init__(
        self,
        method: Method,
        settings: Settings,
        rows: Rows,
        feed: Feed,
        device: torch.device,
        rate_scale: float = 1,
    ) -> None:
        self._method, self._settings, self._device = method.to(device).train(), settings, device
        for weight in method.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)
        # Heads on cached features gain nothing from a lower precision.
        heads_only = settings.cached_views and not settings.tuned_blocks
        self.precision = torch.float32 if heads_only else training_dtype(device)
        self._sampler = Sampler(method.needs, settings, rows, feed, device)
        self._total, self._per_epoch = schedule(settings, rows)
        self._rates = (rate_scale * settings.learning_rate, rate_scale * settings.head_learning_rate)
        self._optimizer = _make_optimizer(method, settings, device)
        self._scaler = torch.amp.GradScaler(device.type, enabled=self.precision == torch.float16)
        self._loss: nn.Module = method
        self._run_update: Callable[[Step], Tensor] = self._update
        if ranks.count() > 1:
            # A model that teaches is unused in its stage. Each process keeps its own batch statistics.
            self._loss = DistributedDataParallel(method, find_unused_parameters=True, broadcast_buffers=False)
        elif device.type == "cuda" and not self._scaler.is_enabled():
            self._run_update = Graphed(self._update)
        self.best = BestOnValidation(method.result, rows, feed, device) if len(rows.validation) else None
        self.history = History(method.loss_names, self._total, device)

    def run(self, file: Path, reporter: Reporter) -> None:
        """Train to the end, from the checkpoint `file` if it exists. Leaves the result in the branches."""
        modules = {"method": self._method, **({"best": self.best} if self.best else {})}
        checkpoint = Checkpoint(file, modules, self._optimizer, self.history.values)
        checked = checkpoint.restore()
        if checked:
            reporter.say(f"Resuming after step {checked} of {self._total}.")
        saved_at = time.monotonic()
        for done in reporter.track(range(checked + 1, self._total + 1), "Training", self._total - checked):
            self.step(done - 1)
            if self.best and (done % self._per_epoch == 0 or done == self._total):
                self.best.consider(self._method.result, done)
            save = time.monotonic() - saved_at >= self._settings.checkpoint_seconds
            if save or done == self._total or done % _STEPS_BETWEEN_CHECKS == 0:
                self.history.check_not_diverged(checked, done)
                checked = done
            if save:
                checkpoint.save(done)
                saved_at = time.monotonic()
        chosen = self.best.branches if self.best else self._method.result
        self._method.eval().branches.load_state_dict(chosen.state_dict())

    def step(self, number: int) -> None:
        # For dropout and mixing.
        torch.manual_seed(derive_seed(self._settings.seed, number, 1, ranks.rank()))
        cosine = (1 + math.cos(math.pi * number / self._total)) / 2
        warmup = min(1, (number + 1) / max(1, self._settings.warmup_steps))
        for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            group["lr"].fill_(rate * warmup * cosine)
        with self._autocast():
            step = self._sampler(number)
        self.history.values[number] = self._run_update(step)

    def _update(self, step: Step) -> Tensor:
        """Run each stage, and return a row of the history. Nothing here may wait for the device."""
        method = self._method
        losses: dict[str, Tensor] = {}
        for stage in range(method.stages):
            losses |= self._run_stage(step, stage)
        method.after_step()
        named = torch.stack([losses[name] for name in method.loss_names])
        return torch.cat([torch.stack([named.sum(), method.accepted, method.agreement]), named])

    def _run_stage(self, step: Step, stage: int) -> dict[str, Tensor]:
        with self._autocast():
            losses = self._loss(step, stage)
        # A weight with no gradient at all is skipped: no decay and no momentum move a model that teaches.
        self._optimizer.zero_grad(set_to_none=True)
        self._scaler.scale(torch.stack(list(losses.values())).sum()).backward()
        self._scaler.step(self._optimizer)
        self._scaler.update()
        return {name: loss.detach() for name, loss in losses.items()}

    def _autocast(self) -> torch.autocast:
        mixed = self.precision != torch.float32
        # The cache could reuse a weight that was cast, without gradient, for pseudo-labels.
        return torch.autocast(
            self._device.type, self.precision if mixed else None, mixed, cache_enabled=False
        )


def _make_optimizer(
    method: Method, settings: OptimizerSettings, device: torch.device
) -> torch.optim.Optimizer:
    branches: list[Any] = list(method.branches.values())
    backbones = dict.fromkeys(weight for branch in branches for weight in branch.upper.parameters())
    heads = [weight for weight in method.parameters() if weight.requires_grad and weight not in backbones]
    # Rates are tensors, so that a CUDA graph sees them change.
    groups = [{"params": list(part), "lr": torch.zeros((), device=device)} for part in (backbones, heads)]
    shared: dict[str, Any] = {"weight_decay": settings.weight_decay, "fused": True}
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=settings.momentum, **shared)
    if device.type == "cuda":
        # It warns that steps outside a graph may be slower, which is not so for the fused kernel.
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
    return torch.optim.AdamW(
        groups, betas=(settings.momentum, 0.999), capturable=device.type == "cuda", **shared
    )
