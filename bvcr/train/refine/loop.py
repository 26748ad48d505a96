"""The one training loop: precision, devices and checkpoints. It knows no method by name."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from bvcr.console import Reporter
from bvcr.train.accel import ranks
from bvcr.train.accel.cuda_graphs import Graphed
from bvcr.train.accel.devices import mixed_precision, training_dtype
from bvcr.train.accel.folded_norms import FoldedNorms
from bvcr.train.config.settings import Settings
from bvcr.train.data.rows import Rows
from bvcr.train.features.feeds import Feed
from bvcr.train.models.model import branch_logits
from bvcr.train.models.modes import batch_norms
from bvcr.train.refine.checkpoints import Checkpoint
from bvcr.train.refine.history import History
from bvcr.train.refine.methods import Method
from bvcr.train.refine.optimizer import ScheduledOptimizer
from bvcr.train.refine.sampler import Sampler, Schedule, Step, derive_seed
from bvcr.train.refine.selection import BestOnValidation, Result
from bvcr.train.refine.shared_trunk import WithTrunk

# Reading a loss waits for the device, so they are checked in bulk.
_STEPS_BETWEEN_CHECKS = 100


class Loop:
    def __init__(
        self,
        method: Method,
        trunk: nn.Module | None,
        settings: Settings,
        steps: Schedule,
        rows: Rows,
        feed: Feed,
        device: torch.device,
        rate_scale: float = 1,
    ) -> None:
        """A `trunk` is given only if it is to train. The `feed` then gives pixels."""
        self._method, self._settings, self._device = method.train(), settings, device
        if settings.frozen_statistics:
            for layer in batch_norms(method):
                layer.eval()
        self._learner = (WithTrunk(trunk, method, settings.patch_dropout) if trunk else method).to(device)
        for weight in self._learner.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)

        def trial() -> Tensor:
            inputs = feed(rows.pool[:1], "original", torch.Generator())
            return branch_logits(method.branches, trunk(inputs) if trunk else inputs)

        self._folded = FoldedNorms(self._learner, trial) or nullcontext()
        # Heads on cached features gain nothing from a lower precision.
        self.precision = torch.float32 if settings.on_cached_features else training_dtype(device)
        self._sampler = Sampler(method.needs, settings, steps, rows, feed, device)
        self._total, self._per_epoch = steps
        self._schedule = ScheduledOptimizer(method, trunk, settings, rate_scale, device)
        self._optimizer = self._schedule.optimizer
        self._scaler = torch.amp.GradScaler(device.type, enabled=self.precision == torch.float16)
        self._loss: nn.Module = self._learner
        self._run_update: Callable[[Step], Tensor] = self._update
        if ranks.count() > 1:
            # A model that teaches is unused in its stage. Each process keeps its own batch statistics.
            self._loss = DistributedDataParallel(
                self._learner, find_unused_parameters=True, broadcast_buffers=False
            )
        elif device.type == "cuda" and not self._scaler.is_enabled():
            self._run_update = Graphed(self._update)
        self._result = Result(method.result, trunk)
        self.best = BestOnValidation(self._result, rows, feed, device) if len(rows.validation) else None
        self.history = History(method.loss_names, self._total, device)

    def run(self, file: Path, reporter: Reporter) -> None:
        """Train to the end, from the checkpoint `file` if it exists. Leaves the result in the branches."""
        modules = {"method": self._learner, **({"best": self.best} if self.best else {})}
        checkpoint = Checkpoint(file, modules, self._optimizer, self.history.values)
        checked = checkpoint.restore()
        if checked:
            reporter.say(f"Resuming after step {checked} of {self._total}.")
        saved_at = time.monotonic()
        for done in reporter.track(range(checked + 1, self._total + 1), "Training", self._total - checked):
            self.step(done - 1)
            if self.best and (done % self._per_epoch == 0 or done == self._total):
                self.best.consider(self._result, done)
            save = time.monotonic() - saved_at >= self._settings.checkpoint_seconds
            if save or done == self._total or done % _STEPS_BETWEEN_CHECKS == 0:
                self.history.check_not_diverged(checked, done)
                checked = done
            if save:
                checkpoint.save(done)
                saved_at = time.monotonic()
        if self.best:
            self.best.restore(self._result)
        self._method.eval().branches.load_state_dict(self._result.branches.state_dict())

    def step(self, number: int) -> None:
        # For dropout and mixing.
        torch.manual_seed(derive_seed(self._settings.seed, number, 1, ranks.rank()))
        self._schedule.move_to(number, self._total)
        with mixed_precision(self._device, self.precision):
            step = self._sampler(number)
        self.history.values[number] = self._run_update(step)

    def _update(self, step: Step) -> Tensor:
        """Run each stage, and return a row of the history. Nothing here may wait for the device."""
        method = self._method
        losses: dict[str, Tensor] = {}
        for stage in range(self._learner.stages):
            losses |= self._run_stage(step, stage)
        method.after_step()
        named = torch.stack([losses[name] for name in method.loss_names])
        return torch.cat([torch.stack([named.sum(), method.accepted, method.agreement]), named])

    def _run_stage(self, step: Step, stage: int) -> dict[str, Tensor]:
        with mixed_precision(self._device, self.precision), self._folded:
            losses = self._loss(step, stage)
        # A weight with no gradient at all is skipped: no decay and no momentum move a model that teaches.
        self._optimizer.zero_grad(set_to_none=True)
        self._scaler.scale(torch.stack(list(losses.values())).sum()).backward()
        self._scaler.step(self._optimizer)
        self._scaler.update()
        return {name: loss.detach() for name, loss in losses.items()}
