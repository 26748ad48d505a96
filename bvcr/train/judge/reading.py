"""What the trained model makes of the run's images, in fp32 as the exported model runs."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from bvcr.console import Reporter
from bvcr.train.accel.onednn import FastLinears
from bvcr.train.features.empty_frames import empty_frames
from bvcr.train.models.model import Model
from bvcr.train.prepared import Prepared, model_key

# Small enough that a GPU which could train a model can also classify with it, in fp32.
_BATCH = 32


class Reading(NamedTuple):
    logits: Tensor
    """(branches, images, classes)"""
    features: Tensor
    """(images, width), at unit length."""


@torch.no_grad()
def read_rows(model: Model, prepared: Prepared, rows: Tensor, title: str, reporter: Reporter) -> Reading:
    feed, generator = prepared.outputs_of(model.trunk), torch.Generator().manual_seed(0)
    batches = rows.split(_BATCH)
    with FastLinears(model.branches if prepared.settings.on_cached_features else model):
        logits, features = zip(
            *(
                map(Tensor.cpu, model.read(feed(batch, "original", generator)))
                for batch in reporter.track(batches, title, len(batches))
            ),
            strict=True,
        )
    return Reading(torch.cat(logits, dim=1), F.normalize(torch.cat(features), dim=1))


def all_features(model: Model, prepared: Prepared, pool: Reading, reporter: Reporter) -> Tensor:
    """(images, width). A remembered image keeps those that its own run gave it."""
    features, rows = prepared.features.original, prepared.rows
    if prepared.settings.frozen:
        return features
    features = features.index_copy(0, rows.pool, pool.features)
    labelled = torch.cat([rows.known, rows.no_class])
    if len(labelled := labelled[prepared.has_pixels[labelled]]):
        features[labelled] = read_rows(
            model, prepared, labelled, "Reading the labelled images", reporter
        ).features
    return features


@torch.no_grad()
def empty_frame_features(model: Model, prepared: Prepared) -> Tensor:
    frames = empty_frames(prepared.settings.image_size)
    if prepared.settings.frozen:
        return prepared.bank.features_of(model_key(prepared.settings), frames)
    return F.normalize(model.read(model.trunk(frames.to(prepared.device)))[1].cpu(), dim=1)
