"""The one training loop: precision, optimiser, schedule and checkpoints. It knows no method by name."""

import math
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bvcr.console import Reporter
from bvcr.errors import BvcrError
from bvcr.train.augment import View
from bvcr.train.batches import Rows, Step, derive_seed, schedule
from bvcr.train.devices import training_dtype
from bvcr.train.feeds import Feed, forward_batch_size
from bvcr.train.methods import Method
from bvcr.train.model import Model
from bvcr.train.settings import Settings
from bvcr.train.tensor_files import read_tensors, write_tensors

# Reading a loss waits for the device, so they are checked in bulk.
_STEPS_BETWEEN_CHECKS = 25
_DIVERGED_LOSS = 1000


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
        self._method, self._settings, self._rows, self._feed = method.to(device).train(), settings, rows, feed
        self._device, self._dtype = device, training_dtype(device)
        self._total, _ = schedule(settings, rows)
        self._rates = (rate_scale * settings.learning_rate, rate_scale * settings.head_learning_rate)
        self._optimizer = _make_optimizer(method, settings)
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._dtype == torch.float16)

    def run(self, checkpoint: Path, reporter: Reporter) -> None:
        """Train to the end, from `checkpoint` if it exists."""
        done = self._restore(checkpoint) if checkpoint.exists() else 0
        if done:
            reporter.say(f"Resuming after step {done} of {self._total}.")
        worst_loss = torch.zeros((), device=self._device)
        saved_at = time.monotonic()
        for number in reporter.track(range(done, self._total), "Training", self._total - done):
            worst_loss = torch.maximum(worst_loss, self.step(number))
            done = number + 1
            save = time.monotonic() - saved_at >= self._settings.checkpoint_seconds
            check = save or done == self._total or done % _STEPS_BETWEEN_CHECKS == 0
            if check and not worst_loss.item() < _DIVERGED_LOSS:
                raise BvcrError(
                    f"Training diverged: the loss reached {worst_loss.item():.3g} by step {done}. "
                    "Lower learning_rate or head_learning_rate."
                )
            if save:
                self._save(checkpoint, done)
                saved_at = time.monotonic()
        self._method.eval()

    def step(self, number: int) -> Tensor:
        """Run each stage of one step, and return the sum of their losses."""
        torch.manual_seed(derive_seed(self._settings.seed, number, 1))  # For dropout.
        cosine = (1 + math.cos(math.pi * number / self._total)) / 2
        warmup = min(1, (number + 1) / max(1, self._settings.warmup_steps))
        for group, rate in zip(self._optimizer.param_groups, self._rates, strict=True):
            group["lr"] = rate * warmup * cosine
        stages = self._method.losses(Step(number, self._settings, self._rows, self._feed))
        total = torch.zeros((), device=self._device)
        while True:
            mixed = self._dtype != torch.float32
            # Autocast's cache could reuse a weight that was cast, without gradient, for pseudo-labels.
            with torch.autocast(
                self._device.type, self._dtype if mixed else None, mixed, cache_enabled=False
            ):
                loss = next(stages, None)
            if loss is None:
                return total
            # A weight with no gradient at all is skipped: no decay and no momentum move a teacher.
            self._optimizer.zero_grad(set_to_none=True)
            self._scaler.scale(loss).backward()
            self._scaler.step(self._optimizer)
            self._scaler.update()
            total += loss.detach()

    def _save(self, checkpoint: Path, done: int) -> None:
        tensors = {f"method/{name}": tensor for name, tensor in self._method.state_dict().items()}
        for index, state in self._optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in state.items()}
        write_tensors(checkpoint, {**tensors, "steps_done": torch.tensor(done)})

    def _restore(self, checkpoint: Path) -> int:
        tensors = read_tensors(checkpoint)
        done = int(tensors.pop("steps_done"))
        weights: dict[str, Tensor] = {}
        states: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            match key.split("/"):
                case ["method", name]:
                    weights[name] = tensor
                case ["optimizer", index, name]:
                    states[int(index)][name] = tensor
        self._method.load_state_dict(weights)
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": states})
        return done


def _make_optimizer(method: Method, settings: Settings) -> torch.optim.Optimizer:
    branches: list[Any] = list(method.branches.values())
    groups = [
        {"params": [weight for branch in branches for weight in branch.upper.parameters()]},
        {"params": [weight for branch in branches for weight in branch.head.parameters()]},
    ]
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=settings.momentum, weight_decay=settings.weight_decay)
    return torch.optim.AdamW(
        groups, betas=(settings.momentum, 0.999), weight_decay=settings.weight_decay, fused=True
    )


@torch.no_grad()
def predict_logits(
    model: Model, feed: Feed, rows: Tensor, view: View, device: torch.device, reporter: Reporter
) -> Tensor:
    """(branches, rows, classes), in fp32 as the exported model runs."""
    generator = torch.Generator().manual_seed(0)
    batches = rows.split(4 * forward_batch_size(device))
    logits = [
        model.logits(feed(batch, view, generator)).cpu()
        for batch in reporter.track(batches, "Classifying the pool", len(batches))
    ]
    return torch.cat(logits, dim=1)
