"""Choosing a decoder by a file's content, within our own limits.

`Image.open` would need Pillow's pixel guard raised and a HEIF opener registered, for the whole process.
"""

import contextlib
import importlib
import io
import os
import stat
import threading
from collections.abc import Iterator
from typing import IO, Any

from PIL import ExifTags, Image, ImageFile

from bvcr.errors import ImageError
from bvcr.images.bad_metadata import REMOVERS
from bvcr.images.wide_samples import narrow_colour
from bvcr.parallel import in_each_fork

# An explicit list, because Pillow's own includes EPS, which runs Ghostscript.
_PLUGINS = ("Jpeg", "Png", "WebP", "Avif", "Gif", "Bmp", "Tiff")
FORMATS = (*(plugin.upper() for plugin in _PLUGINS), "HEIF")
MAX_PIXELS = 300_000_000
MAX_FILE_BYTES = 2 * 1024**3

_HEADER_BYTES = 32
_PNG_DEPTH_OFFSET = 24
# A huge image can take gigabytes to decode, which must not be multiplied by the threads.
_HUGE_PIXELS = 50_000_000
_one_at_a_time = threading.Lock()
takes_huge_images = True
_TOO_MANY_PIXELS = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"


@in_each_fork
def _renew_lock() -> None:
    global _one_at_a_time
    _one_at_a_time = threading.Lock()


def check_file(path: str | os.PathLike[str]) -> None:
    """Refuse what is not worth reading, or would never end."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise ImageError("not a regular file")
    _check_size(status.st_size)


def _check_size(size: int) -> None:
    if size == 0:
        raise ImageError("empty file")
    if size > MAX_FILE_BYTES:
        raise ImageError(f"larger than the limit of {MAX_FILE_BYTES // 1024**3} GiB")


def has_image_header(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            format = _format_of(file.read(_HEADER_BYTES))
            if format in ("BMP", "GIF"):  # Their signatures are letters that a text can start with.
                _open(file, format)
    except SyntaxError:
        return False
    except Exception:  # It may be an image: let `load_image` report what is wrong with it.
        return True
    return format is not None


@contextlib.contextmanager
def decoded(source: str | os.PathLike[str] | bytes, least_side: int) -> Iterator[Image.Image]:
    """The loaded picture. A JPEG may come at a fraction of its size, down to `least_side`."""
    with _opened(source) as file, contextlib.ExitStack() as turn:
        header = file.read(_HEADER_BYTES)
        if (format := _format_of(header)) is None:
            if not isinstance(source, bytes) and os.fspath(source).lower().endswith((".svg", ".svgz")):
                raise ImageError("SVG is not supported: save it as PNG")
            raise ImageError(f"not an image, or not one of {', '.join(FORMATS)}")
        try:
            image = _decode(file, format, header, least_side, turn)
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            if format not in ("JPEG", "TIFF"):
                raise ImageError(f"larger than Pillow's limit for {format}") from error
            smaller = _shrunk(file, format, least_side)
            image = _decode(smaller, "TIFF", b"", least_side, turn)
        except (SyntaxError, ValueError, RuntimeError):
            if format not in REMOVERS:
                raise
            turn.close()
            image = _decode(REMOVERS[format](file), format, header, least_side, turn)
        yield image


def _opened(source: str | os.PathLike[str] | bytes) -> IO[bytes]:
    if isinstance(source, bytes):
        _check_size(len(source))
        return io.BytesIO(source)
    check_file(source)
    return open(source, "rb")


def _format_of(header: bytes) -> str | None:
    if header[4:8] == b"ftyp" and header[8:12] not in (b"avif", b"avis"):
        import pillow_heif

        return "HEIF" if pillow_heif.is_supported(header) else None
    for plugin in _PLUGINS:
        importlib.import_module(f"PIL.{plugin}ImagePlugin")
        if (accepts := Image.OPEN[plugin.upper()][1]) and accepts(header):
            return plugin.upper()
    return None


def _open(file: IO[bytes], format: str) -> ImageFile.ImageFile:
    file.seek(0)
    if format == "HEIF":
        import pillow_heif

        return pillow_heif.HeifImageFile(file)
    return Image.OPEN[format][0](file, "")


def _decode(
    file: IO[bytes], format: str, header: bytes, least_side: int, turn: contextlib.ExitStack
) -> Image.Image:
    try:
        image = _open(file, format)
    except SyntaxError:
        if format != "TIFF":
            raise
        return _decode_wide(file, format, turn)  # Such as floats in colour.
    if _pillow_would_misread(image, header):
        has_alpha = image.has_transparency_data and (format == "PNG" or _has_extra_samples(image))
        return _decode_wide(file, format, turn, has_alpha)
    _refuse_too_many(image.width * image.height)
    if format == "JPEG":
        image.draft(None, (least_side, least_side))
    _wait_if_huge(image.width * image.height, turn)
    if format == "TIFF":
        _prepare_tiff(image)
    image.load()
    return image


def _pillow_would_misread(image: Any, header: bytes) -> bool:
    in_colour = image.mode in ("RGB", "RGBA")
    if image.format != "TIFF":
        return in_colour and image.format == "PNG" and header[_PNG_DEPTH_OFFSET] == 16
    tags = image.tag_v2
    bits = max(tags.get(ExifTags.Base.BitsPerSample, [1]))
    zero_is_white = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    unsigned = max(tags.get(ExifTags.Base.SampleFormat, [1])) == 1
    return bits > 8 and (in_colour or zero_is_white or (bits == 32 and unsigned))


def _has_extra_samples(tiff: Any) -> bool:
    """A fourth channel that is not declared so is a band of its own, such as infrared."""
    return ExifTags.Base.ExtraSamples in tiff.tag_v2


def _prepare_tiff(image: Any) -> None:
    # Pillow checks its own guard only where it has to allocate the picture.
    stored_size = (image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength])
    image.im = Image.new(image.mode, stored_size).im
    # It follows these pointers after the pixels, and fails on a broken one. The orientation is not there.
    exif = image.getexif()
    for pointer in {*ExifTags.IFD} & exif.keys():
        del exif[pointer]


def _decode_wide(
    file: IO[bytes], format: str, turn: contextlib.ExitStack, has_alpha: bool | None = None
) -> Image.Image:
    """Through libvips, as Pillow keeps only the high byte of 16-bit colour: near black for 12-bit data."""
    wide = _open_in_libvips(file, format, turn)
    if has_alpha is None and (wide.bands not in (1, 3) or wide.interpretation.startswith("lab")):
        raise ImageError(f"a TIFF of {wide.bands} {wide.format} channels is not supported: save it as RGB")
    image = narrow_colour(wide.numpy().reshape(wide.height, wide.width, wide.bands), bool(has_alpha))
    if wide.get_typeof("icc-profile-data"):
        image.info["icc_profile"] = wide.get("icc-profile-data")
    if wide.get_typeof("orientation"):
        image.getexif()[ExifTags.Base.Orientation] = wide.get("orientation")
    return image


def _shrunk(file: IO[bytes], format: str, least_side: int) -> IO[bytes]:
    """As a TIFF with the same metadata. Pillow's own guard refuses the photos of today's largest sensors."""
    with contextlib.ExitStack() as turn:
        whole = _open_in_libvips(file, format, turn)
        factor = max(1, min(whole.width, whole.height) // least_side)
        return io.BytesIO(whole.shrink(factor, factor).tiffsave_buffer())


def _open_in_libvips(file: IO[bytes], format: str, turn: contextlib.ExitStack) -> Any:
    import pyvips

    file.seek(0)
    load = getattr(pyvips.Image, f"{format.lower()}load_source")
    source = pyvips.Source.new_from_memory(file.read())
    turn.callback(lambda: source)  # It must outlive the decoding, which is lazy.
    try:
        image = load(source, access="sequential", fail_on="error", unlimited=True)  # The limits are ours.
    except pyvips.Error as error:
        raise ImageError(f"a damaged {format}, or an unsupported one, such as of 64-bit samples") from error
    _refuse_too_many(image.width * image.height)
    _wait_if_huge(image.width * image.height, turn)
    return image


def _refuse_too_many(pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise ImageError(_TOO_MANY_PIXELS)


def _wait_if_huge(pixels: int, turn: contextlib.ExitStack) -> None:
    if pixels > _HUGE_PIXELS:
        if not takes_huge_images:
            raise ImageError("too large for a helper process")
        turn.enter_context(_one_at_a_time)
