"""A label as labelling tools and data frames write it: inside a list, such as ["car"]."""

import ast
import json
import re
from contextlib import suppress

from bvcr.errors import BvcrError

_STRUCTURED = re.compile(r"""\[\s*["'{\[\]].*|\{\s*["'].*""", re.DOTALL)


def one_label(cell: str, where: str) -> str:
    if not _STRUCTURED.fullmatch(cell):
        return cell
    if (names := listed_names(cell)) is None:
        raise BvcrError(
            f"{where}: the label {cell[:60]} is no name, but boxes or other data. "
            "bvcr gives one class to a whole image: put that class's name in the cell."
        )
    if len(names) > 1:
        raise BvcrError(f"{where}: both {names[0]} and {names[1]} are given. An image takes one class.")
    return "".join(names)


def listed_names(text: str) -> list[str] | None:
    """None unless it is a list of names, in JSON or as Python prints one."""
    # NumPy prints no commas, and Python would join such names into one.
    for parse, spelt in ((json.loads, text), (ast.literal_eval, re.sub(r"'\s+'", "','", text))):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            found = parse(spelt)
            names = found.get("choices") if isinstance(found, dict) else found  # Label Studio's
            if isinstance(names, list) and all(isinstance(name, str) for name in names):
                return list(dict.fromkeys(names))
    return None
