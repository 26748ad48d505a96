"""The one way from a file to pixels, for training, prediction and the app."""

import contextlib
import functools
import io
import os
import stat
import threading
from collections.abc import Callable

import numpy as np
import pi_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms, ImageFile, UnidentifiedImageError

from bvcr.errors import ImageError

Pixels = NDArray[np.uint8]
ImageSource = str | os.PathLike[str] | Image.Image

# An explicit list, because Pillow's own includes EPS, which runs Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF")
MAX_PIXELS = 300_000_000
MAX_FILE_BYTES = 2 * 1024**3
RESIZE_RULE = "stretch-bicubic"

pi_heif.register_heif_opener(thumbnails=False)
# Pillow's own guard would refuse a 200-megapixel phone photo.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

# A huge image can take gigabytes to decode, which must not be multiplied by the threads.
_HUGE_PIXELS = 50_000_000
_ONE_AT_A_TIME = threading.Lock()
_TOO_MANY_PIXELS = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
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
    try:
        if isinstance(source, Image.Image):
            return _to_pixels(source, size, keep_shape)
        with _open(source) as image:
            # JPEG can decode at a fraction of its size; the margin keeps the resize as sharp.
            image.draft(None, (size * 3 // 2, size * 3 // 2))
            with _ONE_AT_A_TIME if image.width * image.height > _HUGE_PIXELS else contextlib.nullcontext():
                if _has_16_bit_colour(image):
                    return _to_pixels(_narrow_colour(image, lambda: _open(source)), size, keep_shape)
                return _to_pixels(image, size, keep_shape)
    except ImageError:
        raise
    except UnidentifiedImageError as error:
        raise ImageError(f"not an image, or not one of {', '.join(FORMATS)}") from error
    except Image.DecompressionBombError as error:
        raise ImageError(_TOO_MANY_PIXELS) from error
    except MemoryError as error:
        raise ImageError("not enough memory to decode it") from error
    except Exception as error:  # Decoders raise many types on damaged data.
        reason = getattr(error, "strerror", None) or f"damaged image: {' '.join(str(error).split())}"
        raise ImageError(reason) from error


def has_image_header(path: str) -> bool:
    try:
        Image.open(path, formats=FORMATS).close()
    except UnidentifiedImageError:
        return False
    except Exception:  # It may be an image: let `load_image` report what is wrong with it.
        return True
    return True


def check_file(path: str | os.PathLike[str]) -> None:
    """Refuse what is not worth reading, or would never end."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise ImageError("not a regular file")
    if status.st_size == 0:
        raise ImageError("empty file")
    if status.st_size > MAX_FILE_BYTES:
        raise ImageError(f"larger than the limit of {MAX_FILE_BYTES // 1024**3} GiB")


def _open(path: str | os.PathLike[str]) -> ImageFile.ImageFile:
    check_file(path)
    try:
        image = Image.open(path, formats=FORMATS)
    except UnidentifiedImageError:
        if os.fspath(path).lower().endswith((".svg", ".svgz")):
            raise ImageError("SVG is not supported: save it as PNG") from None
        raise
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise ImageError(_TOO_MANY_PIXELS)
    return image


def _to_pixels(image: Image.Image, size: int, keep_shape: bool) -> Pixels:
    image.load()
    turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _narrow_grey(image)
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
    if profile and mode != "L" and (transform := _srgb_transform(profile, mode)):
        image = transform.apply(image)
    return _on_white(np.asarray(image)) if mode == "RGBA" else np.array(image.convert("RGB"))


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


def _to_8_bits(values: NDArray[np.generic]) -> Pixels:
    """Scale wide samples by the depth that they use: cameras store 10 or 12 bits in 16."""
    peak = float(np.nanmax(values))
    ranges = (1, 255, 1023, 4095, 65535) if values.dtype.kind == "f" else (255, 1023, 4095, 65535)
    white = next((top for top in ranges if peak <= top), peak)
    scaled = np.nan_to_num(values.astype(np.float32), copy=False)
    scaled *= 255 / white
    return np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)


def _narrow_grey(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    grey = Image.fromarray(_to_8_bits(values))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]))
    return grey


def _raw_mode(tile: ImageFile._Tile) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) else tile.args)


def _has_16_bit_colour(image: ImageFile.ImageFile) -> bool:
    return bool(image.tile) and _raw_mode(image.tile[0]).startswith(("RGB;16", "RGBA;16"))


def _narrow_colour(image: ImageFile.ImageFile, reopen: Callable[[], ImageFile.ImageFile]) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour, which is nearly black for 12-bit data."""
    samples = np.array(image)
    if samples[..., :3].max() >= 16:
        return image
    with reopen() as again:
        raw = _raw_mode(again.tile[0])
        swapped = raw[:-1] + ("L" if raw.endswith("B") else "B")  # The other byte order gives the low byte.
        again.tile = [
            tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
            for tile in again.tile
        ]
        low = np.asarray(again)[..., :3]
    samples[..., :3] = _to_8_bits(samples[..., :3].astype(np.uint16) * 256 + low)
    narrow = Image.fromarray(samples)
    narrow.info = image.info
    return narrow
