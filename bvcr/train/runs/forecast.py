"""How long a run will take, from timing its networks on a few images."""

import time

import torch

from bvcr.train.accel.devices import forward_batch_size, training_dtype
from bvcr.train.features.augment import POLICIES
from bvcr.train.features.bank import FeatureKey
from bvcr.train.features.frozen import embedder
from bvcr.train.features.safe_views import MOST_TRIED
from bvcr.train.prepare import Prepared, model_key
from bvcr.train.refine.sampler import schedule

# Learning from an image and giving it a pseudo-label, in frozen fp32 passes, without bf16 and with it.
_LEARNING, _ANSWERING = {False: 3.3, True: 2.0}, {False: 1.0, True: 0.6}
_PASSES_FOR_HALVES = 5
_SECONDS_FOR_THE_REST = 8


def expected_seconds(prepared: Prepared) -> float | None:
    """None for the paper's recipe, whose progress bar soon says it better."""
    settings, bank, task = prepared.settings, prepared.bank, prepared.task
    if not settings.warm_start:
        return None
    key = model_key(settings)
    passes = {prepared.teacher_key: bank.uncached(prepared.teacher_key, prepared.taught_task.paths)}
    passes[key] = bank.uncached(key, task.paths)
    if not settings.on_cached_features:
        has_bf16 = training_dtype(prepared.device) != torch.float32
        steps, _ = schedule(settings, prepared.training_rows)
        learnt = 2 * settings.batch_size + settings.pool_batch_size
        each = _LEARNING[has_bf16] * learnt + _ANSWERING[has_bf16] * settings.pool_batch_size
        tried = min(MOST_TRIED, len(task.source) + len(task.labelled)) * settings.safe_views
        passes[key] += (
            steps * each
            + tried * (len(POLICIES[settings.augmentation].augmentations) + _PASSES_FOR_HALVES)
            + len(task.pool)
        )
    return _SECONDS_FOR_THE_REST + sum(n * _seconds_each(prepared, key) for key, n in passes.items() if n)


def _seconds_each(prepared: Prepared, key: FeatureKey) -> float:
    device = prepared.device
    count = forward_batch_size(device) * (1 if device.type == "cuda" else torch.get_num_threads())
    pixels = torch.zeros(count, key.image_size, key.image_size, 3, dtype=torch.uint8, device=device)
    run = embedder(prepared.bank.network(key).to(device))
    run(pixels).cpu()  # The first batch pays for setting up.
    start = time.perf_counter()
    run(pixels).cpu()
    return (time.perf_counter() - start) / count
