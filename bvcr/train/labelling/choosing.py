"""Which pool images to label: those that stand for many others on which the model is unsure."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from bvcr.train.inputs import Inputs
from bvcr.train.warm_start import survey_pool
from bvcr.train.warm_start.linear import fit_source_and_target

# Every pair of these is compared, so a larger pool is sampled.
_MOST_COMPARED = 6000
_CERTAIN_WEIGHT = 0.1


def choose(inputs: Inputs, candidates: Sequence[int], count: int, seed: int) -> tuple[list[int], Tensor]:
    """`count` of the `candidates`, the most useful first, and the pool's class probabilities.

    Candidates are positions in the pool.
    """
    rows, features = inputs.rows, inputs.features
    assert inputs.strong_features is not None
    survey = survey_pool(features, inputs.strong_features, rows, fit_source_and_target(features, rows))
    probabilities = survey.guide[rows.pool]

    shuffled = torch.tensor(candidates)[
        torch.randperm(len(candidates), generator=torch.Generator().manual_seed(seed))
    ]
    compared, rest = shuffled[:_MOST_COMPARED], shuffled[_MOST_COMPARED:]
    weights = 1 + _CERTAIN_WEIGHT - probabilities[compared].amax(dim=1)
    weights *= torch.isin(rows.pool[compared], survey.rows.pool)  # Unrelated images need no label near them.
    centre = features[rows.pool].mean(dim=0)
    points, labelled = (
        F.normalize(features[part] - centre, dim=1) for part in (rows.pool[compared], rows.labelled)
    )
    covered = torch.cat([_likeness(labelled, points), torch.zeros(1, len(points))]).amax(dim=0)
    order = _cover(_likeness(points, points), weights, covered, min(count, len(points)))
    return [*compared[order].tolist(), *rest.tolist()][:count], probabilities


def _likeness(first: Tensor, second: Tensor) -> Tensor:
    return (first @ second.T).clamp_(min=0).square_()


def _cover(likeness: Tensor, weights: Tensor, covered: Tensor, count: int) -> list[int]:
    """Greedy facility location: each pick adds the most weighted likeness to what is covered already."""
    gains = torch.full((len(likeness),), torch.inf)
    picks: list[int] = []
    while len(picks) < count:
        # A gain only ever falls, so the largest stale ones are all that need computing again.
        leaders = gains.topk(min(64, len(gains) - len(picks))).indices
        gains[leaders] = (likeness[leaders] - covered).clamp_(min=0) @ weights
        best = int(leaders[gains[leaders].argmax()])
        if gains[best] >= gains.max():
            picks.append(best)
            covered = covered.maximum(likeness[best])
            gains[best] = -1
    return picks
