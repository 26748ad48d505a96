"""Domains on disk: ROOT/<domain>/[images/]<class>/*, or any folder."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from bvcr.errors import UsageError
from bvcr.folders import find_images, is_litter
from bvcr.labels.names import name_key, near_miss
from bvcr.sorted_copies import guessed_among

# Office-Home and DomainNet, whose published tasks start from the real photos.
_BENCHMARKS_WITH_REAL_SOURCE = (
    {"art", "clipart", "product", "real"},
    {"clipart", "painting", "real", "sketch"},
)


def domain_key(name: str) -> str:
    key = name_key(name)
    return "real" if key == "realworld" else key


def subfolders(folder: Path) -> list[Path]:
    return sorted(
        child
        for child in folder.iterdir()
        if child.is_dir()
        and not (is_litter(child.name) or child.name.startswith("."))
        and not folder.resolve().is_relative_to(child.resolve())
    )


def find_domain(name: str, root: Path | None) -> Path:
    """The domain of that name under `root`, else the folder at that path."""
    domains = subfolders(root) if root else []
    matches = [domain for domain in domains if domain_key(domain.name) == domain_key(name)]
    if matches:
        return next((domain for domain in matches if domain.name == name), matches[0])
    if (path := Path(name).expanduser()).is_dir():
        return path
    if path.is_file():
        raise UsageError(f"{name} is a file. Give a folder of images: if it is an archive, unpack it first.")
    if root is None:
        raise UsageError(f"There is no folder '{name}'. Give a folder, or a root of domains with --data.")
    names = [domain.name for domain in domains]
    hint = f" Did you mean '{meant}'?" if (meant := near_miss(name, names, cutoff=0.6)) else ""
    raise UsageError(f"'{name}' is neither a folder nor a domain of {root} ({', '.join(names)}).{hint}")


def default_sources(root: Path, targets: Sequence[Path]) -> list[Path]:
    domains = subfolders(root)
    others = [domain for domain in domains if not any(map(domain.samefile, targets))]
    keys = {domain_key(domain.name) for domain in domains}
    real = [domain for domain in others if domain_key(domain.name) == "real"]
    if real and any(benchmark <= keys for benchmark in _BENCHMARKS_WITH_REAL_SOURCE):
        return real
    if not (others := [domain for domain in others if not _is_sorted_output(domain)]):
        raise UsageError(f"{root} has no domain besides the target. Name a labelled one with --source.")
    return others


def _is_sorted_output(domain: Path) -> bool:
    first = list(itertools.islice(find_images(domain), 1))
    return bool(guessed_among(first)) and guessed_among(images := list(find_images(domain))) == images


def class_root(domain: Path) -> Path:
    """Office-31 keeps its class folders one level down."""
    children = subfolders(domain)
    wrapped = len(children) == 1 and children[0].name.lower() == "images" and subfolders(children[0])
    return children[0] if wrapped else domain
