"""Prints the tables of docs/measurements.md for the default recipe."""

import statistics
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any

import click
import torch

from bvcr.cli.common import Command, device_option
from bvcr.console import Reporter
from bvcr.folders import find_images
from bvcr.train.accel.devices import choose_device, describe
from bvcr.train.config.choices import gather_choices, resolve_settings
from bvcr.train.data.request import resolve_request
from bvcr.train.data.task import Task
from bvcr.train.judge.scoring import score, scored_rows
from bvcr.train.judge.stage import judge
from bvcr.train.prepare import prepare
from bvcr.train.refine.stage import refine
from bvcr.train.teachers.stage import teach
from hard_cases import HARD_CASES, Materials

Metrics = dict[str, Any]
# Data set, source, target, shots.
TASKS = {
    "wa1": ("office31", "webcam", "amazon", 1),
    "da1": ("office31", "dslr", "amazon", 1),
    "wa3": ("office31", "webcam", "amazon", 3),
    "da3": ("office31", "dslr", "amazon", 3),
    "cartoon": ("pacs", "photo", "cartoon", 3),
    "sketch": ("pacs", "photo", "sketch", 3),
}
STRANGERS = {"office31": "pacs/cartoon", "pacs": "office31/webcam"}


@dataclass(frozen=True)
class Bench:
    data: Path
    choices: dict[str, Any]
    seeds: int
    device: torch.device

    def measure(
        self, name: str, *, no_labels: bool = False, case: Callable[[Materials], Task] | None = None
    ) -> list[Metrics]:
        """The same steps as bvcr-train, less the run folder, once for each seed."""
        data_set, source, target, shots = TASKS[name]
        reporter = Reporter()
        request = resolve_request(
            data=self.data / data_set,
            source=source,
            reporter=reporter,
            target=target,
            shots=0 if no_labels else shots,
            labeled=None,
            splits=self.data / "splits/office" if data_set == "office31" else None,
        )
        strangers = list(find_images(self.data / STRANGERS[data_set])) if case else []
        results = []
        for seed in range(self.seeds):
            settings = resolve_settings({**self.choices, "seed": seed}, self.device.type)
            with (
                prepare(request, settings, self.device, reporter, also_read=strangers) as (
                    prepared,
                    held_out,
                ),
                tempfile.TemporaryDirectory() as scratch,
            ):
                if case:
                    task = case(Materials(prepared.task, held_out, strangers, Random(seed)))
                    prepared = replace(prepared, task=task)
                teacher = teach(prepared)
                refined = refine(prepared, teacher, Path(scratch, "checkpoint"), reporter)
                judgement = judge(prepared, teacher, refined.model, reporter)
            positions, labels = scored_rows(prepared.task, held_out)
            confidence, answers = judgement.probabilities[positions].max(dim=1)
            sure = confidence >= 0.9
            kept = {"kept": sure, "kept_right": (answers == labels)[sure]}
            results.append(
                {**score(judgement, prepared.task, held_out), "estimate": judgement.estimate}
                | {key: 100 * float(x.float().mean()) for key, x in kept.items()}
            )
        return results


def title(name: str, *, with_shots: bool = True) -> str:
    _, source, target, shots = TASKS[name]
    return f"{source}→{target}" + (f", {shots}-shot" if with_shots else "")


def spread(runs: list[Metrics], key: str) -> str:
    values = [run[key] for run in runs]
    return (
        f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}"
        if values[1:]
        else f"{values[0]:.1f}"
    )


def gain(runs: list[Metrics]) -> str:
    return f"{statistics.mean(run['accuracy'] - run['baseline_accuracy'] for run in runs):+.1f}"


def print_table(header: list[str], rows: Iterable[list[str]]) -> None:
    click.echo("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        click.echo("| " + " | ".join(row) + " |")


def accuracy_cells(runs: list[Metrics]) -> list[str]:
    return [spread(runs, "baseline_accuracy"), spread(runs, "accuracy"), gain(runs)]


def confidence_cells(runs: list[Metrics]) -> list[str]:
    estimated = [(run["estimate"], run["accuracy"]) for run in runs if run["estimate"]]
    covered = sum(estimate["low"] <= truth <= estimate["high"] for estimate, truth in estimated)
    return [
        *(spread(runs, key) for key in ("calibration_error", "kept", "kept_right")),
        ", ".join(f"{estimate['low']:.0f} to {estimate['high']:.0f}" for estimate, _ in estimated),
        f"{covered} of {len(estimated)}",
    ]


@click.command(cls=Command)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--table", "tables", multiple=True, type=click.Choice(["main", "zero-shot", "hard"]), help="Default: all."
)
@click.option("--task", "tasks", multiple=True, type=click.Choice(list(TASKS)), help="Default: all.")
@click.option("--seeds", type=click.IntRange(min=1), default=3, show_default=True)
@click.option("--recipe")
@click.option("--backbone")
@click.option("--image-size", type=int)
@click.option("--config", type=click.Path(path_type=Path))
@device_option
def main(
    data: Path,
    tables: tuple[str, ...],
    tasks: tuple[str, ...],
    seeds: int,
    config: Path | None,
    device: str,
    **flags: Any,
) -> None:
    """DATA holds office31/, pacs/ and splits/office/."""
    choices = gather_choices(config, flags)
    bench = Bench(data.absolute(), choices, seeds, choose_device(device, Reporter()))
    names = tasks or tuple(TASKS)
    click.echo(f"{choices}, {seeds} seed(s), {describe(bench.device)}, torch {torch.__version__}")
    if not tables or "main" in tables:
        runs = {name: bench.measure(name) for name in names}
        print_table(["Task", "S+T", "BVCR", "Gain"], ([title(n), *accuracy_cells(runs[n])] for n in names))
        print_table(
            [
                "Task",
                "Calibration error",
                "Kept at 0.9",
                "Right, of those",
                "Estimated intervals",
                "Cover the truth",
            ],
            ([title(name), *confidence_cells(runs[name])] for name in names),
        )
    if not tables or "zero-shot" in tables:
        pairs = {title(name, with_shots=False): name for name in names}
        print_table(
            ["Task", "Source only", "BVCR", "Gain"],
            ([pair, *accuracy_cells(bench.measure(name, no_labels=True))] for pair, name in pairs.items()),
        )
    if not tables or "hard" in tables:
        print_table(
            ["Gain over S+T", *map(title, names)],
            (
                [label, *(gain(bench.measure(name, case=case)) for name in names)]
                for label, case in HARD_CASES.items()
            ),
        )


if __name__ == "__main__":
    main()
