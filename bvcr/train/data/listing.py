"""Which files a run is given, before any of them is read."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from bvcr.console import Reporter
from bvcr.errors import BvcrError, UsageError
from bvcr.folders import describe_passed_over
from bvcr.train.data.domains import class_root, default_sources, find_domain, list_domain, subfolders
from bvcr.train.data.label_file import read_label_file
from bvcr.train.data.names import ClassNames
from bvcr.train.data.standard_lists import StandardLists
from bvcr.train.sample import SAMPLE_ROOT, STYLES, ensure_sample
from bvcr.train.settings import Settings

StrPath = str | os.PathLike[str]
DEFAULT_SHOTS = 3


@dataclass(frozen=True, kw_only=True)
class DataRequest:
    """The data arguments, resolved to absolute paths."""

    sources: tuple[Path, ...]
    target: Path
    shots: int | None
    """None when `labeled` gives the target's labels."""
    labeled: Path | None = None
    splits: Path | None = None
    is_sample: bool = False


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


def resolve_request(
    *,
    data: StrPath | None,
    sources: Iterable[StrPath],
    target: StrPath | None,
    shots: int | None,
    labeled: StrPath | None,
    splits: StrPath | None,
) -> DataRequest:
    source_names = [os.fspath(source) for source in sources]
    if target is None:
        raise UsageError(
            "Name the domain or folder to adapt to, as in: bvcr-train --target clipart --shots 3"
        )
    if labeled is not None and (shots is not None or splits is not None):
        raise UsageError("--labeled gives the target's labels, so it does not go with --shots or --splits.")
    if labeled is not None and not _absolute(labeled).exists():
        raise UsageError(f"--labeled: there is no file or folder {labeled}.")
    if shots is not None and shots < 0:
        raise UsageError("--shots cannot be negative.")
    root = _find_root(data, [os.fspath(target), *source_names])
    target_folder = find_domain(os.fspath(target), root)
    source_folders = [find_domain(name, root) for name in source_names]
    if not source_folders:
        if root is None:
            raise UsageError("Name the labelled images with --source, or a root of domains with --data.")
        source_folders = default_sources(root, target_folder)
    if any(folder.samefile(target_folder) for folder in source_folders):
        raise UsageError(f"{target_folder} is both a source and the target.")
    return DataRequest(
        sources=tuple(dict.fromkeys(map(_absolute, source_folders))),
        target=_absolute(target_folder),
        shots=DEFAULT_SHOTS if shots is None and labeled is None else shots,
        labeled=None if labeled is None else _absolute(labeled),
        splits=None if splits is None else _absolute(splits),
        is_sample=target_folder.resolve().parent == SAMPLE_ROOT.resolve(),
    )


def _absolute(path: StrPath) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _find_root(data: StrPath | None, names: list[str]) -> Path | None:
    if data is not None:
        if not _absolute(data).is_dir():
            raise UsageError(f"--data: there is no folder {data}.")
        return _absolute(data)
    if Path("data").is_dir():
        return Path("data")
    # The sample must never stand in for a folder that the user has, or has mistyped.
    if any(os.path.isdir(name) for name in names):
        return None
    if all(name.lower() in STYLES for name in names):
        return ensure_sample()
    unknown = next(name for name in names if name.lower() not in STYLES)
    raise UsageError(
        f"There is no folder '{unknown}'. Give a folder, a root of domains with --data, "
        f"or a domain of the built-in sample ({', '.join(STYLES)})."
    )


def list_files(request: DataRequest, settings: Settings, reporter: Reporter) -> Listing:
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
    if request.labeled and request.labeled.is_dir():
        labelled = _list_classes(request.labeled, others.append, on_empty=reporter.say)
    elif request.labeled:
        labelled = read_label_file(request.labeled, [request.target, request.target.parent])
    typed = request.labeled is not None and request.labeled.is_file()
    names.add(labelled.values(), str(request.labeled or request.splits), typed=typed)

    shots_to_draw = 0 if lists else request.shots or 0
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
