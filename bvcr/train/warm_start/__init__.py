"""Heads that start trained: fitted to frozen features of unit length, before the loop's first step."""

import dataclasses
from dataclasses import dataclass

import torch
from torch import Tensor

from bvcr.train.batches import Rows
from bvcr.train.warm_start.guide import guide_pool, pool_trust, related_pool
from bvcr.train.warm_start.linear import Linear, balanced_weights, fit_linear

_LABELLED_SHARE = 0.15
_PENALTY = 2e-5


@dataclass(frozen=True)
class Survey:
    rows: Rows
    """With the unrelated images taken out of the pool."""
    guide: Tensor
    """Class probabilities for every row."""
    trust: float


def survey_pool(features: Tensor, strong: Tensor, rows: Rows, baseline: Linear) -> Survey:
    rows = dataclasses.replace(rows, pool=related_pool(features, rows))
    guide = baseline.logits(features).softmax(dim=1)
    guide[rows.pool] = guide_pool(features, strong, rows, guide)
    return Survey(rows, guide, pool_trust(rows))


def fit_head(features: Tensor, survey: Survey, own: Tensor, baseline: Linear) -> Linear:
    """A head for the labelled rows `own` and the guided pool. A small pool leaves it near S+T."""
    if not survey.trust:
        return baseline
    rows = survey.rows
    confidence, guessed = survey.guide[rows.pool].max(dim=1)
    labels = torch.cat([rows.labels[own], guessed])
    own_weights = _LABELLED_SHARE * balanced_weights(rows.labels[own]) / rows.classes
    weights = torch.cat([own_weights, survey.trust * confidence.square() / len(rows.pool)])
    fitted = fit_linear(features[torch.cat([own, rows.pool])], labels, weights, rows.classes, _PENALTY)
    return Linear(*(start.lerp(end, survey.trust) for start, end in zip(baseline, fitted, strict=True)))
