"""The data arguments, resolved to folders on disk."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from bvcr.console import Reporter
from bvcr.errors import UsageError
from bvcr.files import StrPath
from bvcr.train.data import public
from bvcr.train.data.domains import default_sources, find_domain
from bvcr.train.data.download import fetch_domains, fetch_lists
from bvcr.train.data.sample import SAMPLE_ROOT, STYLES, ensure_sample

StrPaths = StrPath | Iterable[StrPath] | None
DEFAULT_SHOTS = 3


@dataclass(frozen=True, kw_only=True)
class DataRequest:
    """The data arguments, resolved to absolute paths."""

    sources: tuple[Path, ...]
    """Folders and label files. There may be none."""
    targets: tuple[Path, ...]
    shots: int | None
    """None when `labeled` gives the target's labels."""
    labeled: tuple[Path, ...] = ()
    splits: Path | None = None
    is_sample: bool = False

    @property
    def target(self) -> Path:
        """The first, which names the run."""
        return self.targets[0]


def as_list(given: StrPaths) -> list[str]:
    return [os.fspath(one) for one in ([given] if isinstance(given, str | os.PathLike) else given or ())]


def resolve_request(
    *,
    data: StrPath | None,
    source: StrPaths,
    target: StrPaths,
    shots: int | None,
    labeled: StrPaths,
    splits: StrPath | None,
    reporter: Reporter,
    sourceless: bool = False,
) -> DataRequest:
    """With `sourceless`, class names or an earlier run take the source's place."""
    source_names, target_names, label_places = as_list(source), as_list(target), as_list(labeled)
    if not target_names:
        raise UsageError(
            "Name the domain or folder to adapt to, as in: bvcr-train --target clipart --shots 3"
        )
    if label_places and (shots is not None or splits is not None):
        raise UsageError("--labeled gives the target's labels, so it does not go with --shots or --splits.")
    for place in label_places:
        if not _absolute(place).exists():
            raise UsageError(f"--labeled: there is no file or folder {place}.")
    if shots is not None and shots < 0:
        raise UsageError("--shots cannot be negative.")
    if sourceless and (source_names or splits):
        raise UsageError(
            "--from and --classes stand in for a source, so they do not go with --source or --splits."
        )
    gives_labels = bool(label_places or shots)
    if shots is None and not label_places:
        shots = 0 if sourceless else DEFAULT_SHOTS
    if data is not None and (name := public.named(os.fspath(data))):
        data_set = public.DATA_SETS[name]
        source_names = source_names or ([] if sourceless else data_set.default_sources(*target_names))
        names = [*target_names, *source_names]
        data = fetch_domains(data_set, names, reporter)
        if splits is None and source_names and data_set.lists and all(map(data_set.find, names)):
            splits = fetch_lists(data_set, source_names, target_names, shots or 0, reporter)
    root = _find_root(data, [*target_names, *source_names])
    targets = [find_domain(name, root) for name in target_names]
    sources = [Path(name) if _is_label_file(name) else find_domain(name, root) for name in source_names]
    if not (sources or sourceless):
        if root:
            sources = default_sources(root, targets)
        elif splits or not gives_labels:
            raise UsageError(
                "Name the labelled images with --source, or a root of domains with --data. "
                "With no source, give a few labels with --labeled, or the classes' names with --classes."
            )
    for folder in targets:
        if any(folder.samefile(_absolute(place)) for place in sources):
            raise UsageError(f"{folder} is both a source and the target.")
    return DataRequest(
        sources=_distinct(sources),
        targets=_distinct(targets),
        shots=shots,
        labeled=_distinct(label_places),
        splits=None if splits is None else _absolute(splits),
        is_sample=all(folder.resolve().parent == SAMPLE_ROOT.resolve() for folder in targets),
    )


def _is_label_file(name: str) -> bool:
    return bool(Path(name).suffix) and _absolute(name).is_file()


def _distinct(paths: Iterable[StrPath]) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(map(_absolute, paths)))


def _absolute(path: StrPath) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _find_root(data: StrPath | None, names: list[str]) -> Path | None:
    if data is not None:
        if not _absolute(data).is_dir():
            raise UsageError(
                f"--data: there is no folder {data}. The data sets by name are {', '.join(public.DATA_SETS)}."
            )
        return public.unwrap(_absolute(data))
    if Path("data").is_dir():
        return public.unwrap(Path("data"))
    # The sample must never stand in for a folder that the user has, or has mistyped.
    if any(_absolute(name).is_dir() or _is_label_file(name) for name in names):
        return None
    if all(name.lower() in STYLES for name in names):
        return ensure_sample()
    unknown = next(name for name in names if name.lower() not in STYLES)
    raise UsageError(
        f"There is no folder '{unknown}'. Give a folder, a root of domains with --data, "
        f"or a domain of the built-in sample ({', '.join(STYLES)})."
    )
