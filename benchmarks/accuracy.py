"""Prints the tables of docs/measurements.md for the teacher and the `fast` recipe."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

import click
import torch

from ablations import ablation_rows, left_out_accuracy
from bvcr.cli.common import Command, config_option, device_option, recipe_option, teacher_option
from bvcr.console import Reporter
from bvcr.train.accel.devices import choose_device, describe
from bvcr.train.config.choices import gather_choices
from bvcr.train.data.task import Task
from bvcr.train.judge.doubts import doubted_labels
from bvcr.train.labelling.choosing import choose
from bvcr.train.teachers.logistic import fit_linear
from bvcr.train.teachers.stage import teach
from hard_cases import HARD_CASES, Materials, with_a_tenth_wrong
from tasks import EIGHT, Bench, Outcome, open_task

Rows = Iterator[tuple[str, float]]
_FEWEST_KEPT = 30
_PLAIN_INVERSE_PENALTY = 100  # scikit-learn's C.


def mean(runs: list[Outcome], figure: Callable[[Any], float]) -> float:
    return statistics.mean(figure(run.metrics) for run in runs)


def gain(runs: list[Outcome]) -> float:
    return mean(runs, lambda metrics: metrics["accuracy"] - metrics["baseline_accuracy"])


class Tables:
    """Each method yields one task's figure for each row of its table."""

    def __init__(self, seeds: int) -> None:
        self._seeds = range(seeds)
        self.intervals: dict[str, list[bool | None]] = defaultdict(list)
        """For each run, whether its interval held the truth. None if it gave none."""

    def main(self, bench: Bench) -> Rows:
        tasks = [bench.with_shots(3, seed) for seed in self._seeds]
        runs = [self._run(bench, task, seed, "3 labels for each class") for seed, task in enumerate(tasks)]
        prepared = bench.unlabelled
        if (names := prepared.name_features) is not None:
            pool = prepared.teacher_features[prepared.rows.pool]
            yield "Class names alone (zero-shot)", bench.accuracy(prepared.task, pool @ names.T)
        yield "Plain logistic regression", statistics.mean(_plain_accuracy(bench, task) for task in tasks)
        yield "S+T", mean(runs, lambda metrics: metrics["baseline_accuracy"])
        if runs[0].metrics["teacher"]:
            yield "The teacher", mean(runs, lambda metrics: metrics["teacher"]["accuracy"])
        yield "bvcr", mean(runs, lambda metrics: metrics["accuracy"])
        yield "bvcr with no target label", bench.run(prepared.task, 0).metrics["accuracy"] or 0
        yield "Calibration error", mean(runs, lambda metrics: metrics["calibration_error"])
        kept = [100 * run.kept_right / run.kept for run in runs if run.kept >= _FEWEST_KEPT]
        yield "Right, of answers at 0.9", statistics.mean(kept) if kept else torch.nan

    def hard(self, bench: Bench) -> Rows:
        for title, case in HARD_CASES.items():
            runs = [self._run(bench, self._hard_task(bench, case, seed), seed, title) for seed in self._seeds]
            yield title, gain(runs)

    def labels(self, bench: Bench) -> Rows:
        gains = defaultdict(list)
        for seed in self._seeds:
            whole = bench.unlabelled.task
            small = replace(whole, pool=Random(seed).sample(whole.pool, 15 * len(whole.classes)))
            cases = {
                "3 labels for each class": bench.with_shots(3, seed),
                "Half the classes unlabelled": self._hard_task(
                    bench, HARD_CASES["Half the classes unlabelled"], seed
                ),
                "Suggestions, in a pool of 15 a class": _labelled(
                    bench, small, _suggested(bench, small, seed)
                ),
            }
            for title, task in cases.items():
                with_labels, without = (
                    bench.run(x, seed).metrics for x in (task, replace(task, labelled={}))
                )
                gains[title].append((with_labels["accuracy"] or 0) - (without["accuracy"] or 0))
        yield from ((title, statistics.mean(values)) for title, values in gains.items())

    def suggestions(self, bench: Bench) -> Rows:
        whole = bench.unlabelled.task
        picks = _suggested(bench, whole, 0)  # A pool of this size is not sampled, so the seed has no say.
        suggested = [self._run(bench, _labelled(bench, whole, picks), 0, "Suggested labels")]
        random = [
            self._run(
                bench,
                _labelled(bench, whole, Random(seed).sample(sorted(bench.truth), len(picks))),
                seed,
                "Random labels",
            )
            for seed in self._seeds
        ]
        accuracies = [mean(runs, lambda metrics: metrics["accuracy"]) for runs in (random, suggested)]
        yield from zip(("Random labels", "Suggested labels"), accuracies, strict=True)
        yield "Gain", accuracies[1] - accuracies[0]
        yield "Classes reached, %", 100 * len({bench.truth[x] for x in picks}) / len(whole.classes)

    def doubts(self, bench: Bench) -> Rows:
        flipped, named, found, unharmed = 0, 0, 0, []
        for seed in self._seeds:
            task, rng = bench.with_shots(3, seed), Random(seed)
            source, labelled = (
                with_a_tenth_wrong(x, len(task.classes), rng) for x in (task.source, task.labelled)
            )
            noisy = replace(task, source=source, labelled=labelled)
            wrong = {path for path, _ in (source | labelled).items() - (task.source | task.labelled).items()}
            doubted = _doubted(bench, noisy)
            flipped, named, found = flipped + len(wrong), named + len(doubted), found + len(wrong & doubted)
            unharmed.append(len(_doubted(bench, task)))
        yield "Of the flipped, named, %", 100 * found / flipped
        yield "Of the named, flipped, %", 100 * found / max(1, named)
        yield "Named with none flipped", statistics.mean(unharmed)

    def worth(self, bench: Bench) -> Rows:
        few, more = ([bench.run(bench.with_shots(x, seed), seed) for seed in self._seeds] for x in (3, 6))
        judged = [run for run in few if run.metrics["gain"]]
        if not judged:
            raise click.ClickException("No run gave an estimate.")

        def holds(metrics: Any) -> float:
            truth = metrics["accuracy"] - metrics["baseline_accuracy"]
            return 100.0 * (metrics["gain"]["low"] <= truth <= metrics["gain"]["high"])

        yield "Gain over S+T", gain(judged)
        yield "Its estimate", mean(judged, lambda metrics: metrics["gain"]["points"])
        yield "Intervals that hold, %", mean(judged, holds)
        yield "Unsteadiness, %", mean(few, lambda metrics: metrics["teacher"]["unsteadiness"])
        before, after = (mean(runs, lambda metrics: metrics["accuracy"]) for runs in (few, more))
        yield "Gain from 3 more labels a class", after - before

    def ablations(self, bench: Bench) -> Rows:
        return ablation_rows(bench, self._seeds)

    def _hard_task(self, bench: Bench, case: Callable[[Materials], Task], seed: int) -> Task:
        task = bench.with_shots(3, seed)
        labels = {path: bench.truth[path] for path in task.pool}
        return case(Materials(task, labels, bench.strangers, Random(seed)))

    def _run(self, bench: Bench, task: Task, seed: int, title: str) -> Outcome:
        outcome = bench.run(task, seed)
        estimate, truth = outcome.metrics["estimate"], outcome.metrics["accuracy"] or 0
        self.intervals[title].append(estimate["low"] <= truth <= estimate["high"] if estimate else None)
        return outcome


def _plain_accuracy(bench: Bench, task: Task) -> float:
    prepared = bench.prepared(task)
    rows, features = prepared.rows, prepared.teacher_features
    known = torch.cat([rows.source, rows.labelled])
    penalty = 1 / (2 * _PLAIN_INVERSE_PENALTY * len(known))
    linear = fit_linear(features[known], rows.labels[known], torch.ones(len(known)), rows.classes, penalty)
    return bench.accuracy(task, linear.logits(features[rows.pool]))


def _suggested(bench: Bench, task: Task, seed: int) -> list[str]:
    prepared = bench.prepared(task)
    teacher, positions = teach(prepared), range(len(task.pool))
    assert teacher is not None
    features = prepared.teacher_features
    return [
        task.pool[at]
        for at in choose(features, prepared.rows, teacher, positions, 3 * len(task.classes), seed)
    ]


def _doubted(bench: Bench, task: Task) -> set[str]:
    prepared = bench.prepared(task)
    teacher, paths = teach(prepared), task.paths
    assert teacher is not None
    return {paths[doubt.row] for doubt in doubted_labels(teacher, prepared.taught_rows)}


def _labelled(bench: Bench, task: Task, paths: list[str]) -> Task:
    """The true labels play the user."""
    labelled = {path: bench.truth[path] for path in paths}
    return replace(task, labelled=labelled, pool=[path for path in task.pool if path not in labelled])


def print_table(title: str, columns: list[str], rows: dict[str, list[float]]) -> None:
    click.echo(f"\n| {title} | {' | '.join(columns)} | Mean |\n{'|---' * (len(columns) + 2)}|")
    for name, values in rows.items():
        figures = [*values, float(torch.tensor(values).nanmean())]
        click.echo(f"| {name} | {' | '.join(f'{x:.1f}'.replace('nan', '') for x in figures)} |")


def standard_lists(data: Path, choices: dict[str, Any], device: torch.device, seeds: int) -> None:
    rows, columns = defaultdict(list), []
    for source, shots in (("webcam", 3), ("dslr", 3), ("webcam", 1), ("dslr", 1)):
        with open_task(data, ("office31", source, "amazon"), choices, device, list_shots=shots) as bench:
            runs = [bench.run(bench.unlabelled.task, seed) for seed in range(seeds)]
        columns.append(f"{source}, {shots}-shot")
        rows["S+T"].append(mean(runs, lambda metrics: metrics["baseline_accuracy"]))
        rows["bvcr"].append(mean(runs, lambda metrics: metrics["accuracy"]))
    print_table("To amazon", columns, rows)


TITLES = {
    "main": "3 labels for each class",
    "hard": "Gain over S+T",
    "labels": "Gain over no labels",
    "suggestions": "3 labels a class in all",
    "doubts": "A tenth of the labels flipped",
    "worth": "From 3 labels a class",
    "ablations": "The teacher's accuracy",
}


@click.command(cls=Command)
@click.argument("data", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--table", "tables", multiple=True, type=click.Choice([*TITLES, "lists"]), help="Default: all.")
@click.option("--task", "tasks", multiple=True, type=click.Choice(list(EIGHT)), help="Default: all.")
@click.option("--seeds", type=click.IntRange(min=1), default=5, show_default=True)
@recipe_option
@click.option("--backbone")
@teacher_option
@click.option("--image-size", type=int)
@config_option
@device_option
def main(
    data: Path,
    tables: tuple[str, ...],
    tasks: tuple[str, ...],
    seeds: int,
    config: str | None,
    device: str,
    **flags: Any,
) -> None:
    """DATA holds office31/, pacs/, real/ and splits/office/."""
    choices, chosen = {"recipe": "fast"} | gather_choices(config, flags), choose_device(device, Reporter())
    names, tables = list(tasks or EIGHT), tables or (*TITLES, "lists")
    click.echo(f"{choices}, {seeds} seed(s), {describe(chosen)}, torch {torch.__version__}")
    measured = Tables(seeds)
    found: dict[str, dict[str, list[float]]] = {x: defaultdict(list) for x in TITLES if x in tables}
    for name in names if found else ():
        with open_task(data, EIGHT[name], choices, chosen) as bench:
            for table, rows in found.items():
                for row, figure in getattr(measured, table)(bench):
                    rows[row].append(figure)
                    click.echo(f"{name}, {row}: {figure:.1f}", err=True)
    for table, rows in found.items():
        print_table(TITLES[table], names, rows)
    if "ablations" in found and len(names) > 1:
        click.echo(f"\nEach task with the row best on the rest: {left_out_accuracy(found['ablations']):.1f}")
    if measured.intervals:
        click.echo("\n| Case | Runs | With an estimate | Whose interval holds the truth |\n|---|---|---|---|")
        every = [x for case in measured.intervals.values() for x in case]
        for case, held in (measured.intervals | {"All": every}).items():
            click.echo(f"| {case} | {len(held)} | {len(held) - held.count(None)} | {held.count(True)} |")
    if "lists" in tables:
        standard_lists(data, choices, chosen, seeds)


if __name__ == "__main__":
    main()
