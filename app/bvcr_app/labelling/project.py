"""The folders that the app was started on. Paths are resolved at each use, as a folder may be renamed."""

import hashlib
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bvcr.console import Reporter
from bvcr.files import from_here
from bvcr.folders import find_images
from bvcr.train.config.choices import gather_choices
from bvcr.train.config.settings import Settings
from bvcr.train.data.listing import list_files
from bvcr.train.data.request import DataRequest, resolve_request
from bvcr.train.runs.folder import Run
from bvcr.train.runs.order import new_settings

_SHARE_OF_TIME_FOR_SCANS = 0.02


@dataclass(kw_only=True)
class Project:
    """An image is named by its real path from the label file's folder."""

    source: Sequence[str]
    target: Sequence[str]
    labeled: Path
    config: str | None = None
    classes: str | None = None
    from_run: str | None = None
    _images: dict[str, None] = field(default_factory=dict)
    _next_scan: float = 0

    def __post_init__(self) -> None:
        self._sourceless = self.settings().stands_for_source or not (self.source or Path("data").is_dir())
        request = self.request(Reporter())
        self.source, self.target = (list(map(from_here, x)) for x in (request.sources, request.targets))

    def choices(self, added_classes: Sequence[str] = ()) -> dict[str, Any]:
        flags = {"classes": self.classes, "from_run": self.from_run, "new_classes": list(added_classes)}
        return gather_choices(self.config, flags)

    def settings(self, added_classes: Sequence[str] = ()) -> Settings:
        return new_settings(self.choices(added_classes), "cpu")

    def request(self, reporter: Reporter) -> DataRequest:
        return resolve_request(
            data=None,
            source=self.source,
            target=self.target,
            shots=0,
            labeled=None,
            splits=None,
            reporter=reporter,
            sourceless=self._sourceless,
        )

    def given_classes(self) -> list[str]:
        """Also says, on the terminal, what is odd about the folders."""
        settings, reporter = self.settings(), Reporter()
        earlier = Run(settings.from_run).plan.classes if settings.from_run else ()
        listing = list_files(self.request(reporter), settings, reporter, earlier_classes=earlier)
        return sorted({*listing.source.values(), *listing.named_classes})

    @property
    def targets(self) -> tuple[Path, ...]:
        return self.request(Reporter(quiet=True)).targets

    def images(self) -> dict[str, None]:
        """The target's, as they are now or were a moment ago."""
        if (start := time.monotonic()) >= self._next_scan:
            paths = (os.path.realpath(path) for folder in self.targets for path in find_images(folder))
            found = dict.fromkeys(self.names_of(paths))
            self._images = self._images if found == self._images else found
            self._next_scan = start + (time.monotonic() - start) / _SHARE_OF_TIME_FOR_SCANS
        return self._images

    def name_of(self, path: str) -> str:
        return next(self.names_of([os.path.realpath(path)]))

    def names_of(self, real_paths: Iterable[str]) -> Iterator[str]:
        home = os.path.realpath(self.labeled.parent)
        for path in real_paths:
            try:
                yield os.path.relpath(path, home)
            except ValueError:  # It lies on another drive.
                yield path

    def path_of(self, image: str) -> str:
        return os.path.normpath(os.path.join(os.path.realpath(self.labeled.parent), image))


def token(image: str) -> str:
    """What the page knows an image by."""
    return hashlib.sha256(os.fsencode(image)).hexdigest()[:20]
