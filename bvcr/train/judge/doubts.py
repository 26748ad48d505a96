"""Which of the user's labels the other images contradict. docs/method.md gives the rule."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from bvcr.train.data.rows import Rows
from bvcr.train.teachers.evidence import standardised
from bvcr.train.teachers.teacher import Teacher

_RIDGE = 3.0
_POOL_SAMPLE = 4000
_POOL_IMAGES_PER_CLASS = 10  # What all of it counts for, beside the labels.
_SHARPNESSES = torch.logspace(-0.5, 1.3, 30)
_ERROR_RATES = torch.tensor([0.01, 0.02, 0.05, 0.1, 0.2, 0.3])
NEAREST = 3
_WORTH_A_LOOK = 0.15  # Checking a label costs a glance, and a wrong one costs much more.


class Doubt(NamedTuple):
    row: int
    answer: int
    chance: float
    """That the label is wrong."""
    nearest: list[int]
    """The rows of the labelled images that are most like it."""


def doubted_labels(teacher: Teacher, rows: Rows) -> list[Doubt]:
    """The likeliest mistakes first."""
    if len(rows.known) < 2:
        return []
    points = teacher.features.clone()
    for domain in (rows.source, torch.cat([rows.labelled, rows.pool])):
        points[domain] -= points[domain].mean(dim=0)
    points, known = F.normalize(points, dim=1), rows.known
    scores, labels = _left_out_scores(points, known, rows, teacher), rows.labels[known]
    parts = (x.split([len(rows.source), len(rows.labelled)]) for x in (scores, labels))
    chances = torch.cat([_chances_of_error(*domain) for domain in zip(*parts, strict=True)])
    doubts, examples = [], points[known]
    for at in chances.argsort(descending=True, stable=True)[: int((chances > _WORTH_A_LOOK).sum())].tolist():
        likeness = (examples @ examples[at]).index_fill_(0, torch.tensor(at), -2)
        nearest = known[likeness.topk(min(NEAREST, len(known) - 1)).indices].tolist()
        doubts.append(Doubt(int(known[at]), int(scores[at].argmax()), float(chances[at]), nearest))
    return doubts


def _left_out_scores(points: Tensor, known: Tensor, rows: Rows, teacher: Teacher) -> Tensor:
    """(known, classes): ridge regression's, from the other labels and the teacher's answers on the pool."""
    pool = teacher.related[:_POOL_SAMPLE]
    taught = teacher.probabilities[pool]
    per_image = min(1, _POOL_IMAGES_PER_CLASS * rows.classes / len(taught))
    weights = torch.cat([torch.ones(len(known)), torch.full((len(taught),), per_image * teacher.trust)])
    inputs, given = points[torch.cat([known, pool])], F.one_hot(rows.labels[known], rows.classes).float()
    weighted = inputs * weights[:, None]
    solved = torch.linalg.solve(weighted.T @ inputs + _RIDGE * torch.eye(inputs.shape[1]), weighted.T)
    own_say = (inputs[: len(known)] * solved.T[: len(known)]).sum(dim=1, keepdim=True)
    fitted = inputs[: len(known)] @ (solved @ torch.cat([given, taught]))
    return standardised((fitted - own_say * given) / (1 - own_say))


def _chances_of_error(scores: Tensor, labels: Tensor) -> Tensor:
    """A label is the true class, or at some rate any other. The rate and the scores' worth are not known."""
    own = torch.stack([(x * scores).softmax(dim=1).gather(1, labels[:, None])[:, 0] for x in _SHARPNESSES])
    rates = _ERROR_RATES[:, None, None]
    wrong = rates * (1 - own) / (scores.shape[1] - 1)
    either = wrong + (1 - rates) * own  # (rates, sharpnesses, labels)
    belief = either.log().sum(dim=2).flatten().softmax(dim=0)
    return (belief @ (wrong / either).flatten(0, 1)) * (scores.argmax(dim=1) != labels)
