"""Commands for the user to paste into their own shell."""

import os
import re
import shlex
import sys


def command_line(*words: str | os.PathLike[str]) -> str:
    quote = _for_windows if sys.platform == "win32" else shlex.quote
    return " ".join(quote(os.fspath(word)) for word in words)


def _for_windows(word: str) -> str:
    """To cmd.exe, a single quote is part of the name. It and PowerShell both take double ones."""
    if re.fullmatch(r"[\w./\\:-]+", word):
        return word
    return '"{}"'.format(re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", word))
