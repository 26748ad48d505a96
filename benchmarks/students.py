"""Prints the tables of docs/measurements.md for `tune`, on images that training never saw."""

from collections import defaultdict
from pathlib import Path
from random import Random
from typing import Any

import click
import torch
from torch import Tensor

from accuracy import print_table
from bvcr.cli.common import Command, config_option, device_option, model_size_option
from bvcr.console import Reporter
from bvcr.train.accel.devices import choose_device, describe
from bvcr.train.config.choices import gather_choices
from bvcr.train.judge.scoring import accuracy, calibration_error
from bvcr.train.models.model import Model
from bvcr.train.prepared import Prepared, model_key
from hard_cases import HARD_CASES, Materials
from tasks import EIGHT, Bench, exported, open_task, run_stages

# The pool's losses weigh the same in all three.
LOSSES: dict[str, dict[str, Any]] = {
    "both": {},
    "intra": {"intra_weight": 2, "inter_weight": 0},
    "teacher": {"intra_weight": 0, "inter_weight": 0},
}


def from_file(model: Model, prepared: Prepared, paths: list[str]) -> tuple[Tensor, Tensor]:
    """The probabilities, (images, classes), and each model's answers, (images, models)."""
    classes = prepared.task.classes
    answers = exported(model, prepared).predict(paths, top_k=len(classes))
    return (
        torch.tensor([[dict(answer.top)[name] for name in classes] for answer in answers]),
        torch.tensor([[classes.index(opinion.label) for opinion in answer.opinions] for answer in answers]),
    )


@torch.no_grad()
def from_torch(model: Model, prepared: Prepared, paths: list[str]) -> tuple[Tensor, Tensor]:
    store = prepared.bank.store
    pixels = store.pixels([store.digests[path] for path in paths], prepared.settings.image_size)
    model.to(prepared.device)
    each = torch.cat([model(batch.to(prepared.device))[1].cpu() for batch in pixels.split(64)])
    return each.mean(dim=1), each.argmax(dim=2)


def figures(
    bench: Bench, seed: int, changes: dict[str, Any], case: str | None, export: bool
) -> dict[str, float]:
    task = bench.with_shots(3, seed)
    if case:
        labels = {path: bench.truth[path] for path in task.pool}
        task = HARD_CASES[case](Materials(task, labels, bench.strangers, Random(seed)))
    task, new = bench.less_new_images(task, seed)
    prepared = bench.prepared(task, seed, **changes)
    outcome = run_stages(prepared, bench.truth)
    model, metrics = outcome.model, outcome.metrics

    truth = torch.tensor([bench.truth[path] for path in new])
    probabilities, opinions = (from_file if export else from_torch)(model, prepared, new)
    frozen = prepared.bank.features(model_key(prepared.settings), new).original
    confidence, answers = probabilities.max(dim=1)
    right, differ = 100.0 * (answers == truth), opinions[:, 0] != opinions[:, -1]
    teacher, estimate = metrics["teacher"], metrics["estimate"]
    assert prepared.baseline and teacher is not None and teacher["accuracy"] is not None
    return {
        "S+T, frozen": accuracy(prepared.baseline.logits(frozen), truth),
        "The teacher, on the pool": teacher["accuracy"],
        "The student, on the pool": metrics["accuracy"] or 0,
        "The student": float(right.mean()),
        "Calibration error": calibration_error(probabilities, truth),
        "Right, of answers at 0.9": float(right[confidence >= 0.9].mean()),
        "Estimate": estimate["accuracy"] if estimate else torch.nan,
        "Intervals that hold, %": 100 * (estimate["low"] <= right.mean().item() <= estimate["high"])
        if estimate
        else torch.nan,
        "Says it is worse than its teacher, %": 100 * bool(teacher["shortfall"]),
        "The two models differ, %": 100 * float(differ.float().mean()),
        "Right, where they differ": float(right[differ].mean()),
        "Right, where they agree": float(right[~differ].mean()),
        "Views left out": len(metrics["unsafe_views"]),
        "Steps": metrics["steps"],
    }


@click.command(cls=Command)
@click.argument("data", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--task", "tasks", multiple=True, type=click.Choice(list(EIGHT)), help="Default: all.")
@click.option("--losses", multiple=True, type=click.Choice(list(LOSSES)), help="Default: both.")
@click.option("--case", type=click.Choice(list(HARD_CASES)), help="Default: 3 labels for each class.")
@click.option("--seeds", type=click.IntRange(min=1), default=1, show_default=True)
@click.option("--export/--no-export", default=True, help="Classify with the ONNX file, or sooner with torch.")
@model_size_option
@config_option
@device_option
def main(
    data: Path,
    tasks: tuple[str, ...],
    losses: tuple[str, ...],
    case: str | None,
    seeds: int,
    export: bool,
    config: str | None,
    device: str,
    **flags: Any,
) -> None:
    """DATA holds office31/, pacs/ and real/. A random quarter of each target is kept for scoring."""
    choices, chosen = gather_choices(config, flags), choose_device(device, Reporter())
    click.echo(f"{choices}, {seeds} seed(s), {describe(chosen)}, torch {torch.__version__}")
    names = list(tasks or EIGHT)
    tables: dict[str, dict[str, list[float]]] = {name: defaultdict(list) for name in losses or ["both"]}
    for name in names:
        with open_task(data, EIGHT[name], choices, chosen) as bench:
            for title, rows in tables.items():
                runs = [figures(bench, seed, LOSSES[title], case, export) for seed in range(seeds)]
                for row in runs[0]:
                    rows[row].append(float(torch.tensor([float(run[row]) for run in runs]).nanmean()))
                click.echo(f"{name}, {title}: {' '.join(f'{x[-1]:.1f}' for x in rows.values())}", err=True)
    for title, rows in tables.items():
        print_table(f"Losses: {title}", names, rows)


if __name__ == "__main__":
    main()
