"""Matching the names of classes and domains as people spell them."""

import difflib
import functools
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal


@functools.lru_cache(maxsize=2**14)
def name_key(name: str) -> str:
    """Equal for names that differ only in case, spaces, underscores or Unicode form. 1_11 is not 11_1."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"(?<=\d)([\s_]+)(?=\d)|[\s_]+", lambda gap: "_" if gap[1] else "", folded)


def as_number(name: str) -> Decimal | None:
    """A spreadsheet turns 01 into 1, and a data frame turns 1 into 1.0."""
    key = name_key(name)
    return (
        Decimal(key.replace(",", ".")) if re.fullmatch(r"[+-]?\d+(\.\d+|,\d\d?)?(e[+-]\d\d)?", key) else None
    )


def near_miss(name: str, known: Iterable[str], cutoff: float = 0.8) -> str | None:
    """The known name that `name` looks like a misspelling of. Other digits make another name."""
    key, digits = name_key(name), _numbers_in(name)
    by_key = {name_key(other): other for other in known if _numbers_in(other) == digits}
    matches = difflib.get_close_matches(key, by_key, n=1, cutoff=cutoff)
    matches += [other for other in by_key if _swaps_two_letters(key, other)]
    return by_key[matches[0]] if matches else None


def one_letter_off(name: str, known: Iterable[str]) -> str | None:
    """For short names, where that is as often another word as a slip."""
    key = name_key(name)
    for other in known if len(key) > 2 and key.isalpha() else ():
        if len(name_key(other)) == len(key) and sum(map(str.__ne__, key, name_key(other))) == 1:
            return other
    return None


@functools.lru_cache(maxsize=2**14)
def _numbers_in(name: str) -> list[str]:
    return [digits.lstrip("0") for digits in re.findall(r"\d+", name)]


def _swaps_two_letters(key: str, other: str) -> bool:
    return (
        len(key) == len(other) > 2
        and sorted(key) == sorted(other)
        and any(
            key[:at] + key[at + 1] + key[at] + key[at + 2 :] == other != key for at in range(len(key) - 1)
        )
    )
