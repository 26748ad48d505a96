"""Whether adapting gained on the labels alone, judged without the pool's labels."""

import torch
from torch import Tensor

from bvcr.intervals import Z_95
from bvcr.train.data.rows import Rows
from bvcr.train.judge.estimate import CONFIDENCE_VOTES, label_weights, percent
from bvcr.train.judge.metrics import Estimate, Gain
from bvcr.train.judge.outlook import Outlook
from bvcr.train.teachers.logistic import fit_source_and_target
from bvcr.train.teachers.teacher import Teacher


def estimate_gain(
    features: Tensor, baseline: Tensor, teacher: Teacher, rows: Rows, outlook: Outlook, estimate: Estimate
) -> Gain:
    """`baseline` has S+T's answers on the pool, from these frozen `features`.

    The teacher's word on them is corrected by the labels, which S+T answers while they are hidden.
    """
    answers = torch.zeros(len(teacher.probabilities), dtype=torch.long).index_copy_(0, rows.pool, baseline)
    for hidden in teacher.folds:
        rest = rows.hiding(hidden)
        if len(rest.known):
            answers[hidden] = fit_source_and_target(features, rest).logits(features[hidden]).argmax(dim=1)
    chances = teacher.probabilities.gather(1, answers[:, None])[:, 0]
    confidence, guesses = teacher.probabilities[rows.labelled].max(dim=1)
    labels, (weights, count) = rows.labels[rows.labelled], label_weights(teacher, rows)
    surprises = ((guesses == labels).float() - confidence) - (
        (answers[rows.labelled] == labels).float() - chances[rows.labelled]
    )
    pool = teacher.related
    expected = float((teacher.probabilities[pool].amax(dim=1) - chances[pool]).mean())
    lead, lead_error = outlook.lead
    correction = float(weights @ surprises)
    # One more label, on which the two differ, keeps the interval open where none did.
    variance = (float(weights @ (surprises - correction).square()) + 1 / count) / count
    gain, margin = (
        expected + lead + correction * count / (count + CONFIDENCE_VOTES),
        Z_95 * (variance + lead_error**2) ** 0.5,
    )
    return Gain(
        baseline=percent(estimate["accuracy"] / 100 - gain),
        points=round(100 * gain, 1),
        low=round(100 * max(-1, gain - margin), 1),
        high=round(100 * min(1, gain + margin), 1),
    )
