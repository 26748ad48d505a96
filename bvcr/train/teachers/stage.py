"""The second stage: the teacher labels the pool."""

from bvcr.train.config.settings import Settings
from bvcr.train.config.unused import takes_teacher
from bvcr.train.prepare import Prepared
from bvcr.train.teachers.guide import guide
from bvcr.train.teachers.logistic import labels_alone
from bvcr.train.teachers.teacher import Teach, Teacher


def choose_teacher(settings: Settings) -> Teach:
    return guide if takes_teacher(settings) else labels_alone


def teach(prepared: Prepared) -> Teacher | None:
    """None for the baselines and for the paper's recipe, which learn without one."""
    if not takes_teacher(prepared.settings):
        return None
    return choose_teacher(prepared.settings)(prepared.teacher_features, prepared.rows)
