"""The images to score on, each with one of the models' classes or with none."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bvcr.console import Reporter
from bvcr.errors import BvcrError
from bvcr.folders import NO_CLASS, describe_passed_over
from bvcr.labels.classes import ClassNames, listed, means_no_class
from bvcr.labels.label_file import LabelSheet
from bvcr.labels.layout import Domain
from bvcr.results import Columns
from bvcr.sorted_copies import guessed_among

IF_CHECKED = "Once a person has checked every one, add --checked."


@dataclass(frozen=True)
class LabelledSet:
    classes: list[str]
    """The last stands for no class."""
    numbers: dict[str, int]
    """For each model's own spelling of a class."""
    labels: dict[str, int]
    left_out: dict[str, int]
    """The count of images for each class that no model has."""
    unlabelled: dict[str, int]
    """The count for each way of saying that an image has no label, such as ? or an empty cell."""
    is_predictions: bool
    """Whether it is a table that bvcr-predict wrote, with or without corrections."""

    @property
    def no_class(self) -> int:
        return len(self.classes) - 1


def read_labelled_set(
    place: Path,
    models: Sequence[Sequence[str]],
    new_classes: Iterable[str],
    reporter: Reporter,
    *,
    checked: bool,
) -> LabelledSet:
    """`models` has each one's class names."""
    names, spellings = ClassNames(new_classes), [name for classes in models for name in classes]
    for own in models:
        for name in [name for name in own if names.find(name) is None]:
            names.learn(name)
    classes = sorted({names.find(name) or name for name in spellings})
    index = {name: number for number, name in enumerate(classes)}
    numbers = {name: index[names.find(name) or name] for name in spellings}

    if not place.exists():
        raise BvcrError(f"There is no folder or label file {place}.")
    if place.is_dir():
        (given, blank), is_predictions = _in_folders(place, names, reporter, checked), False
    else:
        sheet = LabelSheet(place)
        given, blank = sheet.required_labels(), sheet.unlabelled_images()
        is_predictions = not checked and {*Columns().names()} - {"unknown"} <= {*sheet.columns}
    meant = names.add(given.values(), str(place), is_source=False, typed=not place.is_dir())
    labels, left_out, unlabelled = {}, Counter[str](), +Counter({"": blank})
    for path, name in given.items():
        if (found := meant[name]) is None and means_no_class(name):
            labels[path] = len(classes)
        elif found is None:
            unlabelled[name] += 1
        elif found in index:
            labels[path] = index[found]
        else:
            left_out[found] += 1
    if not labels:
        raise BvcrError(
            f"{place} has no image in one of the model's classes: {listed(classes)}. "
            "Give a folder for each class, or a CSV of path,label."
        )
    return LabelledSet([*classes, NO_CLASS], numbers, labels, left_out, unlabelled, is_predictions)


def _in_folders(
    place: Path, names: ClassNames, reporter: Reporter, checked: bool
) -> tuple[dict[str, str], int]:
    """Each image with its folder's name, and the count of those that lie in none."""
    others: list[str] = []
    found = Domain(place, others.append).class_folders(names.is_class).labels
    if others:
        reporter.say(describe_passed_over(others))
    if not checked and (guessed := guessed_among(found)):
        raise BvcrError(
            f"{len(guessed)} image(s) come from --sort-into, such as {guessed[0]}. "
            f"Each one's folder is a model's guess and no label. {IF_CHECKED}"
        )
    given = {path: name for path, name in found.items() if name}
    return given, len(found) - len(given)
