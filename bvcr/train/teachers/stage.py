"""The second stage: the teacher labels the pool."""

from bvcr.train.prepare import Prepared
from bvcr.train.teachers.guide import guide
from bvcr.train.teachers.teacher import Teacher


def teach(prepared: Prepared) -> Teacher | None:
    """None for the paper's recipe. A baseline does not learn from its teacher, but is judged by it."""
    if not prepared.settings.warm_start:
        return None
    return guide(prepared.teacher_features, prepared.name_features, prepared.taught_rows)
