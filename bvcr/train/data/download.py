"""Fetching a public data set into the cache, or saying what to fetch by hand."""

import os
import shutil
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

import filelock

from bvcr.console import Reporter
from bvcr.errors import BvcrError, UsageError
from bvcr.folders import find_images
from bvcr.train.data.domains import domain_key, subfolders
from bvcr.train.data.public import LISTS_URL, Archive, DataSet, unwrap
from bvcr.train.data.standard_lists import is_list, list_names
from bvcr.train.features.cache import cache_error, cache_folder

MIRROR_VARIABLE = "BVCR_MIRROR"


def fetch_domains(data_set: DataSet, names: Sequence[str], reporter: Reporter) -> Path:
    """The root, with the domains in `names` in it. A name may also be a folder or file of the user's."""
    for name in names:
        if not data_set.find(name) and not os.path.exists(name):
            raise UsageError(f"{data_set.credit} has no domain '{name}': use {', '.join(data_set.domains)}.")
    root = cache_folder() / "data" / data_set.folder
    root.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(root / ".lock"):
        present = {domain_key(folder.name) for folder in subfolders(unwrap(root))}
        lacking = {data_set.find(name) for name in names if domain_key(name) not in present}
        archives = [archive for archive in data_set.archives if lacking & archive.domains.keys()]
        if archives:
            reporter.say(f"{data_set.credit} is {data_set.terms}: {data_set.page}")
        for archive in archives:
            by_hand = (
                f"Get {archive.file} from {data_set.page}, "
                f"put it or what it unpacks to in {root}, and run this again."
            )
            placed = (root / archive.file).exists()
            file = _retrieve(archive.url, root / archive.file, archive.md5, by_hand, reporter)
            reporter.say(f"Unpacking {file}")
            try:
                _unpack(file, archive, unwrap(root))
            except (shutil.ReadError, zipfile.BadZipFile, tarfile.TarError, ValueError) as error:
                if not placed:
                    file.unlink()  # Such as the page that Google Drive sends when a link is over its quota.
                raise BvcrError(f"Cannot use {archive.file}: {error}. {by_hand}") from error
            except OSError as error:
                raise cache_error(error) from error
    return unwrap(root)


def fetch_lists(
    data_set: DataSet, sources: Sequence[str], targets: Sequence[str], shots: int, reporter: Reporter
) -> Path:
    """The folder with this task's standard lists. Their address names a commit, which fixes their content."""
    folder = cache_folder() / "lists" / str(data_set.lists)
    source_names, target_names = (
        [str(data_set.find(name)).split()[0] for name in names] for names in (sources, targets)
    )
    for name in list_names(source_names, target_names, shots):
        url, file = f"{LISTS_URL}/{data_set.lists}/{name}", folder / name
        by_hand = f"Get it from {url}, put it in {folder}, and run this again."
        if file.exists() and not is_list(file):
            file.unlink()
        if not is_list(_retrieve(url, file, None, by_hand, reporter)):
            file.unlink()
            raise BvcrError(
                f"Cannot download {name}: the server sent something else, such as a page. {by_hand}"
            )
    return folder


def _retrieve(url: str, file: Path, md5: str | None, by_hand: str, reporter: Reporter) -> Path:
    import pooch  # Slow to import, and seldom needed.

    if file.exists():
        if md5 and pooch.file_hash(str(file), "md5") != md5:
            raise BvcrError(f"{file} is damaged or is another version: its MD5 is not {md5}. {by_hand}")
        return file
    if mirror := os.environ.get(MIRROR_VARIABLE):
        url = f"{mirror.rstrip('/')}/{file.parent.name}/{file.name}"
    reporter.say(f"Downloading {file.name} from {url}")
    logger, level = pooch.get_logger(), pooch.get_logger().level
    logger.setLevel("ERROR")
    try:
        pooch.retrieve(url, md5 and f"md5:{md5}", file.name, file.parent, progressbar=sys.stderr.isatty())
    except (OSError, ValueError) as error:  # A wrong checksum is a ValueError.
        raise BvcrError(
            f"Cannot download {file.name} into {file.parent}: {str(error).rstrip('.')}.\n{by_hand}"
        ) from error
    finally:
        logger.setLevel(level)
    return file


def _unpack(file: Path, archive: Archive, root: Path) -> None:
    """A domain gets its name only once it is whole."""
    with tempfile.TemporaryDirectory(prefix=".unpacking-", dir=root) as scratch:
        shutil.unpack_archive(file, scratch)
        folders = {Path(scratch, archive.wrapper, name): count for name, count in archive.domains.items()}
        for folder, expected in folders.items():
            if not folder.is_dir():
                raise ValueError(f"it has no folder {folder.relative_to(scratch)}")
            if expected and (found := sum(1 for _ in find_images(folder))) != expected:
                raise ValueError(f"{folder.name} has {found} images, and should have {expected}")
        for folder in folders:
            if not (root / folder.name).exists():
                folder.rename(root / folder.name)
