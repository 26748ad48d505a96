"""Generated JPEGs, so that the speed benchmarks need no data and no network."""

import io
import random
from pathlib import Path

import numpy as np
from PIL import Image

from bvcr.parallel import map_ahead
from bvcr.train.data.sample.objects import OBJECTS
from bvcr.train.data.sample.styles import STYLES

SMALL, PHONE = (300, 300), (4000, 3000)
_DISTINCT = 64
_GRAIN = 4  # With it, a 12-megapixel file takes about 3 MB, as a phone's does.


def write_domain(
    folder: Path, count: int, size: tuple[int, int] = SMALL, style: str = "photo", classes: int = 8
) -> Path:
    """folder/<class>/*.jpg. The pictures repeat, but no two files have the same bytes."""
    names = list(OBJECTS)

    def encode(number: int) -> bytes:
        rng = random.Random(number)
        picture = STYLES[style](OBJECTS[names[number % len(names)]](rng), rng).convert("RGB").resize(size)
        grain = np.random.default_rng(number).standard_normal((*size[::-1], 1), np.float32) * _GRAIN
        encoded = io.BytesIO()
        Image.fromarray((np.asarray(picture) + grain).clip(0, 255).astype(np.uint8)).save(
            encoded, "JPEG", quality=90
        )
        return encoded.getvalue()

    distinct = len(names) if size == PHONE else _DISTINCT
    contents = list(map_ahead(encode, range(distinct), ahead=8))
    for number in range(count):
        (class_folder := folder / str(number % classes)).mkdir(parents=True, exist_ok=True)
        (class_folder / f"{number}.jpg").write_bytes(contents[number % distinct] + str(number).encode())
    return folder


def write_patterns(folder: Path, count: int, classes: int, haze: float) -> Path:
    """folder/<class>/*.jpg, all different, for any number of classes. Each class is a pattern of colours."""
    patterns = np.random.default_rng(0).uniform(0, 255, (classes, 4, 4, 3))
    rng = np.random.default_rng([count, round(100 * haze)])
    for number in range(count):
        pixels = (1 - haze) * rng.normal(patterns[number % classes], 40) + 255 * haze
        (class_folder := folder / f"kind {number % classes}").mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).resize((64, 64))
        picture.save(class_folder / f"{number}.jpg")
    return folder
