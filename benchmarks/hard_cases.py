"""The ways in which real folders differ from a benchmark, made from a clean task."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from random import Random

from bvcr.train.data.task import Task


@dataclass(frozen=True)
class Materials:
    task: Task
    labels: dict[str, int]
    """Of the pool: they shape the case, and training never sees them."""
    strangers: list[str]
    """Images from another data set."""
    rng: Random

    def half_the_classes(self) -> list[int]:
        return self.rng.sample(range(len(self.task.classes)), (len(self.task.classes) + 1) // 2)

    def with_pool(self, paths: list[str]) -> Task:
        return replace(self.task, pool=self.rng.sample(paths, len(paths)))


def long_tail(materials: Materials) -> Task:
    counts = Counter(materials.labels.values())
    typical = sorted(counts.values())[len(counts) // 2]
    # A random order, except that classes too small to be the head go last.
    order = sorted(
        materials.rng.sample(sorted(counts), len(counts)), key=lambda label: counts[label] < typical
    )
    kept = []
    for rank, label in enumerate(order):
        members = [path for path in materials.task.pool if materials.labels.get(path) == label]
        kept += members[: round(typical * 0.1 ** (rank / (len(order) - 1)))]
    return materials.with_pool(kept)


def missing_classes(materials: Materials) -> Task:
    present = materials.half_the_classes()
    return materials.with_pool([path for path, label in materials.labels.items() if label in present])


def one_class_fills(materials: Materials, share: float) -> Task:
    counts = Counter(materials.labels.values())
    filler = materials.rng.choice([label for label, _ in counts.most_common(max(2, len(counts) // 2))])
    own, others = (
        [x for x, y in materials.labels.items() if (y == filler) == inside] for inside in (True, False)
    )
    return materials.with_pool(own + materials.rng.sample(others, round(len(own) * (1 - share) / share)))


def tiny_pool(materials: Materials) -> Task:
    return materials.with_pool(materials.rng.sample(sorted(materials.labels), 50))


def unrelated_images(materials: Materials) -> Task:
    pool = materials.task.pool
    return materials.with_pool(pool + materials.rng.sample(materials.strangers, len(pool) // 4))


def unlabelled_classes(materials: Materials) -> Task:
    kept = materials.half_the_classes()
    return replace(
        materials.task, labelled={path: y for path, y in materials.task.labelled.items() if y in kept}
    )


def with_a_tenth_wrong(labels: dict[str, int], classes: int, rng: Random) -> dict[str, int]:
    wrong = rng.sample(sorted(labels), len(labels) // 10)
    return labels | {path: (labels[path] + rng.randrange(1, classes)) % classes for path in wrong}


def wrong_source_labels(materials: Materials) -> Task:
    task = materials.task
    return replace(task, source=with_a_tenth_wrong(task.source, len(task.classes), materials.rng))


HARD_CASES: dict[str, Callable[[Materials], Task]] = {
    "10:1 long-tailed pool": long_tail,
    "Pool lacks half the classes": missing_classes,
    "One class fills 80%": partial(one_class_fills, share=0.8),
    "One class fills it all": partial(one_class_fills, share=1),
    "Pool of 50 images": tiny_pool,
    "20% unrelated images": unrelated_images,
    "Half the classes unlabelled": unlabelled_classes,
    "10% wrong source labels": wrong_source_labels,
}


def without_classes(task: Task, left_out: set[int]) -> Task:
    """As if the user had never named them. The pool is as it was."""
    kept = [label for label in range(len(task.classes)) if label not in left_out]
    source, labelled = (
        {path: kept.index(label) for path, label in part.items() if label in kept}
        for part in (task.source, task.labelled)
    )
    return replace(task, classes=[task.classes[y] for y in kept], source=source, labelled=labelled)
