"""The accuracy, estimated by cross-validation on the labelled target images."""

import dataclasses
import math

import torch
from torch import Tensor

from bvcr.train.data.rows import Rows
from bvcr.train.features.bank import Features
from bvcr.train.judge.metrics import Estimate
from bvcr.train.teachers.teacher import Teach

_FOLDS = 3
_LARGEST_FOLD_POOL = 4000
_Z_95 = 1.96
_MOST_ERRORS_PER_UNCERTAINTY = 2  # Past this the model is wrong while sure, which is no rarer in the pool.


def wilson_estimate(right: float, total: int) -> Estimate:
    share, pull = right / total, _Z_95**2 / total
    centre = (share + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    low, high = max(0, centre - margin), min(1, centre + margin)
    return Estimate(
        accuracy=round(100 * share, 1), low=round(100 * low, 1), high=round(100 * high, 1), images=total
    )


def cross_validate(teach: Teach, features: Features, rows: Rows, seed: int) -> Estimate | None:
    """Hide each third of the labelled target in the pool, and see if the teacher finds its labels."""
    if len(rows.labelled) < _FOLDS:
        return None
    order = torch.randperm(len(rows.labelled), generator=torch.Generator().manual_seed(seed))
    shuffled = rows.labelled[order]
    by_class = shuffled[rows.labels[shuffled].argsort(stable=True)]
    wrong, uncertainties, pool_uncertainties = 0, [], []
    for fold in range(_FOLDS):
        hidden = by_class[fold::_FOLDS]
        fold_rows = dataclasses.replace(
            rows,
            labelled=by_class[~torch.isin(by_class, hidden)],
            pool=torch.cat([rows.pool[:_LARGEST_FOLD_POOL], hidden]),  # In content order, so a fair sample.
            labels=rows.labels.index_fill(0, hidden, -1),
        )
        confidence, answers = teach(features, fold_rows).probabilities.max(dim=1)
        wrong += int((answers[hidden] != rows.labels[hidden]).sum())
        uncertainties.append(1 - confidence[hidden])
        pool_uncertainties.append(1 - confidence[rows.pool[:_LARGEST_FOLD_POOL]])
    error = pool_error(wrong / len(by_class), torch.cat(uncertainties), torch.cat(pool_uncertainties))
    return wilson_estimate((1 - error) * len(by_class), len(by_class))


def pool_error(labelled_error: float, labelled_uncertainties: Tensor, pool_uncertainties: Tensor) -> float:
    """Lower than the labelled images' error only if they were picked for being hard, as suggestions are."""
    uncertainty, excess = (
        float(labelled_uncertainties.mean()),
        float(labelled_uncertainties.mean() - pool_uncertainties.mean()),
    )
    if not excess > _Z_95 * float(pool_uncertainties.std()) / math.sqrt(len(labelled_uncertainties)):
        return labelled_error
    return labelled_error - excess * min(labelled_error / uncertainty, _MOST_ERRORS_PER_UNCERTAINTY)
