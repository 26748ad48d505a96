"""How far to trust a model, judged without the pool's labels."""

import dataclasses
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bvcr.train.batches import Rows
from bvcr.train.warm_start import survey_pool
from bvcr.train.warm_start.linear import fit_source_and_target

_FOLDS = 3
_LARGEST_FOLD_POOL = 4000
_Z_95 = 1.96


@dataclass(frozen=True)
class Estimate:
    """Accuracy in percent, with a 95% interval."""

    accuracy: float
    low: float
    high: float
    images: int


def wilson_estimate(right: int, total: int) -> Estimate:
    share, pull = right / total, _Z_95**2 / total
    centre = (share + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    low, high = max(0, centre - margin), min(1, centre + margin)
    return Estimate(round(100 * share, 1), round(100 * low, 1), round(100 * high, 1), total)


def cross_validate(features: Tensor, strong: Tensor | None, rows: Rows, seed: int) -> Estimate | None:
    """Hide each third of the labelled target images in the pool, and see if the warm start finds their labels.

    Without `strong` features, it is S+T that is judged.
    """
    if len(rows.labelled) < _FOLDS:
        return None
    order = torch.randperm(len(rows.labelled), generator=torch.Generator().manual_seed(seed))
    shuffled = rows.labelled[order]
    by_class = shuffled[rows.labels[shuffled].argsort(stable=True)]
    right = 0
    for fold in range(_FOLDS):
        hidden = by_class[fold::_FOLDS]
        fold_rows = dataclasses.replace(
            rows,
            labelled=by_class[~torch.isin(by_class, hidden)],
            pool=torch.cat([rows.pool[:_LARGEST_FOLD_POOL], hidden]),  # In content order, so a fair sample.
            labels=rows.labels.index_fill(0, hidden, -1),
        )
        baseline = fit_source_and_target(features, fold_rows)
        if strong is None:
            scores = baseline.logits(features[hidden])
        else:
            scores = survey_pool(features, strong, fold_rows, baseline).guide[hidden]
        right += int((scores.argmax(dim=1) == rows.labels[hidden]).sum())
    return wilson_estimate(right, len(by_class))


def fit_temperature() -> None: ...
