"""Choosing what a run keeps for --from."""

import torch
from torch import Tensor

from bvcr.train.data.memory import Kept
from bvcr.train.prepared import Prepared
from bvcr.train.refine.stand_ins import surest
from bvcr.train.teachers.teacher import Teacher

_PER_CLASS = 60


def to_keep(prepared: Prepared, teacher: Teacher, features: Tensor) -> Kept:
    """The newest labels first. The teacher's surest answers speak for a class that has no label."""
    rows = prepared.rows
    labelled = torch.cat([rows.no_class, rows.labelled, rows.source])
    guessed, guesses = surest(teacher)
    lacking = ~torch.isin(guesses, rows.labels[labelled])
    chosen, labels = (
        torch.cat([labelled, guessed[lacking]]),
        torch.cat([rows.labels[labelled], guesses[lacking]]),
    )
    kept = torch.cat([(labels == label).nonzero()[:_PER_CLASS, 0] for label in labels.unique()])
    chosen = chosen[kept]
    return Kept(
        digests=torch.tensor(
            [list(bytes.fromhex(prepared.digests[row])) for row in chosen], dtype=torch.uint8
        ),
        labels=labels[kept],
        in_target=torch.isin(chosen, rows.labelled),
        teacher_features=prepared.teacher_features[chosen].half(),
        model_features=features[chosen].half(),
    )
