"""The data arguments, resolved to folders on disk."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from bvcr.console import Reporter
from bvcr.errors import UsageError
from bvcr.train.data import public
from bvcr.train.data.domains import default_sources, find_domain
from bvcr.train.data.download import fetch_domains, fetch_lists
from bvcr.train.sample import SAMPLE_ROOT, STYLES, ensure_sample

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

    @property
    def image_folders(self) -> list[Path]:
        """Where a label file's relative paths may start."""
        return [self.target, self.target.parent]


def resolve_request(
    *,
    data: StrPath | None,
    source: StrPath | Iterable[StrPath],
    target: StrPath | None,
    shots: int | None,
    labeled: StrPath | None,
    splits: StrPath | None,
    reporter: Reporter,
) -> DataRequest:
    source_names = [
        os.fspath(name) for name in ([source] if isinstance(source, str | os.PathLike) else source)
    ]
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
    target = os.fspath(target)
    if shots is None and labeled is None:
        shots = DEFAULT_SHOTS
    if data is not None and (name := public.named(os.fspath(data))):
        data_set = public.DATA_SETS[name]
        source_names = source_names or data_set.default_sources(target)
        data = fetch_domains(data_set, [target, *source_names], reporter)
        if splits is None and data_set.lists and all(map(data_set.find, [target, *source_names])):
            splits = fetch_lists(data_set, source_names, target, shots or 0, reporter)
    root = _find_root(data, [target, *source_names])
    target_folder = find_domain(target, root)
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
        shots=shots,
        labeled=None if labeled is None else _absolute(labeled),
        splits=None if splits is None else _absolute(splits),
        is_sample=target_folder.resolve().parent == SAMPLE_ROOT.resolve(),
    )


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
    if any(os.path.isdir(name) for name in names):
        return None
    if all(name.lower() in STYLES for name in names):
        return ensure_sample()
    unknown = next(name for name in names if name.lower() not in STYLES)
    raise UsageError(
        f"There is no folder '{unknown}'. Give a folder, a root of domains with --data, "
        f"or a domain of the built-in sample ({', '.join(STYLES)})."
    )
