"""What a run keeps of its labelled images, for a later one to do without them: features, and no pixels."""

from collections.abc import Container
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from torch import Tensor

from bvcr.errors import BvcrError
from bvcr.train.data.task import Task
from bvcr.train.models.tensor_files import read_tensors
from bvcr.train.runs.folder import Run


class Kept(NamedTuple):
    """A row for each image."""

    digests: Tensor
    """(images, 32), uint8"""
    labels: Tensor
    """-1 for an image of no class."""
    in_target: Tensor
    """Whether the user labelled it in the run's target."""
    teacher_features: Tensor
    model_features: Tensor
    """From the trained model."""


@dataclass(frozen=True)
class Memory:
    run: Run
    classes: list[str]
    kept: Kept

    @classmethod
    def read(cls, folder: Path) -> Self:
        run = Run(folder)
        classes = run.plan.classes
        run.require_finished()
        if not run.memory_file.exists():
            raise BvcrError(
                f"{folder} kept nothing of its source, as it had no teacher or is from before bvcr 0.5. "
                "Train once more with --source."
            )
        try:
            return cls(run, classes, Kept(**read_tensors(run.memory_file)))
        except TypeError as error:
            raise BvcrError(f"{run.memory_file} is damaged.") from error

    @property
    def digests(self) -> dict[str, str]:
        """Each image goes by a name that is no file's."""
        return {f"\0{row}": bytes(digest).hex() for row, digest in enumerate(self.kept.digests.tolist())}

    def added_to(self, task: Task, labelled_anew: Container[str], *, as_target: bool) -> Task:
        """Its target's labels go with the source unless `as_target`. A digest `labelled_anew` gives way."""
        source, labelled, no_class = dict[str, int](), dict[str, int](), dict[str, int]()
        numbers = [task.classes.index(name) for name in self.classes]
        each = zip(self.digests.items(), self.kept.labels.tolist(), self.kept.in_target.tolist(), strict=True)
        for (name, digest), label, in_target in each:
            if digest not in labelled_anew:
                part = no_class if label < 0 else labelled if in_target and as_target else source
                part[name] = numbers[label]
        return replace(
            task, source=source, labelled=task.labelled | labelled, no_class=[*task.no_class, *no_class]
        )
