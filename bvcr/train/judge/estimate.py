"""The model's accuracy, from the labels that the teacher answered while they were hidden."""

from torch import Tensor
from torch.nn import functional as F

from bvcr.intervals import Z_95, wilson_interval
from bvcr.train.data.rows import Rows
from bvcr.train.judge.metrics import Estimate
from bvcr.train.judge.outlook import Outlook
from bvcr.train.teachers.coverage import covered_share
from bvcr.train.teachers.evidence import enough_to_reach_every_class
from bvcr.train.teachers.teacher import Teacher

_FEWEST_LABELS = 6
_MOST_UNSEEN = 1 / 3
CONFIDENCE_VOTES = 3  # Keeps a handful of right answers from reading as 100%.
_DISAGREEMENT_MARGIN = 0.25


def _class_shares(teacher: Teacher, rows: Rows) -> Tensor:
    answers = teacher.probabilities[teacher.related].argmax(dim=1)
    return answers.bincount(minlength=rows.classes) / len(answers)


def label_weights(teacher: Teacher, rows: Rows) -> tuple[Tensor, float]:
    """Each class counts by its share of the pool, however many labels it has. Also their effective number."""
    labels, votes = rows.labels[rows.labelled], teacher.label_votes
    shares = _class_shares(teacher, rows) + 1 / len(teacher.related)
    weights = F.normalize(votes * shares[labels] / labels.bincount(votes)[labels], p=1, dim=0)
    return weights, float(1 / (weights.square() / votes).sum())


def estimate_accuracy(teacher: Teacher, rows: Rows, outlook: Outlook) -> Estimate | str:
    """Or else the reason that the labels support no figure."""
    distinct = round(float(teacher.label_votes.sum()))
    if distinct < _FEWEST_LABELS:
        return f"it takes {_FEWEST_LABELS} target labels, not counting near-copies, and there are {distinct}"
    pool, hidden, labels = (
        teacher.probabilities[rows.pool],
        teacher.probabilities[rows.labelled],
        rows.labels[rows.labelled],
    )
    shares = _class_shares(teacher, rows)
    votes_for = labels.bincount(teacher.label_votes, minlength=rows.classes)
    # The teacher may overlook a class that has no label, so its word on that is not taken alone.
    if_even = float((votes_for == 0).float().mean()) * (1 - enough_to_reach_every_class(rows))
    unlabelled = max(float(shares[votes_for == 0].sum()), if_even)
    if unlabelled > _MOST_UNSEEN:
        return f"{unlabelled:.0%} of the pool may be in classes that have no label"
    unlike = float((teacher.stray_chances == 1).float().mean())
    covered, error = covered_share(teacher.features, rows, teacher.label_votes == 1) or (1, 0)
    if covered + Z_95 * error < 1:
        unlike = max(unlike, 1 - covered - unlabelled)
    if unlabelled + unlike > _MOST_UNSEEN:
        return f"about {unlabelled + unlike:.0%} of the pool is unlike the labelled images"

    weights, count = label_weights(teacher, rows)
    confidence, guesses = hidden.max(dim=1)
    pool_confidence = float(pool.amax(dim=1).mean())
    # The labels say how far the confidence is off, which holds also where they are harder or easier.
    surplus = float(weights @ ((guesses == labels).float() - confidence)) * count / (count + CONFIDENCE_VOTES)
    ceiling = (count + CONFIDENCE_VOTES * pool_confidence) / (count + CONFIDENCE_VOTES)
    lead, lead_error = outlook.lead
    accuracy = min(ceiling, max(0, pool_confidence + lead + surplus))
    plain = min(
        1, max(0, accuracy + float(weights @ confidence) - pool_confidence)
    )  # With no such correction.
    low, high = (
        wilson_interval(min(accuracy, plain), count)[0],
        wilson_interval(max(accuracy, plain), count)[1],
    )
    margin = _DISAGREEMENT_MARGIN * outlook.disagreement + lead_error
    return Estimate(
        accuracy=percent(accuracy * (1 - unlike)),
        low=percent(low * (1 - unlabelled - unlike) - margin),
        high=percent(high + (1 - high) * unlabelled + margin if max(accuracy, plain) < ceiling else 1),
        images=distinct,
    )


def percent(share: float) -> float:
    return round(100 * min(1, max(0, share)), 1)
