"""Splitting the readable files into what training sees and what only scoring sees."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from bvcr.errors import BvcrError
from bvcr.train.data.listing import Listing

_ONE_SPARED_IN = 4


@dataclass(frozen=True, kw_only=True)
class Task:
    """All that training may know. The pool's labels are not here."""

    classes: list[str]
    source: dict[str, int]
    labelled: dict[str, int]
    pool: list[str]
    """Ordered by content, because an order by path would carry the class folders' labels."""
    validation: dict[str, int] = field(default_factory=dict)
    """Labelled target images that serve only to choose among epochs."""
    no_class: list[str] = field(default_factory=list)
    """Images that are labelled as belonging to no class."""

    @property
    def paths(self) -> list[str]:
        return [*self.source, *self.labelled, *self.validation, *self.no_class, *self.pool]


def split(listing: Listing, digests: Mapping[str, str], seed: int) -> tuple[Task, dict[str, int]]:
    """The task, and the held-out labels. `digests` identifies the content of each readable file."""
    source, labelled, validation = (
        {path: name for path, name in part.items() if path in digests}
        for part in (listing.source, listing.labelled, listing.validation)
    )
    target = _without_sorted_copies(listing, digests)
    if listing.shots_to_draw:
        labelled = _draw_shots(target, digests, listing.shots_to_draw, seed)
    if listing.validation_to_draw:
        used = {digests[path] for path in labelled}
        unused = {path: name for path, name in target.items() if digests[path] not in used}
        validation = _draw_shots(unused, digests, listing.validation_to_draw, seed, "validation_shots =")

    classes = sorted({*source.values(), *labelled.values(), *listing.named_classes})
    if lost := {*listing.source.values(), *listing.labelled.values()}.difference(classes):
        raise BvcrError(f"The class '{min(lost)}' has no readable image. Replace its files, or remove it.")
    if len(classes) < 2:
        found = f"only one class, '{classes[0]}'" if classes else "no class"
        raise BvcrError(f"There is {found}. Give each class a folder or a label, two at least.")
    if listing.source and not source:
        raise BvcrError("The source has no readable image.")

    def by_content(paths: Iterable[str]) -> list[str]:
        return sorted(paths, key=lambda path: (digests[path], path))

    pool = by_content(path for path in target if path not in labelled and path not in validation)
    if not pool:
        target = dict(_spare_labels(labelled, by_content(labelled)))
        pool, labelled = list(target), {path: name for path, name in labelled.items() if path not in target}
    if not pool:
        raise BvcrError("The target has no unlabelled image to adapt to, and too few labels to spare any.")
    index = {name: number for number, name in enumerate(classes)}
    no_class = by_content(path for path in listing.no_class if path in digests)
    seen = {digests[path] for path in [*source, *labelled, *validation, *no_class]}
    held_out = {
        path: index[name]
        for path, name in target.items()
        if name is not None and name in index and digests[path] not in seen
    }
    task = Task(
        classes=classes,
        source={path: index[source[path]] for path in by_content(source)},
        labelled={path: index[labelled[path]] for path in by_content(labelled)},
        pool=pool,
        no_class=no_class,
        validation={
            path: index[validation[path]] for path in by_content(validation) if validation[path] in index
        },
    )
    return task, held_out


def _spare_labels(labelled: Mapping[str, str], order: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Where every image is labelled, some of each class become the pool, to judge the model on."""
    counts: Counter[str] = Counter()
    for path in order:
        counts[labelled[path]] += 1
        if counts[labelled[path]] % _ONE_SPARED_IN == 2:
            yield path, labelled[path]


def in_two_classes(listing: Listing, digests: Mapping[str, str]) -> list[dict[str, str]]:
    """For each picture that has several classes, a path under each."""
    classes: dict[str, dict[str, str]] = defaultdict(dict)
    for part in (listing.source, listing.labelled, _without_sorted_copies(listing, digests)):
        for path, name in part.items():
            if name and path in digests:
                classes[digests[path]].setdefault(name, path)
    return [paths for paths in classes.values() if len(paths) > 1]


def _without_sorted_copies(listing: Listing, digests: Mapping[str, str]) -> dict[str, str | None]:
    """The readable target, less the copies that --sort-into made of images that the run has anyway."""
    copies = listing.sorted_copies
    originals = {digests[path] for path in listing.paths if path in digests and path not in copies}
    return {
        path: name
        for path, name in listing.target.items()
        if path in digests and not (path in copies and digests[path] in originals)
    }


def _draw_shots(
    target: Mapping[str, str | None],
    digests: Mapping[str, str],
    shots: int,
    seed: int,
    asked_by: str = "--shots",
) -> dict[str, str]:
    """A seeded draw that depends on content alone, so that more shots include the fewer."""
    distinct: dict[str, dict[str, str]] = defaultdict(dict)
    for path, name in target.items():
        if name is not None:
            distinct[name].setdefault(digests[path], path)
    labelled: dict[str, str] = {}
    for name, paths in distinct.items():
        if len(paths) < shots:
            raise BvcrError(
                f"The target has {len(paths)} distinct readable image(s) of '{name}', too few for "
                f"{asked_by} {shots}. Lower it, add images, or choose the labels with --labeled."
            )
        drawn = sorted(paths, key=lambda digest: hashlib.sha256(f"{seed}:{digest}".encode()).digest())
        labelled |= {paths[digest]: name for digest in drawn[:shots]}
    return labelled
