"""The one way from a file to pixels, for training, prediction and the app."""

import functools
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms

from bvcr.errors import ImageError
from bvcr.images.decoding import MAX_FILE_BYTES, check_file, decoded, has_image_header
from bvcr.images.wide_samples import NO_DATA_KEY, narrow_grey, no_data_value

__all__ = [
    "MAX_FILE_BYTES",
    "RESIZE_RULE",
    "ImageSource",
    "Pixels",
    "check_file",
    "detached",
    "has_image_header",
    "load_image",
]

Pixels = NDArray[np.uint8]
ImageSource = str | os.PathLike[str] | bytes | Image.Image

RESIZE_RULE = "stretch-bicubic"

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def load_image(source: ImageSource, size: int, *, keep_shape: bool = False) -> Pixels:
    """The whole picture, upright, in sRGB on white, stretched to (size, size, 3). Raises ImageError.

    With `keep_shape`, for showing it to a person, only its longer side is `size`.
    """
    with _explained():
        if isinstance(source, Image.Image):
            source.load()
            return _to_pixels(source, size, keep_shape)
        with decoded(source, least_side=size * 3 // 2) as image:  # The margin keeps the resize as sharp.
            return _to_pixels(image, size, keep_shape)


def detached(image: Image.Image) -> Image.Image:
    """The picture as it is now, whatever its owner does with it next. Raises ImageError."""
    with _explained():
        copy = image.copy()
        copy.info[NO_DATA_KEY] = no_data_value(image)
        return copy


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except MemoryError as error:
        raise ImageError("not enough memory to decode it") from error
    except Exception as error:  # Decoders raise many types on damaged data.
        reason = getattr(error, "strerror", None) or f"damaged image: {' '.join(str(error).split())}"
        raise ImageError(reason) from error


def _to_pixels(image: Image.Image, size: int, keep_shape: bool) -> Pixels:
    turn = _upright_turn(image)
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = narrow_grey(image)
    if image.has_transparency_data:
        mode = "RGBA"
    elif image.mode in ("L", "CMYK"):
        mode = image.mode
    else:
        mode = "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    # Shrinking comes first, so that the rest costs the same for any photo.
    width, height = (max(1, size * side // max(image.size)) if keep_shape else size for side in image.size)
    image = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)
    if turn is not None:
        image = image.transpose(turn)
    if isinstance(profile, bytes) and mode != "L" and (transform := _srgb_transform(profile, mode)):
        image = transform.apply(image)
    return _on_white(np.asarray(image)) if mode == "RGBA" else np.array(image.convert("RGB"))


def _upright_turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers, too, show the picture as it is stored when its EXIF is broken.
        return None


@functools.lru_cache(maxsize=16)
def _srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGBA" if mode == "RGBA" else "RGB"
        )
    except ImageCms.PyCMSError:
        return None  # Viewers, too, ignore a profile that is broken or meant for another mode.


def _on_white(rgba: Pixels) -> Pixels:
    colour, alpha = rgba[..., :3].astype(np.float32), rgba[..., 3:] / np.float32(255)
    darkness = (255 - colour) * alpha
    all_white = darkness.max() < 64 and darkness.mean(axis=2).sum() < 16 * alpha.sum()
    if all_white and alpha.min() < 0.5:
        darkness = colour * alpha  # White line art would vanish, so it is drawn in black.
    return np.rint(255 - darkness).astype(np.uint8)
