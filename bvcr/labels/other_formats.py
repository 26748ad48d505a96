"""Naming what was given in place of a table or a list, so that the advice fits it."""

import re
from pathlib import Path

from bvcr.errors import BvcrError

_START_BYTES = 512
_FORMATS = {
    rb"PK\x03\x04.*(\[Content_Types\]\.xml|_rels/|docProps/|xl/|opendocument)|\xd0\xcf\x11\xe0": "a workbook",
    rb"PK\x03\x04|\x1f\x8b|7z\xbc\xaf|Rar!\x1a|\xfd7zXZ|BZh\d1AY|.{257}ustar[ \x00]": "an archive",
    rb"PAR1[\x00-\x1f]": "a Parquet file",
    rb"""(\xef\xbb\xbf)?\s*(\{\s*["'}]|\[\s*["'{\[\]])""": "JSON",
    rb"(\xef\xbb\xbf)?\s*<(\?xml|annotations?>)": "XML",
}


def refuse_other_formats(file: Path, wanted: str) -> None:
    with file.open("rb") as stream:
        start = stream.read(_START_BYTES)
    for signature, kind in _FORMATS.items():
        if re.match(signature, start, re.DOTALL):
            advice = "Unpack it, and give what is inside" if kind == "an archive" else f"Save it as {wanted}"
            raise BvcrError(f"{file} is {kind}, which bvcr does not read. {advice}.")
