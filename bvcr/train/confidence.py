"""How far to trust a model, judged without the pool's labels."""

import dataclasses
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bvcr.train.batches import Rows
from bvcr.train.model import mean_probabilities
from bvcr.train.warm_start import survey_pool
from bvcr.train.warm_start.linear import fit_source_and_target

_FOLDS = 3
_LARGEST_FOLD_POOL = 4000
_Z_95 = 1.96
_MOST_ERRORS_PER_DOUBT = 2  # Past this the model is wrong while sure, which is no rarer in the pool.
_BASELINE_TEMPERATURE = 0.6
_SELF_TRAINED_TEMPERATURE = 1.35
_STEADINESS_MARGIN = 0.07
_EXPECTATION_COUNT = 150  # As many labelled images as it takes to outweigh the label-free expectation.
_TEMPERATURE_RANGE = (0.25, 10.0)


@dataclass(frozen=True)
class Estimate:
    """Accuracy in percent, with a 95% interval."""

    accuracy: float
    low: float
    high: float
    images: int


def wilson_estimate(right: float, total: int) -> Estimate:
    share, pull = right / total, _Z_95**2 / total
    centre = (share + pull / 2) / (1 + pull)
    margin = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    low, high = max(0, centre - margin), min(1, centre + margin)
    return Estimate(round(100 * share, 1), round(100 * low, 1), round(100 * high, 1), total)


def cross_validate(features: Tensor, strong: Tensor | None, rows: Rows, seed: int) -> Estimate | None:
    """Hide each third of the labelled target in the pool, and see if the warm start finds its labels.

    Without `strong` features, it is S+T that is judged.
    """
    if len(rows.labelled) < _FOLDS:
        return None
    order = torch.randperm(len(rows.labelled), generator=torch.Generator().manual_seed(seed))
    shuffled = rows.labelled[order]
    by_class = shuffled[rows.labels[shuffled].argsort(stable=True)]
    wrong, doubts, pool_doubts = 0, [], []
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
            probabilities = baseline.logits(features).softmax(dim=1)
        else:
            probabilities = survey_pool(features, strong, fold_rows, baseline).guide
        confidence, answers = probabilities.max(dim=1)
        wrong += int((answers[hidden] != rows.labels[hidden]).sum())
        doubts.append(1 - confidence[hidden])
        pool_doubts.append(1 - confidence[rows.pool[:_LARGEST_FOLD_POOL]])
    error = pool_error(wrong / len(by_class), torch.cat(doubts), torch.cat(pool_doubts))
    return wilson_estimate((1 - error) * len(by_class), len(by_class))


def pool_error(labelled_error: float, labelled_doubts: Tensor, pool_doubts: Tensor) -> float:
    """Lower than the labelled images' error only if they were picked for being hard, as suggestions are."""
    doubt, excess = float(labelled_doubts.mean()), float(labelled_doubts.mean() - pool_doubts.mean())
    if not excess > _Z_95 * float(pool_doubts.std()) / math.sqrt(len(labelled_doubts)):
        return labelled_error
    return labelled_error - excess * min(labelled_error / doubt, _MOST_ERRORS_PER_DOUBT)


def fit_temperature(logits: Tensor, steadiness: float, trust: float, estimate: Estimate | None) -> float:
    """The temperature at which the mean confidence on the pool equals the accuracy that we expect.

    `steadiness` is the share of answers that survive a strong view. docs/method.md gives the reasons.
    """

    def confidence(temperature: float) -> float:
        return float(mean_probabilities(logits, temperature).amax(dim=1).mean())

    usual = _BASELINE_TEMPERATURE ** (1 - trust) * _SELF_TRAINED_TEMPERATURE**trust
    expected = min(confidence(usual), steadiness + _STEADINESS_MARGIN)
    if estimate:
        expected += (
            (estimate.accuracy / 100 - expected) * estimate.images / (estimate.images + _EXPECTATION_COUNT)
        )
    low, high = _TEMPERATURE_RANGE
    for _ in range(20):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if confidence(middle) > expected else (low, middle)
    return low
