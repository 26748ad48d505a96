"""How long a run will take, from timing its networks on a few images."""

import copy
import time
from collections.abc import Callable

import torch
from torch import Tensor

from bvcr.train.accel.devices import forward_batch_size, mixed_precision, training_dtype
from bvcr.train.features.augment import POLICIES
from bvcr.train.features.bank import FeatureKey
from bvcr.train.features.frozen import embedder
from bvcr.train.features.safe_views import MOST_TRIED
from bvcr.train.prepared import Prepared, model_key
from bvcr.train.refine.sampler import schedule

_PSEUDO_LABEL_COST = 0.25  # Of learning from an image.
_PASSES_FOR_HALVES = 5
_SECONDS_FOR_THE_REST = 8
_MOST_TIMED = 32  # Images. No more than a step has, so that the memory suffices.


def expected_seconds(prepared: Prepared) -> float | None:
    """None for the paper's recipe, whose progress bar soon says it better."""
    settings, bank, task = prepared.settings, prepared.bank, prepared.task
    if not settings.warm_start:
        return None
    key, seconds = model_key(settings), float(_SECONDS_FOR_THE_REST)
    passes = {prepared.teacher_key: bank.uncached(prepared.teacher_key, prepared.taught_task.paths)}
    passes[key] = bank.uncached(key, task.paths)
    if not settings.on_cached_features:
        labelled = len(prepared.pictured(prepared.rows).known)
        tried = min(MOST_TRIED, labelled) * settings.safe_views
        views = len(POLICIES[settings.augmentation].augmentations) + _PASSES_FOR_HALVES
        passes[key] += tried * views + len(task.pool) + labelled
        learnt = (2 * settings.batch_size + settings.pool_batch_size) * (1 - settings.patch_dropout)
        images = learnt + _PSEUDO_LABEL_COST * settings.pool_batch_size
        steps = schedule(settings, prepared.training_rows).total
        seconds += steps * images * _seconds_each(_learner(prepared), key, prepared.device)
    for key, count in passes.items():
        if count:
            seconds += count * _seconds_each(
                embedder(bank.network(key).to(prepared.device)), key, prepared.device
            )
    return seconds


def _learner(prepared: Prepared) -> Callable[[Tensor], Tensor]:
    device = prepared.device
    network = copy.deepcopy(prepared.bank.network(model_key(prepared.settings))).to(device).requires_grad_()

    def learn(pixels: Tensor) -> Tensor:
        with mixed_precision(device, training_dtype(device)):
            loss = network(pixels).sum()
        loss.backward()
        return loss.detach()

    return learn


def _seconds_each(run: Callable[[Tensor], Tensor], key: FeatureKey, device: torch.device) -> float:
    count = (
        _MOST_TIMED
        if device.type == "cuda"
        else min(_MOST_TIMED, forward_batch_size(device, key.image_size) * torch.get_num_threads())
    )
    pixels = torch.zeros(count, key.image_size, key.image_size, 3, dtype=torch.uint8, device=device)
    run(pixels).cpu()  # The first batch pays for setting up.
    start = time.perf_counter()
    run(pixels).cpu()
    return (time.perf_counter() - start) / count
