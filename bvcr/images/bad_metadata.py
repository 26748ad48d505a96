"""A copy of a file without the metadata for which a decoder refuses an intact picture."""

import io
import re
import struct
from collections.abc import Callable
from typing import IO

_PNG_SIGNATURE_BYTES = 8
_PNG_METADATA = (b"tEXt", b"zTXt", b"iTXt", b"iCCP", b"eXIf")


def _png(file: IO[bytes]) -> IO[bytes]:
    """Editors write megabytes of XMP, and Pillow stops at one."""
    file.seek(0)
    kept = io.BytesIO()
    kept.write(file.read(_PNG_SIGNATURE_BYTES))
    while len(head := file.read(8)) == 8:
        length, kind = struct.unpack(">I4s", head)
        chunk = head + file.read(length + 4)
        if kind not in _PNG_METADATA or _pillow_reads(chunk):
            kept.write(chunk)
    return kept


def _pillow_reads(chunk: bytes) -> bool:
    from PIL.PngImagePlugin import PngStream

    stream = PngStream(io.BytesIO(chunk))
    try:
        kind, position, length = stream.read()
        stream.crc(kind, stream.call(kind, position, length))
    except (SyntaxError, ValueError, IndexError, OSError):
        return False
    return True


def _avif(file: IO[bytes]) -> IO[bytes]:
    """An item of an unknown type is passed over. AVIF keeps the orientation outside its EXIF."""
    file.seek(0)
    return io.BytesIO(re.sub(rb"(?s)(infe\x02.{7})Exif", rb"\1skip", file.read(), count=1))


REMOVERS: dict[str, Callable[[IO[bytes]], IO[bytes]]] = {"PNG": _png, "AVIF": _avif}
