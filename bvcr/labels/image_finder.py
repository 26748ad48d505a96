"""From the path that a label file gives to the image, and back."""

import os
import re
import unicodedata
import urllib.parse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from bvcr.errors import BvcrError
from bvcr.folders import find_images, is_picture

# How Label Studio names an upload, and a file that it serves from the disk, with or without its host.
_UPLOAD = re.compile(r"(?:https?://[^/]+)?/data/upload/(?:\d+/)?([0-9a-f]{8}-([^?]+))(?:\?.*)?")
_LOCAL_FILE = re.compile(r"(?:https?://[^/]+)?/data/local-files/?\?d=(.+)")
_ADDRESS = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://([^/]*)(.*)")


class ImageFinder:
    """A relative path may start from the label file's folder, the current one, a target or its parent."""

    def __init__(self, label_file: Path, targets: Sequence[Path], *, is_source: bool) -> None:
        self._elsewhere = [os.path.join(os.path.abspath(x), "") for x in targets if is_source]
        targets = () if is_source else targets
        self._home, self._targets = os.path.abspath(label_file.parent), targets
        self._target_paths = list(map(os.path.abspath, targets))
        bases = [label_file.parent, Path(), *targets, *(target.parent for target in targets)]
        if not targets:  # As train.csv lies beside train/.
            bases.append(label_file.with_suffix(""))
        self._bases = list(dict.fromkeys(map(os.path.abspath, bases)))
        self._stems: dict[str, dict[str, list[str]]] = {}

    def find(self, path: str, where: str) -> str:
        if not path.strip():
            raise BvcrError(f"{where}: a label with no path.")
        for candidates in self._candidates(path):
            files = list(filter(os.path.isfile, reversed(candidates)))
            found = {os.path.realpath(file) if files[1:] else file: file for file in files}
            if len(found) > 1:
                raise BvcrError(
                    f"{where}: {path} could be {' or '.join(sorted(found)[:3])}. Give the full path."
                )
            if found:
                return _tidy(found.popitem()[1])
        if any("\udc80" <= char <= "\udcff" for char in path):
            raise BvcrError(f"{where}: the path '{path}' is not UTF-8. Save the file as CSV UTF-8.")
        raise BvcrError(f"{where}: there is no file '{path}'. Looked in {', '.join(self._bases)}.")

    def spell(self, image: str) -> str:
        """From the label file's folder, so that the two can move together."""
        for resolve in (os.path.abspath, os.path.realpath):
            try:
                relative = Path(os.path.relpath(resolve(image), resolve(self._home))).as_posix()
                if os.path.realpath(self.find(relative, "")) == os.path.realpath(image):
                    return relative
            except (BvcrError, ValueError):  # It fits another file too, or lies on another drive.
                continue
        return image

    def _candidates(self, path: str) -> Iterator[list[str]]:
        """Ever looser readings of `path`."""
        tidy = os.path.expanduser(path.strip().replace("\\", "/"))
        readings = [tidy, *_behind_an_address(tidy)]
        forms = (unicodedata.normalize(form, x) for x in readings for form in ("NFC", "NFD"))
        spellings = list(dict.fromkeys([path, *readings, *forms]))
        for spelling in spellings:
            yield [os.path.join(base, spelling) for base in self._bases_for(spelling)]
        for spelling in spellings:
            yield from self._after_a_move(spelling)
        if upload := _UPLOAD.fullmatch(tidy):
            exported, name = map(urllib.parse.unquote, upload.groups())
            yield self._by_name_as_uploaded.get(_as_uploaded(name), [])
            yield self._at_any_depth.get(_key(exported), [])
        for folder, name in map(os.path.split, readings):
            yield [file for base in self._bases for file in self._with_stem(os.path.join(base, folder), name)]
            if not folder:
                yield self._at_any_depth.get(_key(name), [])

    def _bases_for(self, path: str) -> list[str]:
        """A path from the file's folder into a target is meant so, even in a copy of the project."""
        from_home = os.path.abspath(os.path.join(self._home, path))
        enters_target = self._targets and not self._in_target(self._home) and self._in_target(from_home)
        return [self._home] if enters_target and os.path.isfile(from_home) else self._bases

    def _in_target(self, path: str) -> bool:
        return any(os.path.join(path, "").startswith(os.path.join(x, "")) for x in self._target_paths)

    def _after_a_move(self, path: str) -> Iterator[list[str]]:
        """The ever shorter ends of a full path, for as long as they name a target's folder.

        With no target, any folder will do.
        """
        parts = path.split("/") if re.match(r"([A-Za-z]:)?/", path) else []
        names = {target.name for target in self._targets}
        for start in range(1, len(parts)):
            if names.intersection(parts[start:-1]) if names else parts[start:-1]:
                end = "/".join(parts[start:])
                yield [os.path.join(base, end) for base in self._bases_for(end)]

    def _with_stem(self, folder: str, stem: str) -> list[str]:
        if folder not in self._stems:
            self._stems[folder] = defaultdict(list)
            for name in os.listdir(folder) if os.path.isdir(folder) else ():
                self._stems[folder][_key(os.path.splitext(name)[0])].append(os.path.join(folder, name))
        return [file for file in self._stems[folder].get(_key(stem), []) if is_picture(file)]

    @cached_property
    def _at_any_depth(self) -> dict[str, list[str]]:
        images = defaultdict(list)
        for folder in self._target_paths or [self._home]:
            for image in find_images(folder):
                if image.startswith(tuple(self._elsewhere)):
                    continue
                name = os.path.basename(image)
                for key in {_key(name), _key(os.path.splitext(name)[0])}:
                    images[key].append(image)
        return images

    @cached_property
    def _by_name_as_uploaded(self) -> dict[str, list[str]]:
        images: dict[str, list[str]] = defaultdict(list)
        for name, files in self._at_any_depth.items():
            images[_as_uploaded(name)] += files
        return images


def _behind_an_address(path: str) -> Iterator[str]:
    """The paths that it may stand for, on the machine that served it. Nothing is ever fetched."""
    if served := _LOCAL_FILE.fullmatch(path):
        host, spellings = "", [served[1], served[1].partition("&")[0]]
    elif (address := _ADDRESS.fullmatch(path)) and not _UPLOAD.fullmatch(path):
        # The key in a bucket is not quoted, and may hold ? or # itself.
        host, spellings = address[1], [address[2], re.split("[?#]", address[2])[0]]
    else:
        return
    for spelling in dict.fromkeys(spellings):
        for reading in dict.fromkeys(
            [urllib.parse.unquote(spelling), spelling, urllib.parse.unquote_plus(spelling)]
        ):
            inner = reading.replace("\\", "/").lstrip("/")
            yield from (inner, "/" + f"{host}/{inner}".lstrip("/"))


def _as_uploaded(name: str) -> str:
    """Label Studio stores it through Django, which keeps only letters, digits and _-. of a name."""
    return "".join(char for char in _key(name).replace(" ", "_") if char.isalnum() or char in "_-.")


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _tidy(file: str) -> str:
    """Dropping "link/.." by its letters would name another file."""
    tidy = os.path.abspath(file)
    return (
        tidy if tidy == file or os.path.realpath(tidy) == os.path.realpath(file) else os.path.realpath(file)
    )
