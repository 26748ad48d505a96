"""The images to score on, each with one of the models' classes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bvcr.console import Reporter
from bvcr.errors import BvcrError
from bvcr.folders import NO_CLASS, describe_passed_over
from bvcr.labels.classes import ClassNames, listed, means_no_class
from bvcr.labels.label_file import read_label_file
from bvcr.labels.layout import Domain
from bvcr.sorting import SortedCopies


@dataclass(frozen=True)
class LabelledSet:
    classes: list[str]
    numbers: dict[str, int]
    """For each model's own spelling of a class."""
    labels: dict[str, int]
    left_out: dict[str, int]
    """The count of images for each class that no model has."""


def read_labelled_set(
    place: Path, models: Sequence[Sequence[str]], new_classes: Iterable[str], reporter: Reporter
) -> LabelledSet:
    """`models` has each one's class names."""
    names, spellings = ClassNames(new_classes), [name for classes in models for name in classes]
    for own in models:
        for name in [name for name in own if names.find(name) is None]:
            names.learn(name)
    classes = sorted({names.find(name) or name for name in spellings})
    index = {name: number for number, name in enumerate(classes)}
    numbers = {name: index[names.find(name) or name] for name in spellings}

    given = _given_labels(place, names, reporter)
    meant = names.add(given.values(), str(place), is_source=False, typed=not place.is_dir())
    labelled = {path: found for path, name in given.items() if (found := meant[name])}
    labels = {path: index[name] for path, name in labelled.items() if name in index}
    if not labels:
        raise BvcrError(
            f"{place} has no image in one of the model's classes: {listed(classes)}. "
            "Give a folder for each class, or a CSV of path,label."
        )
    left_out = Counter(x for x in labelled.values() if x not in index)
    left_out.update(NO_CLASS for name in given.values() if not meant[name] and means_no_class(name))
    return LabelledSet(classes, numbers, labels, left_out)


def _given_labels(place: Path, names: ClassNames, reporter: Reporter) -> dict[str, str]:
    if not place.exists():
        raise BvcrError(f"There is no folder or label file {place}.")
    if not place.is_dir():
        return read_label_file(place)
    others: list[str] = []
    found = Domain(place, others.append).class_folders(names.is_class).labels
    if others:
        reporter.say(describe_passed_over(others))
    if loose := [path for path, name in found.items() if not name]:
        reporter.say(f"Left out {len(loose)} image(s) that have no class folder, such as {loose[0]}")
    record = SortedCopies()
    if guessed := [path for path in found if path in record]:
        raise BvcrError(
            f"{guessed[0]} was put there by --sort-into, so its folder is a model's guess and no label. "
            f"Once you have checked all {len(guessed)}, delete the hidden .bvcr-sorted.jsonl above them."
        )
    return {path: name for path, name in found.items() if name}
