"""Which files a run is given, and their classes, before any of them is decoded."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from bvcr.console import Reporter
from bvcr.errors import BvcrError, UsageError
from bvcr.folders import NO_CLASS, describe_passed_over
from bvcr.labels.classes import ClassNames, how_to_add, listed, means_no_class, never_a_class
from bvcr.labels.label_file import read_label_file
from bvcr.labels.layout import ClassFolders, Domain, IsClass
from bvcr.labels.names import name_key
from bvcr.sorted_copies import guessed_among
from bvcr.train.config.settings import DataSettings
from bvcr.train.data.domains import subfolders
from bvcr.train.data.request import DataRequest
from bvcr.train.data.standard_lists import StandardLists


@dataclass(frozen=True, kw_only=True)
class Listing:
    """Paths, each with its class name."""

    source: dict[str, str]
    labelled: dict[str, str]
    target: dict[str, str | None]
    """The rest of the target. Its labels serve only to draw shots and to score the finished model."""
    sorted_copies: frozenset[str] = frozenset()
    """Target files that --sort-into made, which count only where their original is gone."""
    shots_to_draw: int = 0
    validation: dict[str, str] = field(default_factory=dict)
    validation_to_draw: int = 0
    no_class: Sequence[str] = ()
    """Those that are labelled as belonging to no class."""
    named_classes: Sequence[str] = ()
    """Classes that need have no image."""

    @property
    def paths(self) -> list[str]:
        return list(
            dict.fromkeys([*self.source, *self.labelled, *self.validation, *self.no_class, *self.target])
        )


def list_files(
    request: DataRequest,
    settings: DataSettings,
    reporter: Reporter,
    labels: Mapping[str, str] | None = None,
    earlier_classes: Sequence[str] = (),
    confirmed: Sequence[str] = (),
) -> Listing:
    """`labels`, already read, stand in for the request's `labeled`. `confirmed` adds to `new_classes`."""
    lister = _Lister(request, ClassNames([*settings.new_classes, *confirmed]), reporter, labels)
    named = lister.declare([*earlier_classes, *settings.classes])
    source = lister.source()
    # With no source, the labels must be read first, to tell the target's class folders from its others.
    first = None if source else lister.given_labels()
    labelled, validation, target = lister.target()
    labelled |= lister.given_labels() if first is None else first
    copies = lister.forget_guesses(target)

    shots_to_draw = 0 if labelled else request.shots or 0
    targets = ", ".join(map(str, request.targets))
    folders = {path: name for path, name in target.items() if name}
    has_classes = any(map(lister.names.find, set(folders.values())))
    if shots_to_draw and not (source or named):
        has_classes = bool(folders)
    if shots_to_draw and not has_classes:
        raise UsageError(
            f"{targets} has no folders named after the classes, so there are no labels "
            "to draw --shots from. Give a few with --labeled, or adapt without any: --shots 0."
        )
    if settings.validation_shots and not has_classes:
        raise UsageError(f"{targets} has no class folders to draw validation_shots from.")
    if shots_to_draw:
        lister.classes_of(folders, targets, typed=False)
    classes = {name: lister.names.find(name) for name in set(folders.values())}
    if strangers := sorted(name for name in classes if not classes[name] and not never_a_class(name)):
        reporter.say(f"Target folders that match no class, whose images are not scored: {listed(strangers)}")
    if lister.others:
        reporter.say(describe_passed_over(lister.others))

    taken = {os.path.realpath(path) for path in [*source, *labelled, *lister.no_class]}
    return Listing(
        source=lister.sample_of(source, settings.source_per_class),
        labelled=labelled,
        target={
            path: classes[name] if name else None
            for path, name in target.items()
            if os.path.realpath(path) not in taken
        },
        sorted_copies=copies,
        shots_to_draw=shots_to_draw,
        validation={
            path: lister.names.find(name) or name
            for path, name in validation.items()
            if settings.select_on_validation
        },
        validation_to_draw=0 if validation else settings.validation_shots,
        no_class=list(lister.no_class),
        named_classes=named,
    )


class _Lister:
    """Reads the source first, since its classes tell the target's class folders from its others."""

    def __init__(
        self, request: DataRequest, names: ClassNames, reporter: Reporter, labels: Mapping[str, str] | None
    ) -> None:
        self._request, self.names, self._reporter, self._already_read = request, names, reporter, labels
        self._lists = StandardLists(request.splits) if request.splits else None
        self.others: list[str] = []
        self.no_class: dict[str, None] = {}
        self._places: dict[str, Path] = {}

    def declare(self, classes: Iterable[str]) -> list[str]:
        """Each is a class, however it looks."""
        declared: dict[str, str] = {}
        for name in classes:
            self.names.learn(declared.setdefault(name_key(name), name))
        return list(declared.values())

    def source(self) -> dict[str, str]:
        places = self._request.sources
        domains = {x: Domain(x, self.others.append) for x in places if x.is_dir() and not self._lists}
        alone = {place: domain.class_folders().keys for place, domain in domains.items()}
        source: dict[str, str] = {}
        for place in places:
            if place in domains:
                elsewhere = {key for other in alone if other != place for key in alone[other]}
                is_class = self._is_among(elsewhere | self._settled_by_labels(domains[place], alone[place]))
                found = self._in_class_folders(place, domains[place], is_class, is_source=True)
            else:
                found = (
                    self._lists.source(place)
                    if self._lists
                    else read_label_file(place, self._request.targets, is_source=True)
                )
            self._places |= dict.fromkeys(found, place)
            _join(source, self._labels_in(found, str(place), typed=place.is_file(), is_source=True), place)
        if places and not source:
            raise BvcrError(f"{', '.join(map(str, places))} has no image with a class.")
        return source

    def _settled_by_labels(self, domain: Domain, guessed: set[str]) -> set[str]:
        """Only the labels can tell london/cat from cat/front. They count if none is `guessed`."""
        return self._label_keys if domain.is_nested and guessed.isdisjoint(self._label_keys) else set()

    @cached_property
    def _label_keys(self) -> set[str]:
        request = self._request
        keys = set(map(name_key, (self._already_read or {}).values()))
        for place in request.targets if request.shots else request.labeled:
            if place.is_dir():
                keys |= Domain(place, lambda _: None).class_folders().keys
            else:
                keys.update(map(name_key, read_label_file(place, request.targets).values()))
        return keys

    def sample_of(self, source: dict[str, str], per_class: int | str) -> dict[str, str]:
        """By a hash of each file's name, so that neither a move nor a seed changes it."""
        if isinstance(per_class, str):
            return source
        counts: Counter[tuple[str, Path]] = Counter()
        kept = set()
        for path in sorted(
            source, key=lambda path: hashlib.sha256(os.fsencode(os.path.basename(path))).digest()
        ):
            counts[group := (source[path], self._places[path])] += 1
            if counts[group] <= per_class:
                kept.add(path)
        if len(kept) < len(source):
            self._reporter.say(
                f"Using {len(kept)} of {len(source)} source images, as source_per_class is {per_class}."
            )
        return {path: name for path, name in source.items() if path in kept}

    def target(self) -> tuple[dict[str, str], dict[str, str], dict[str, str | None]]:
        """The standard lists' labelled and validation images, and each other image with its folder's name."""
        labelled: dict[str, str] = {}
        validation: dict[str, str] = {}
        rest: dict[str, str | None] = {}
        for folder in self._request.targets:
            if self._lists:
                shots, chosen, hidden = self._lists.target(folder, self._request.shots or 0)
                labelled |= self.classes_of(shots, str(self._request.splits), typed=False)
                validation |= chosen
                rest |= hidden
            else:
                found = Domain(folder, self.others.append).class_folders(self.names.is_class).labels
                earlier = set(map(os.path.realpath, rest))  # One target may lie inside another.
                rest |= {
                    x: name for x, name in found.items() if not earlier or os.path.realpath(x) not in earlier
                }
        return labelled, validation, rest

    def given_labels(self) -> dict[str, str]:
        if self._already_read is not None:
            return self._labels_in(self._already_read, "The label file", typed=True)
        labelled: dict[str, str] = {}
        for place in self._request.labeled:
            if place.is_dir():
                domain = Domain(place, self.others.append)
                found = self._in_class_folders(place, domain, self.names.is_class, is_source=False)
            else:
                found = read_label_file(place, self._request.targets)
            classes = self._labels_in(found, str(place), typed=not place.is_dir())
            if not classes and self.no_class.keys().isdisjoint(found):
                raise BvcrError(
                    f"{place} has no image with a class: {listed(sorted(set(found.values())))} is no label."
                )
            _join(labelled, classes, place)
        if both := labelled.keys() & self.no_class:
            raise BvcrError(
                f"{min(both)} is labelled both '{labelled[min(both)]}' and {NO_CLASS}. Correct one."
            )
        return labelled

    def _labels_in(
        self, labels: Mapping[str, str], where: str, *, typed: bool, is_source: bool = False
    ) -> dict[str, str]:
        """Sets aside the images of no class."""
        of_none = {
            name for name in set(labels.values()) if means_no_class(name) and not self.names.is_class(name)
        }
        self.no_class |= dict.fromkeys(path for path, name in labels.items() if name in of_none)
        others = {path: name for path, name in labels.items() if name not in of_none}
        return self.classes_of(others, where, typed=typed, is_source=is_source)

    def classes_of(
        self, labels: Mapping[str, str], where: str, *, typed: bool, is_source: bool = False
    ) -> dict[str, str]:
        """Less the images whose label means that they have none."""
        classes = self.names.add(labels.values(), where, is_source=is_source, typed=typed)
        for name, count in Counter(name for name in labels.values() if classes[name] is None).items():
            hint = (
                f" If it is a class, {how_to_add(name)}. If they belong to no class, label them {NO_CLASS}."
            )
            hint = "" if never_a_class(name) else hint
            self._reporter.say(f"{where}: '{name}' is taken as no label, for {count} image(s).{hint}")
        return {path: found for path, name in labels.items() if (found := classes[name])}

    def forget_guesses(self, target: dict[str, str | None]) -> frozenset[str]:
        """Takes the labels off the files that --sort-into made, and returns those."""
        if guessed := guessed_among(target):
            self._reporter.say(
                f"{len(guessed)} target image(s) are copies from --sort-into, such as {guessed[0]}. "
                "Their folders are guesses, and are not read as labels. Once checked, give them as --labeled."
            )
        target |= dict.fromkeys(guessed)
        return frozenset(guessed)

    def _is_among(self, keys: set[str]) -> IsClass:
        return lambda name: name_key(name) in keys or self.names.is_confirmed(name)

    def _in_class_folders(
        self, place: Path, domain: Domain, is_class: IsClass, *, is_source: bool
    ) -> dict[str, str]:
        found = domain.class_folders(is_class)
        labels = {path: name for path, name in found.labels.items() if name}
        loose = [path for path in found.labels if path not in labels]
        among_classes = {str(folder) for folder in (place, *found.parents)}
        if labels and loose and among_classes.isdisjoint(map(os.path.dirname, loose)):  # A split for testing.
            self._reporter.say(
                f"Left out {len(loose)} image(s) that have no class folder, such as {loose[0]}"
            )
        elif loose:
            tables = [other for other in self.others if other.lower().endswith(".csv")]
            raise BvcrError(
                f"{len(loose)} image(s) in {place} are in no class folder, such as {loose[0]}. "
                f"Move each into a folder named after its class, or give a label file"
                + (f", such as {tables[0]}." if tables else ".")
            )
        outer = sorted(set(labels.values()))
        if found.inner_names[1:] and not any(map(is_class, outer)) and not found.keys & self._label_keys:
            self._reporter.say(
                f"The classes in {place} are taken to be {listed(outer)}. "
                f"If they are the folders inside those, {listed(found.inner_names)}, "
                f"{how_to_add('NAME')} for each."
            )
        for folder in _empty_class_folders(found):
            message = f"The class folder {folder} has no images. Add some, or remove the folder."
            if is_source:
                raise BvcrError(message)
            self._reporter.say(message)
        is_foreign = self.names.any_known and not any(map(is_class, set(labels.values())))
        if not is_source and place not in found.parents and is_foreign:
            wrapper, inner = found.parents[0].name, min(labels.values())
            raise BvcrError(
                f"{place} has no folder named after a class. If '{wrapper}' or '{inner}' is "
                f"a new class, {how_to_add('NAME')}."
            )
        return labels


def _empty_class_folders(found: ClassFolders) -> Iterable[Path]:
    filled = {name for path in {os.path.dirname(path) for path in found.labels} for name in Path(path).parts}
    return (
        folder
        for parent in found.parents
        for folder in subfolders(parent)
        if folder.name not in filled and not never_a_class(folder.name)
    )


def _join(labels: dict[str, str], more: Mapping[str, str], place: Path) -> None:
    for path, name in more.items():
        if labels.setdefault(path, name) != name:
            raise BvcrError(f"{path} is '{name}' in {place}, and '{labels[path]}' before that. Correct one.")
