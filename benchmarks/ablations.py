"""The teacher with one constant changed at a time."""

import statistics
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any
from unittest import mock

from bvcr.train.teachers.stage import teach
from tasks import Bench

AS_SHIPPED = "As shipped"
CHANGES: dict[str, tuple[str, Any]] = {
    "No class names": ("guide._NAMES", 0),
    "No S+T in the start": ("guide._BASELINE", 0),
    "No whitening by neighbours": ("guide._NEIGHBOUR_WHITENING", 0),
    "No label propagation": ("guide._REACH", 0),
    "No LDA": ("guide._ROUNDS", 0),
    "Five rounds of it": ("guide._ROUNDS", 5),
    "LDA with no whitening": ("guide._CLASS_WHITENING", 0),
    "LDA with no source anchor": ("guide._SOURCE_ANCHOR", 0),
    "Clusters always trusted": ("guide._SKILL", (-9, -8)),
    "A fixed ridge for the source": ("evidence._SOURCE_RIDGE_PER_IMAGE", 0),
}


def ablation_rows(bench: Bench, seeds: range) -> Iterator[tuple[str, float]]:
    runs = [bench.prepared(bench.with_shots(3, seed)) for seed in seeds]
    for title, change in {AS_SHIPPED: None, **CHANGES}.items():
        with mock.patch(f"bvcr.train.teachers.{change[0]}", change[1]) if change else nullcontext():
            accuracies = [
                bench.accuracy(run.task, teacher.probabilities[run.rows.pool])
                for run in runs
                if (teacher := teach(run))
            ]
        yield title, statistics.mean(accuracies)


def left_out_accuracy(rows: Mapping[str, list[float]]) -> float:
    """The mean over tasks, each with the row that does best on the others."""
    tasks = range(len(rows[AS_SHIPPED]))
    return statistics.mean(max(rows.values(), key=lambda row: sum(row) - row[task])[task] for task in tasks)
