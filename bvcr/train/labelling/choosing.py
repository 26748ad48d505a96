"""Which pool images to label: those that stand for many others on which the model is unsure."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from bvcr.train.data.rows import Rows
from bvcr.train.teachers.shrinkage_lda import whiten, within_scatter
from bvcr.train.teachers.teacher import Teacher

# Every pair of these is compared, so a larger pool is sampled.
_MOST_COMPARED = 6000
_NEIGHBOURS = 10
_GUESS_WEIGHT = 0.7
_WHITENING = 0.3
_MOST_PER_FAIR_SHARE = 2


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
    whitened = F.normalize(whiten(centred, within_scatter(centred, guesses), _WHITENING), dim=1)
    points = F.normalize(torch.cat([whitened, _GUESS_WEIGHT * guesses.sqrt()], dim=1), dim=1)
    likeness = (points @ points[: len(compared)].T).clamp_(min=0).square_()

    # Images that resemble no class count too: they may be a class that looks very different here.
    weights = _neighbourhood_entropy(centred[: len(compared)], guesses)
    covered = F.pad(likeness[len(compared) :], (0, 0, 0, 1)).amax(dim=0)
    likeness, count_here = likeness[: len(compared)], min(count, len(compared))
    labels = rows.labels[rows.labelled]
    picks = _one_for_each_missing_class(likeness, guesses[: len(compared)], labels)[:count_here]
    guessed, held = guesses[: len(compared)].argmax(dim=1), labels.bincount(minlength=rows.classes)
    picks = _cover(likeness, weights, covered, picks, count_here, guessed, held)
    return torch.cat([shuffled[picks], shuffled[_MOST_COMPARED:]])[:count].tolist()


def _one_for_each_missing_class(likeness: Tensor, guesses: Tensor, labels: Tensor) -> list[int]:
    """Its likeliest and most typical image, the largest classes first. `guesses` is (images, classes)."""
    fitness = guesses * (likeness @ guesses)
    picks: list[int] = []
    for label in guesses.sum(dim=0).argsort(descending=True, stable=True).tolist():
        if (
            label not in labels
            and guesses[:, label].max() > 1 / guesses.shape[1]
            and len(picks) < len(guesses)
        ):
            picks.append(int(fitness[:, label].argmax()))
            fitness[picks[-1]] = -1
    return picks


def _neighbourhood_entropy(centred: Tensor, guesses: Tensor) -> Tensor:
    """How mixed the guesses around each image are. Ranks keep a few odd images from outweighing the rest."""
    unit = F.normalize(centred, dim=1)
    neighbours = (unit @ unit.T).topk(min(_NEIGHBOURS, len(unit))).indices
    entropy = torch.special.entr(guesses[neighbours].mean(dim=1)).sum(dim=1)
    return ((entropy.argsort().argsort() + 1) / len(unit)) ** 4


def _cover(
    likeness: Tensor,
    weights: Tensor,
    covered: Tensor,
    picks: list[int],
    count: int,
    guessed: Tensor,
    held: Tensor,
) -> list[int]:
    """Greedy facility location: each further pick adds the most weighted likeness to what is covered.

    `guessed` classes with under two labels, `held` or picked, come first. Those that have had twice their
    fair share of the picks come last.
    """
    picks, gains = list(picks), torch.full((len(likeness),), torch.inf)
    covered = torch.cat([covered[None], likeness[picks]]).amax(dim=0)
    gains[picks] = -torch.inf
    most = math.ceil(_MOST_PER_FAIR_SHARE * count / len(held))
    while len(picks) < count:
        picked = guessed[picks].bincount(minlength=len(held))
        waiting = ((held + picked >= 2).int() + (picked >= most))[guessed] * len(likeness)
        # A gain only ever falls, so the largest old ones are all that need computing again.
        leaders = (
            (gains.double().clamp(max=len(likeness) - 1) - waiting)
            .topk(min(64, len(gains) - len(picks)))
            .indices
        )
        gains[leaders] = (likeness[leaders] - covered).clamp_(min=0) @ weights
        ranks = gains.double().clamp(max=len(likeness) - 1) - waiting
        best = int(leaders[ranks[leaders].argmax()])
        if not ranks[best] < ranks.max():
            picks.append(best)
            covered = covered.maximum(likeness[best])
            gains[best] = -torch.inf
    return picks
