"""A small data set that the package draws itself, to try the commands on."""

import random
import tempfile
from pathlib import Path

from bvcr.train.data.sample.objects import OBJECTS
from bvcr.train.data.sample.styles import STYLES

__all__ = ["SAMPLE_ROOT", "STYLES", "draw_sample", "ensure_sample"]

SAMPLE_ROOT = Path("bvcr-sample")


def draw_sample(root: Path, per_class: int = 15, seed: int = 0) -> None:
    """Write root/<style>/<object>/*.png."""
    for style, render in STYLES.items():
        for name, build in OBJECTS.items():
            folder = root / style / name
            folder.mkdir(parents=True)
            for number in range(per_class):
                rng = random.Random(f"{seed}/{style}/{name}/{number}")
                render(build(rng), rng).save(folder / f"{name}_{number:02}.png", compress_level=1)


def ensure_sample() -> Path:
    if not SAMPLE_ROOT.is_dir():
        with tempfile.TemporaryDirectory(prefix=".bvcr-", dir=SAMPLE_ROOT.parent) as scratch:
            draft = Path(scratch, SAMPLE_ROOT.name)
            draw_sample(draft)
            try:
                draft.rename(SAMPLE_ROOT)
            except OSError:
                if not SAMPLE_ROOT.is_dir():  # Else another run drew it first.
                    raise
    return SAMPLE_ROOT
