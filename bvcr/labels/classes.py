"""Which names are classes, so that a run learns none that nobody meant."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import NoReturn
from urllib.parse import unquote

from bvcr.errors import BvcrError
from bvcr.folders import NO_CLASS, UNCERTAIN_FOLDER
from bvcr.labels.names import as_number, name_key, near_miss, one_letter_off
from bvcr.shell import command_line

# Both match a name's key.
_NEVER_A_CLASS = re.compile(
    r"\?+|#?n/a|#\w+[!?]|nan|null|<na>|tbd|todo|idk|(i?don['\u2019]?t|can['\u2019]?t)(know|tell)|noidea"
    r"|(not|un)-?(sure|labell?ed|sorted|classified)|no-?(label|class)s?|to-?label"
)
_A_CLASS_IF_THE_SOURCE_HAS_IT = re.compile(
    r"[-\u2013\u2014.?/]*|-1(\.0)?|n\.?a|none|unknown|uncertain|unclear|skip(ped)?"
)
_LIST_MARKS = re.compile(
    r"""[;:,|/+&?()\[\]{}"]|\b(?:or|and|maybe|probably|possibly|perhaps|copy)\b""", re.IGNORECASE
)
_RARE = 2


def means_no_class(name: str) -> bool:
    """A bare "unknown" or "none" may as well mean that the labeller could not tell."""
    return name.casefold() == NO_CLASS or _bare(name) in ("noneofthese", "noneoftheabove")


def never_a_class(name: str) -> bool:
    return (
        name == UNCERTAIN_FOLDER or means_no_class(name) or _NEVER_A_CLASS.fullmatch(_bare(name)) is not None
    )


def _bare(name: str) -> str:
    return name_key(name).rstrip(".?!") or name_key(name)


class ClassNames:
    """The classes met so far, each under its first spelling."""

    def __init__(self, confirmed_new: Iterable[str] = ()) -> None:
        self._by_key: dict[str, str] = {}
        self._by_number: dict[Decimal, list[str]] = {}
        self._confirmed = set(confirmed_new)
        self._confirmed_keys = set(map(name_key, self._confirmed))

    @property
    def any_known(self) -> bool:
        return bool(self._by_key)

    def find(self, name: str) -> str | None:
        if name == UNCERTAIN_FOLDER or (means_no_class(name) and name not in self._by_key.values()):
            return None
        same = self._same_number(name)
        # --sort-into writes what a folder's name cannot hold as %2F and so on.
        spelt = self._by_key.get(name_key(name)) or self._by_key.get(name_key(unquote(name)))
        return spelt or (same[0] if len(same) == 1 else None)

    def is_confirmed(self, name: str) -> bool:
        return name in self._confirmed if means_no_class(name) else name_key(name) in self._confirmed_keys

    def is_class(self, name: str) -> bool:
        return self.is_confirmed(name) or self.find(name) is not None

    def add(self, names: Iterable[str], where: str, *, is_source: bool, typed: bool) -> dict[str, str | None]:
        """Learn the classes of one folder or file, from each image's name for its class.

        Returns each name's class, or None where it means "no label". Refuses a name that looks like a
        mistake. Two folders side by side differ on purpose; two `typed` labels in one file may not.
        """
        uses = Counter(names)
        meant = [name for name in uses if not self._means_no_label(name, is_source, typed)]
        new: dict[object, str] = {}
        for name in meant:
            if not self.find(name):
                number = as_number(name) if typed else None
                whole = number is not None and number == int(number)  # 1.1 and 1.10 may be two.
                new.setdefault(number if whole else name_key(name), name)
        doubted = [name for name in new.values() if not self.is_confirmed(name)]
        present = {found for name in meant if (found := self.find(name))}
        if doubted and self._by_key:
            self._refuse_other_naming(doubted, present, where, is_source)
        rivals = [name for name in self._by_key.values() if typed or name not in present]
        keys = {*map(name_key, meant), *self._by_key}
        for name in doubted:
            if typed or not is_source:
                _refuse_list(
                    name, keys, where, is_source and (uses[name] > _RARE or len(uses) * _RARE > uses.total())
                )
            self._refuse_misspelling(name, rivals, uses if typed else {}, where)
        for name in new.values():
            self.learn(unicodedata.normalize("NFC", name))
        return dict.fromkeys(uses) | {name: self.find(name) for name in meant}

    def learn(self, name: str) -> None:
        self._by_key[name_key(name)] = name
        if (number := as_number(name)) is not None:
            self._by_number.setdefault(number, []).append(name)

    def _same_number(self, name: str) -> list[str]:
        number = as_number(name)
        return [] if number is None else self._by_number.get(number, [])

    def _means_no_label(self, name: str, is_source: bool, typed: bool) -> bool:
        if name != UNCERTAIN_FOLDER and self.is_class(name):
            return False
        doubtful = not is_source and _A_CLASS_IF_THE_SOURCE_HAS_IT.fullmatch(_bare(name)) is not None
        return never_a_class(name) or doubtful or (typed and name == "-")

    def _refuse_other_naming(self, new: list[str], present: set[str], where: str, is_source: bool) -> None:
        """Labels that count the classes, count them from 1, or are in another language."""
        known = f"the classes are {listed(self._by_key.values())}"
        numbers = {number: name for name in new if (number := as_number(name)) is not None}
        for name in numbers.values():
            if same := self._same_number(name):
                _refuse(where, name, f"It could be {' or '.join(same)}")
            if not self._by_number:
                _refuse(where, name, f"That is a number, but {known}")
        used = {*numbers, *(number for name in present if (number := as_number(name)) is not None)}
        if numbers and not is_source and any({n + step for n in self._by_number} == used for step in (1, -1)):
            _refuse(where, numbers.popitem()[1], f"Its numbers seem to be off by one, as {known}")
        # Another source may well bring other classes, but not names where the first has numbers.
        may_differ = is_source and (numbers or len(self._by_number) < len(self._by_key))
        if not present and len(new) > 1 and not may_differ:
            _refuse(where, new[0], f"None of its names is known: {known}")

    def _refuse_misspelling(self, name: str, rivals: list[str], uses: Mapping[str, int], where: str) -> None:
        """`uses` counts the typed labels: a slip is rare beside the name that it was meant to be."""
        count = uses.get(name, _RARE + 1)
        if count <= _RARE:
            rivals = [*rivals, *(other for other in uses if uses[other] > _RARE * count)]
        rivals = [other for other in rivals if name_key(other) != name_key(name)]
        if meant := near_miss(name, rivals) or (count == 1 and one_letter_off(name, rivals)):
            _refuse(where, name, f"Did you mean '{meant}'?")


def _refuse_list(name: str, keys: set[str], where: str, is_established: bool) -> None:
    """Such as dog;guitar, dog guitar, or dog (maybe). A name that the source uses often may hold a remark."""
    parts = [name_key(part.strip(" '")) for part in _LIST_MARKS.split(name)]
    words = [name_key(word) for word in name.split()]
    named = sum(part in keys for part in parts) if len(parts) > 1 else 0
    if named > is_established or (len(words) > 1 and keys.issuperset(words)):
        _refuse(where, name, "An image takes one class, with nothing beside its name")


def listed(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def how_to_add(name: str) -> str:
    return f"add {command_line(f'--new-class={name}')}"


def _refuse(where: str, name: str, reason: str) -> NoReturn:
    raise BvcrError(
        f"{where} has the class '{name}'. {reason}{'' if reason.endswith('?') else '.'} "
        f"Correct it or, if it is a class of its own, {how_to_add(name)} (the setting new_classes)."
    )
