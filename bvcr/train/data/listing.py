"""Which files a run is given, before any of them is read."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bvcr.console import Reporter
from bvcr.errors import BvcrError, UsageError
from bvcr.folders import describe_passed_over
from bvcr.train.data.domains import class_root, list_domain, subfolders
from bvcr.train.data.label_file import read_label_file
from bvcr.train.data.names import ClassNames
from bvcr.train.data.request import DataRequest
from bvcr.train.data.standard_lists import StandardLists
from bvcr.train.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Listing:
    """Paths, each with its class name."""

    source: dict[str, str]
    labelled: dict[str, str]
    target: dict[str, str | None]
    """The rest of the target. Its labels serve only to draw shots and to score the finished model."""
    shots_to_draw: int = 0
    validation: dict[str, str] = field(default_factory=dict)
    validation_to_draw: int = 0

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys([*self.source, *self.labelled, *self.validation, *self.target]))


def list_files(
    request: DataRequest, settings: Settings, reporter: Reporter, labels: Mapping[str, str] | None = None
) -> Listing:
    """`labels`, already read, stand in for the request's `labeled`."""
    names = ClassNames(settings.new_classes)
    others: list[str] = []
    lists = StandardLists(request.splits) if request.splits else None
    source: dict[str, str] = {}
    for domain in request.sources:
        found = lists.source(domain) if lists else _list_classes(domain, others.append)
        names.add(found.values(), str(domain))
        source |= found

    labelled: dict[str, str] = {}
    validation: dict[str, str] = {}
    target: dict[str, str | None]
    if lists:
        labelled, validation, hidden = lists.target(request.target, request.shots or 0)
        target = dict(hidden)
    else:
        target = list_domain(request.target, others.append)
    if labels is not None:
        labelled = dict(labels)
    elif request.labeled and request.labeled.is_dir():
        labelled = _list_classes(request.labeled, others.append, on_empty=reporter.say)
    elif request.labeled:
        labelled = read_label_file(request.labeled, request.image_folders)
    typed = labels is not None or (request.labeled is not None and request.labeled.is_file())
    names.add(labelled.values(), str(request.labeled or request.splits or "The label file"), typed=typed)

    shots_to_draw = 0 if labelled else request.shots or 0
    if shots_to_draw:
        folders = [name for name in target.values() if name]
        if not any(map(names.find, set(folders))):
            raise UsageError(
                f"{request.target} has no folders named after the source's classes, so there are no labels "
                "to draw --shots from. Give a few with --labeled, or adapt without any: --shots 0."
            )
        names.add(folders, str(request.target))
    if settings.validation_shots and not any(name and names.find(name) for name in set(target.values())):
        raise UsageError(f"{request.target} has no class folders to draw validation_shots from.")
    if others:
        reporter.say(describe_passed_over(others))

    taken = {os.path.realpath(path) for path in [*source, *labelled]}
    return Listing(
        source={path: names.find(name) or name for path, name in source.items()},
        labelled={path: names.find(name) or name for path, name in labelled.items()},
        target={
            path: names.find(name) if name else None
            for path, name in target.items()
            if os.path.realpath(path) not in taken
        },
        shots_to_draw=shots_to_draw,
        validation={
            path: names.find(name) or name
            for path, name in validation.items()
            if settings.select_on_validation
        },
        validation_to_draw=0 if validation else settings.validation_shots,
    )


def _refuse(message: str) -> None:
    raise BvcrError(message)


def _list_classes(
    domain: Path, on_other: Callable[[str], object], on_empty: Callable[[str], None] = _refuse
) -> dict[str, str]:
    images = list_domain(domain, on_other)
    if loose := [path for path, name in images.items() if name is None]:
        raise BvcrError(
            f"{len(loose)} image(s) in {domain} are in no class folder, such as {loose[0]}. "
            "Move each into a folder named after its class."
        )
    filled = set(images.values())
    for folder in subfolders(class_root(domain)):
        if folder.name not in filled:
            on_empty(f"The class folder {folder} has no images. Add some, or remove the folder.")
    return {path: name for path, name in images.items() if name}
