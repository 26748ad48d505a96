"""A round's findings, by the app's names for the images."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from bvcr.train.labelling.survey import Survey
from bvcr_app.labelling.project import Project


class Doubted(NamedTuple):
    image: str
    label: str
    answer: str
    in_source: bool


class Advice:
    def __init__(self, survey: Survey, project: Project) -> None:
        self._survey, task = survey, survey.task
        self._pool = list(map(project.name_of, task.pool))
        self._positions = {image: position for position, image in enumerate(self._pool)}
        self.least_sure_first = [self._pool[position] for position in survey.least_sure_first()]
        self.sure = {self._pool[position]: name for position, name in survey.sure_answers()}
        self._order = functools.lru_cache(maxsize=8)(survey.likeliest_first)
        paths, labels = task.paths, survey.rows.labels
        self.doubts = [
            Doubted(
                project.name_of(paths[x.row]),
                task.classes[labels[x.row]],
                task.classes[x.answer],
                x.row < len(task.source),
            )
            for x in survey.doubts
        ]

    def guesses(self, image: str) -> list[str] | None:
        position = self._positions.get(image)
        return None if position is None else [name for name, _ in self._survey.answer(position).top]

    def candidates(self, name: str) -> Iterator[str]:
        return (self._pool[position] for position in self._order(name))
