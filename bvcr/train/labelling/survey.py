"""What the teacher alone makes of a target and the labels so far. With cached features, in seconds."""

import dataclasses
import os
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from bvcr.classifier import Prediction, rank_classes
from bvcr.console import Reporter
from bvcr.train.accel.devices import explained_out_of_memory, own_torch_state
from bvcr.train.config.choices import resolve_settings
from bvcr.train.config.settings import Settings
from bvcr.train.data.request import DataRequest
from bvcr.train.data.rows import Rows
from bvcr.train.data.task import Task
from bvcr.train.features.names import name_features
from bvcr.train.judge.doubts import Doubt, doubted_labels
from bvcr.train.judge.estimate import estimate_accuracy
from bvcr.train.judge.metrics import Estimate
from bvcr.train.judge.outlook import Outlook
from bvcr.train.labelling.choosing import choose
from bvcr.train.prepare import prepare
from bvcr.train.prepared import teacher_key
from bvcr.train.teachers.guide import guide
from bvcr.train.teachers.teacher import Teacher

GUESSES = 5
_SURE = 0.8


@dataclass(frozen=True)
class Survey:
    task: Task
    rows: Rows
    digests: list[str]
    teacher: Teacher
    doubts: list[Doubt]
    fit_to_names: dict[str, Tensor]
    """(pool,), for each class that has no image yet."""
    seed: int

    @cached_property
    def estimate(self) -> Estimate | str:
        """Of the teacher's own accuracy, or else the reason that there is none."""
        taught = self.teacher.probabilities[self.rows.pool]
        return estimate_accuracy(self.teacher, self.rows, Outlook.of(taught, taught, kept_back=0))

    def answer(self, position: int) -> Prediction:
        """For an image of the pool."""
        probabilities = self.teacher.probabilities[self.rows.pool[position]].numpy()
        return Prediction(self.task.pool[position], rank_classes(probabilities, self.task.classes, GUESSES))

    def picks(self, count: int, listed: Container[str]) -> list[Prediction]:
        """The images most worth labelling, none of which is `listed` by its real path, even as a copy."""
        pool = list(zip(self.task.pool, self.digests[-len(self.task.pool) :], strict=True))
        taken = {self.digests[row] for row in torch.cat([self.rows.labelled, self.rows.no_class]).tolist()}
        taken |= {digest for path, digest in pool if os.path.realpath(path) in listed}
        positions = list({digest: at for at, (_, digest) in enumerate(pool) if digest not in taken}.values())
        if not (count := min(count, len(positions))):
            return []
        chosen = choose(self.teacher.features, self.rows, self.teacher, positions, count, self.seed)
        return list(map(self.answer, chosen))

    def likeliest_first(self, name: str) -> list[int]:
        """The pool's positions. With nothing known of that class, those that fit no other lead."""
        scores = self.fit_to_names.get(name, self.teacher.stray_chances)
        if name in self.task.classes:
            scores = self.teacher.probabilities[self.rows.pool, self.task.classes.index(name)]
        return scores.argsort(descending=True, stable=True).tolist()

    def sure_answers(self) -> list[tuple[int, str]]:
        """Positions in the pool, in its order, which is as good as a random one. Each has its class."""
        confidence, answers = self.teacher.probabilities[self.rows.pool].max(dim=1)
        sure = ((confidence >= _SURE) & (self.teacher.stray_chances <= 0.5)).nonzero()[:, 0]
        return [(position, self.task.classes[answers[position]]) for position in sure.tolist()]

    def least_sure_first(self) -> list[int]:
        return self.teacher.probabilities[self.rows.pool].amax(dim=1).argsort(stable=True).tolist()


def take_survey(
    request: DataRequest,
    settings: Settings,
    labels: Mapping[str, str],
    device: torch.device,
    reporter: Reporter,
) -> Survey:
    request = dataclasses.replace(request, shots=0, labeled=())
    with (
        explained_out_of_memory(),
        own_torch_state(device),
        prepare(request, _teacher_alone(settings), device, reporter, labels=labels) as (prepared, _),
    ):
        rows, features = prepared.rows, prepared.teacher_features
        teacher = guide(features, prepared.name_features, rows)
        bare: Sequence[str] = [name for name in settings.new_classes if name not in prepared.task.classes]
        fit_to_names = {}
        if bare and (names := name_features(prepared.teacher_key, bare, reporter)) is not None:
            fit_to_names = dict(zip(bare, names @ features[rows.pool].T, strict=True))
        doubts = doubted_labels(teacher, prepared.pictured(rows))
        return Survey(prepared.task, rows, prepared.digests, teacher, doubts, fit_to_names, settings.seed)


def _teacher_alone(given: Settings) -> Settings:
    """The settings that run only the teacher's backbone, over the whole pool."""
    kept = {x: getattr(given, x) for x in ("new_classes", "classes", "from_run", "seed", "source_per_class")}
    return resolve_settings(
        {"recipe": "fast", "teacher": "self", **teacher_key(given)._asdict(), **kept}, "cpu"
    )
