"""AdaBN (Li et al., 2016): batch normalisation with the pool's statistics. No weight changes."""

import torch
from torch import Tensor, nn

from bvcr.train.features.feeds import Feed
from bvcr.train.models.modes import batch_norms

_BATCH = 64


@torch.no_grad()
def take_pool_statistics(branches: nn.ModuleDict, feed: Feed, pool: Tensor) -> None:
    layers = batch_norms(branches)
    if len(pool) < 2:
        return
    for layer in layers:
        layer.reset_running_stats()
        layer.momentum, layer.training = None, True  # A plain mean over the batches.
    for batch in pool.tensor_split(max(1, len(pool) // _BATCH)):
        inputs = feed(batch, "original", torch.Generator())
        for branch in branches.values():
            branch(inputs)
    branches.eval()
