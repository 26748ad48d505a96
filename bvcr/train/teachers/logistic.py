"""Logistic regression on frozen features, and with it the S+T baseline."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from bvcr.train.data.rows import Rows

_S_AND_T_PENALTY = 1e-4
_ITERATIONS = 40
_FEW_CLASSES = 32
_LOGITS_AT_ONCE = 2**19  # They then stay in the processor's cache.


class Linear(NamedTuple):
    weight: Tensor
    """(width, classes)"""
    bias: Tensor

    def logits(self, features: Tensor) -> Tensor:
        return features @ self.weight + self.bias


def fit_linear(features: Tensor, labels: Tensor, weights: Tensor, classes: int, penalty: float) -> Linear:
    """Minimise the weighted mean cross-entropy plus `penalty` times the squared weights.

    `labels` is (images,), or (images, classes) in shares.
    """
    shares = weights / weights.sum()
    centre = shares @ features  # Changes only the bias, and speeds convergence.
    rows = max(1, _LOGITS_AT_ONCE // classes)
    blocks = list(zip(*(x.split(rows) for x in (features - centre, labels, shares)), strict=True))
    linear = Linear(torch.zeros(features.shape[1], classes), torch.zeros(classes))
    optimizer = torch.optim.LBFGS(
        [tensor.requires_grad_() for tensor in linear],
        max_iter=_ITERATIONS,
        history_size=10,
        line_search_fn="strong_wolfe",
    )

    def terms() -> Iterator[Tensor]:
        yield penalty * linear.weight.square().sum()
        for part, wanted, share in blocks:
            yield share @ F.cross_entropy(linear.logits(part), wanted, reduction="none")

    def loss() -> Tensor:
        optimizer.zero_grad()
        total = torch.zeros(())
        for term in terms():
            term.backward()
            total += term.detach()
        return total

    optimizer.step(loss)
    weight = linear.weight.detach()
    return Linear(weight, linear.bias.detach() - centre @ weight)


def eased(penalty: float, classes: int) -> float:
    """More classes bring more weights, and lie closer together. One penalty for all would flatten the fit."""
    return penalty * min(1, _FEW_CLASSES / classes) ** 2


def balanced_weights(labels: Tensor) -> Tensor:
    """Weights that add up to 1 in each class."""
    return 1 / torch.bincount(labels)[labels]


def fit_source_and_target(features: Tensor, rows: Rows) -> Linear:
    """S+T, with each class of each domain weighing the same, so the few target labels are not drowned."""
    known = rows.known
    weights = torch.cat([balanced_weights(rows.labels[part]) for part in (rows.source, rows.labelled)])
    penalty = eased(_S_AND_T_PENALTY, rows.classes)
    return fit_linear(features[known], rows.labels[known], weights, rows.classes, penalty)
