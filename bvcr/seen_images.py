"""A model's memory of the files that it was trained on, by the start of each one's digest."""

from collections.abc import Iterable
from typing import NamedTuple, Self

_DIGITS = 12  # With a million files on each side, one match in 300 evaluations is by chance.


class SeenImages(NamedTuple):
    labelled: frozenset[str]
    unlabelled: frozenset[str]

    @classmethod
    def of(cls, labelled: Iterable[str], unlabelled: Iterable[str]) -> Self:
        return cls(frozenset(map(short, labelled)), frozenset(map(short, unlabelled)))

    @classmethod
    def decode(cls, stored: str) -> Self:
        labelled, _, unlabelled = stored.strip().partition(";")
        return cls(frozenset(labelled.split()), frozenset(unlabelled.split()))

    def joined(self, other: Self) -> Self:
        return self.of(self.labelled | other.labelled, self.unlabelled | other.unlabelled)

    def encode(self) -> str:
        return ";".join(" ".join(sorted(part)) for part in self)


def short(digest: str) -> str:
    return digest[:_DIGITS]
