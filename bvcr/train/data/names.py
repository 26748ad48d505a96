"""Matching the names of classes and domains as people spell them."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

from bvcr.errors import BvcrError


def name_key(name: str) -> str:
    """Equal for names that differ only in case, spaces, underscores or Unicode form."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def near_miss(name: str, known: Iterable[str], cutoff: float = 0.8) -> str | None:
    """The known name that `name` looks like a misspelling of. Other digits make another name."""
    digits = re.findall(r"\d+", name)
    by_key = {name_key(other): other for other in known if re.findall(r"\d+", other) == digits}
    matches = difflib.get_close_matches(name_key(name), by_key, n=1, cutoff=cutoff)
    return by_key[matches[0]] if matches else None


class ClassNames:
    """The classes met so far, each under its first spelling."""

    def __init__(self, confirmed_new: Iterable[str] = ()) -> None:
        self._by_key: dict[str, str] = {}
        self._confirmed = {name_key(name) for name in confirmed_new}

    def find(self, name: str) -> str | None:
        return self._by_key.get(name_key(name))

    def add(self, names: Iterable[str], where: str, *, typed: bool = False) -> None:
        """Learn the classes of one folder or file, and refuse what looks like a misspelling.

        Two folders side by side differ on purpose. Two `typed` labels in one file may not.
        """
        spellings = {name_key(name): name for name in reversed(list(names))}
        rivals = [name for key, name in self._by_key.items() if typed or key not in spellings]
        for key, name in spellings.items():
            if key not in self._by_key and key not in self._confirmed and (meant := near_miss(name, rivals)):
                raise BvcrError(
                    f"{where} has the class '{name}'. Did you mean '{meant}'? Correct it or, if it is "
                    f'a class of its own, put new_classes = ["{name}"] in a --config file.'
                )
            self._by_key.setdefault(key, unicodedata.normalize("NFC", name))
