"""The user's own files of pretrained weights, kept in a run so that --from needs nothing but its folder."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from bvcr.files import replacing
from bvcr.train.config.settings import Settings
from bvcr.train.models import siglip
from bvcr.train.runs.folder import Run


def needed_weights(settings: Settings) -> dict[str, Path]:
    """By their setting. A backbone that trains goes on from the run's own weights, unless it teaches too."""
    teaches_itself = settings.teacher == "self"
    files = {
        "weights": settings.weights if settings.frozen or teaches_itself else None,
        "teacher_weights": None if teaches_itself else settings.teacher_weights,
    }
    return {name: file for name, file in files.items() if file}


def keep_weights(run: Run, settings: Settings) -> None:
    for name, file in needed_weights(settings).items():
        for part in filter(Path.is_file, (file, file.with_name(siglip.TOKENIZER))):
            _link_or_copy(part, run.pretrained_folder / name / part.name)


def kept_weights(run: Run) -> dict[str, Path]:
    """By their setting. Runs up to 0.6.0 kept none."""
    needed = needed_weights(run.plan.settings)
    places = {name: run.pretrained_folder / name / file.name for name, file in needed.items()}
    return {name: place for name, place in places.items() if place.is_file()}


def _link_or_copy(file: Path, place: Path) -> None:
    """A link takes no space, and cannot lead to another disk."""
    place.parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):
        os.link(file.resolve(), place)
    if not place.exists():
        with replacing(place) as draft:
            shutil.copyfile(file, draft)
