"""How sharp the teacher's probabilities may be. docs/method.md gives the formulas."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

_CANDIDATES = torch.logspace(-1.5, 1.3, 80)
_SAMPLE = 2000
# In log-odds, the accuracy is near this multiple of the neighbours' agreement, with this deviation.
_AGREEMENT_SLOPE, _DEVIATION = 1.3, 0.35


def fit_sharpness(
    pool_scores: Tensor, agreement: float, hidden: Tensor, labels: Tensor, votes: Tensor
) -> float:
    """The factor from scores to logits, as a posterior mean.

    Its prior is from the `agreement` between neighbours' guesses. Its likelihood is that of the `labels`,
    each counting for its `votes`, under the scores, (labels, classes), that they got while `hidden`.
    """
    odds = torch.stack(
        [(x * pool_scores[:_SAMPLE]).softmax(dim=1).amax(dim=1).mean() for x in _CANDIDATES]
    ).logit(1e-4)
    expected = _AGREEMENT_SLOPE * torch.tensor(agreement).logit(0.01)
    widths = torch.gradient(odds)[0].clamp(min=1e-6)
    prior = widths.log() - ((odds - expected) / _DEVIATION).square() / 2
    if len(votes):  # A class counts by its share of the pool, and uneven votes count for less in all.
        shares = 1 + pool_scores.argmax(dim=1).bincount(minlength=pool_scores.shape[1])[labels]
        weights = votes * shares / labels.bincount(votes)[labels]
        votes = weights * weights.sum() / (weights.square() / votes).sum()
    losses = torch.stack([votes @ F.cross_entropy(x * hidden, labels, reduction="none") for x in _CANDIDATES])
    return math.exp((prior - losses).softmax(dim=0) @ _CANDIDATES.log())
