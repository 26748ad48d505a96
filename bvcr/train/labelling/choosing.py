"""Which pool images to label: those that stand for many others on which the model is unsure."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from bvcr.train.data.rows import Rows
from bvcr.train.teachers.shrinkage_lda import whitening, within_scatter
from bvcr.train.teachers.teacher import Teacher

# Every pair of these is compared, so a larger pool is sampled.
_MOST_COMPARED = 6000
_NEIGHBOURS = 10
_GUESS_WEIGHT = 0.7


def choose(
    features: Tensor, rows: Rows, teacher: Teacher, candidates: Sequence[int], count: int, seed: int
) -> list[int]:
    """`count` of the `candidates`, which are positions in the pool, the most useful first."""
    order = torch.randperm(len(candidates), generator=torch.Generator().manual_seed(seed))
    shuffled = torch.tensor(candidates)[order]
    compared = rows.pool[shuffled[:_MOST_COMPARED]]

    both = torch.cat([compared, rows.labelled])
    centred = features[both] - features[rows.pool].mean(dim=0)
    guesses = torch.cat(
        [teacher.probabilities[compared], torch.eye(rows.classes)[rows.labels[rows.labelled]]]
    )
    whitened = F.normalize(centred @ whitening(within_scatter(centred, guesses)), dim=1)
    points = F.normalize(torch.cat([whitened, _GUESS_WEIGHT * guesses.sqrt()], dim=1), dim=1)
    likeness = (points @ points[: len(compared)].T).clamp_(min=0).square_()

    # Images that resemble no class count too: they may be a class that looks very different here.
    weights = _neighbourhood_entropy(centred[: len(compared)], guesses)
    covered = F.pad(likeness[len(compared) :], (0, 0, 0, 1)).amax(dim=0)
    picks = _cover(likeness[: len(compared)], weights, covered, min(count, len(compared)))
    return torch.cat([shuffled[picks], shuffled[_MOST_COMPARED:]])[:count].tolist()


def _neighbourhood_entropy(centred: Tensor, guesses: Tensor) -> Tensor:
    """How mixed the guesses around each image are. Ranks keep a few odd images from outweighing the rest."""
    unit = F.normalize(centred, dim=1)
    neighbours = (unit @ unit.T).topk(min(_NEIGHBOURS, len(unit))).indices
    entropy = torch.special.entr(guesses[neighbours].mean(dim=1)).sum(dim=1)
    return ((entropy.argsort().argsort() + 1) / len(unit)).square()


def _cover(likeness: Tensor, weights: Tensor, covered: Tensor, count: int) -> list[int]:
    """Greedy facility location: each pick adds the most weighted likeness to what is covered already."""
    gains = torch.full((len(likeness),), torch.inf)
    picks: list[int] = []
    while len(picks) < count:
        # A gain only ever falls, so the largest old ones are all that need computing again.
        leaders = gains.topk(min(64, len(gains) - len(picks))).indices
        gains[leaders] = (likeness[leaders] - covered).clamp_(min=0) @ weights
        best = int(leaders[gains[leaders].argmax()])
        if not gains[best] < gains.max():
            picks.append(best)
            covered = covered.maximum(likeness[best])
            gains[best] = -1
    return picks
