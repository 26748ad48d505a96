"""The second stage: the teacher labels the pool."""

import dataclasses

from bvcr.train.data.rows import Rows
from bvcr.train.prepared import Prepared, model_key
from bvcr.train.teachers.guide import guide
from bvcr.train.teachers.teacher import Teacher

_CLEAR_LEAD = 2  # Standard errors.


def teach(prepared: Prepared) -> Teacher | None:
    """None for the paper's recipe. A baseline does not learn from its teacher, but is judged by it."""
    if not prepared.settings.warm_start:
        return None
    rows = prepared.taught_rows
    teacher = guide(prepared.teacher_features, prepared.name_features, rows)
    if prepared.teacher_key == model_key(prepared.settings):
        return teacher

    def own() -> Teacher:
        return dataclasses.replace(
            guide(prepared.features.original[: len(rows.labels)], None, rows), stands_in=True
        )

    if prepared.memory:  # Its backbone has learnt the labels, so they can no longer judge it.
        earlier = prepared.memory.run.metrics.get("teacher")
        return own() if earlier and earlier.get("stands_in") else teacher
    if not len(rows.labelled) or len(rows.labels[rows.known].unique()) < rows.classes:
        return teacher
    # No backbone suits every domain, and a student is no better than what it is taught.
    return rival if _clearly_better(rival := own(), teacher, rows) else teacher


def _clearly_better(first: Teacher, second: Teacher, rows: Rows) -> bool:
    """McNemar's test, on the labels that each answered while they were hidden."""
    labels = rows.labels[rows.labelled]
    ours, theirs = (x.probabilities[rows.labelled].argmax(dim=1) == labels for x in (first, second))
    wins = ours.float() - theirs.float()
    return bool(first.label_votes @ wins > _CLEAR_LEAD * (first.label_votes @ wins.abs()).sqrt())
