"""Which pool images belong to no class. docs/method.md gives the rule."""

import torch
from torch import Tensor
from torch.distributions import StudentT
from torch.nn import functional as F

from bvcr.train.data.rows import Rows
from bvcr.train.teachers.evidence import ridge_scores
from bvcr.train.teachers.shrinkage_lda import class_means

_RIDGE_SHARE = 0.5
_UNRELATED_BELOW = 0.4
_FEWEST_LABELS = 6
_ROUNDS = 30
_TAILS = 4  # Degrees of freedom. Every class has a few odd members.
# Of the way from the runners-up to the labelled images: where the strays' centre starts, and its limit.
_STRAYS_START, _STRAYS_LIMIT = 0.25, 0.4
_LARGEST_SHARE = 0.5


def class_closeness(points: Tensor, rows: Rows, names: Tensor, names_share: float) -> Tensor:
    """(pool, classes). Unlike a probability, it can be low for every class at once."""
    means = (class_means(points[x], rows.labels[x], rows.classes) for x in (rows.source, rows.labelled))
    cosines = points[rows.pool] @ F.normalize(torch.add(*means), dim=1).T
    parts = ((1, cosines), (_RIDGE_SHARE, ridge_scores(points, rows)), (names_share, names))
    return torch.stack([share * x / x.std().clamp(min=1e-9) for share, x in parts]).sum(dim=0)


def stray_chances(features: Tensor, rows: Rows, belonging: Tensor, guesses: Tensor, votes: Tensor) -> Tensor:
    """(pool,). A labelled image has the `belonging`, (images, 2), that it got while hidden."""
    found = _far_from_every_class(features, rows).float()
    if not len(rows.labelled):
        return found
    own, hidden = belonging[rows.pool], belonging[rows.labelled, 0]
    if len(rows.no_class):
        found[_nearest_is_of_no_class(features, rows) & (own[:, 0] < hidden.median())] = 1
    labels = rows.labels[rows.labelled]
    # A class that has no label may only look unfamiliar, and one that fills the pool has few to speak for it.
    votes_for, judged = labels.bincount(votes, rows.classes), torch.isin(guesses, labels)
    shares = F.normalize(guesses[judged].bincount(minlength=rows.classes).float(), p=1, dim=0)
    effective = 1 / (shares.square() / votes_for.clamp(min=1)).sum()
    if judged.any() and effective >= _FEWEST_LABELS and len(labels) > len(labels.unique()):
        mixed = _chances_in_a_mixture(own[judged], guesses[judged], hidden, labels, rows.classes)
        found[judged] = found[judged].maximum(mixed)
    return found * (found <= 0.5).any()  # Something must be left to learn from.


def _far_from_every_class(features: Tensor, rows: Rows) -> Tensor:
    means = torch.cat(
        [class_means(features[x], rows.labels[x], rows.classes) for x in (rows.source, rows.labelled)]
    )
    resemblance = (features[rows.pool] @ F.normalize(means, dim=1).T).amax(dim=1).clamp(min=0)
    return resemblance < _UNRELATED_BELOW * resemblance.median()


def _nearest_is_of_no_class(features: Tensor, rows: Rows) -> Tensor:
    of_none, of_some = (
        (features[rows.pool] @ features[x].T).amax(dim=1) for x in (rows.no_class, rows.labelled)
    )
    return of_none > of_some


def _chances_in_a_mixture(
    pool: Tensor, guesses: Tensor, hidden: Tensor, labels: Tensor, classes: int
) -> Tensor:
    """The pool as a mixture. A member scores as its class's hidden labels did, and a stray as a runner-up."""
    best, runners_up = pool.T
    counts, usual = labels.bincount(minlength=classes), hidden.mean()
    centres = (labels.bincount(hidden, classes) + usual) / (counts + 1)
    freedom = (len(labels) - (counts / (counts + 1)).sum()).clamp(min=2)
    spread = ((hidden - centres[labels]).square().sum() / freedom).sqrt().clamp(min=1e-3)
    members, lowest = StudentT(_TAILS, centres[guesses], 0.85 * spread), runners_up.mean()
    stray_centre, share = lowest.lerp(usual, _STRAYS_START), torch.tensor(0.1)
    for _ in range(_ROUNDS):
        others = StudentT(2 * _TAILS, stray_centre, runners_up.std().nan_to_num().clamp(min=1e-3))
        # Past either centre, the tails alone would decide.
        between = best.minimum(centres[guesses]).maximum(stray_centre)
        odds = others.log_prob(between) - members.log_prob(between) + share.logit()
        chances = odds.sigmoid() * (best < centres[guesses] - spread)
        share = (chances.mean() * len(labels) / (len(labels) + 1)).clamp(1e-4, _LARGEST_SHARE)
        moved = (chances @ best + stray_centre) / (chances.sum() + 1)
        stray_centre = moved.clamp(lowest, lowest.lerp(usual, _STRAYS_LIMIT))
    return chances
