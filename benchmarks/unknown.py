"""Prints the table of docs/measurements.md on images of no class, through the exported file."""

import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

import click
import numpy as np
from PIL import Image

from accuracy import print_table
from bvcr import Prediction
from bvcr.cli.common import Command, config_option, device_option, model_size_option, recipe_option
from bvcr.console import Reporter
from bvcr.train.accel.devices import choose_device, describe
from bvcr.train.config.choices import gather_choices
from hard_cases import without_classes
from tasks import EIGHT, Bench, exported, open_task, run_stages

CASES = {
    "absent": "A quarter of the classes left out, and not in the pool",
    "held": "A quarter of the classes left out, but in the pool",
    "all": "Every class",
}
_FRAMES = 50


def frames(seed: int) -> tuple[list[Image.Image], list[Image.Image]]:
    """Blank ones and noise, as JPEG files of any size: not the ones that a run draws for itself."""
    rng = np.random.default_rng(seed)

    def saved(pixels: Any) -> Image.Image:
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=90)
        return Image.open(file)

    def shape(channels: int = 3) -> tuple[int, ...]:
        return *rng.integers(32, 640, 2), channels

    colours = [np.zeros(3), np.full(3, 255), *rng.integers(0, 256, (_FRAMES - 2, 3))]
    blank = [saved(x + rng.normal(0, at % 2 * rng.uniform(0, 8), shape())) for at, x in enumerate(colours)]
    noise = [saved(rng.uniform(0, 256, shape(rng.choice([1, 3]))) * np.ones(3)) for _ in range(_FRAMES)]
    return blank, noise


def auroc(known: Sequence[Prediction], unknown: Sequence[Prediction]) -> float:
    low, high = (np.array([x.unknown_score for x in side]) for side in (known, unknown))
    return 50 * (1 + float(np.sign(high[:, None] - low).mean())) if len(high) else np.nan


def figures(bench: Bench, case: str, seed: int) -> dict[str, float]:
    whole, new = bench.less_new_images(bench.with_shots(3, seed), seed)
    count = len(whole.classes)
    left_out = set(Random(seed).sample(range(count), round(count / 4) * (case != "all")))
    task = without_classes(whole, left_out)
    if case == "absent":
        task = replace(task, pool=[path for path in task.pool if bench.truth.get(path) not in left_out])
    prepared = bench.prepared(task, seed)
    outcome = run_stages(prepared, {})
    predict = exported(outcome.model, prepared).predict
    known, unknown = (predict(x for x in new if (bench.truth[x] in left_out) == out) for out in (False, True))
    blank, noise = frames(seed)

    def marked(answers: Sequence[Prediction]) -> float:
        return 100 * float(np.mean([bool(x.unknown) for x in answers])) if answers else np.nan

    return {
        "Accuracy on the known classes": 100
        * float(np.mean([x.label == whole.classes[bench.truth[str(x.path)]] for x in known])),
        "Marked: known classes": marked(known),
        "Marked: blank frames": marked(predict(blank)),
        "Marked: noise": marked(predict(noise)),
        "Marked: another data set": marked(predict(bench.strangers[::4])),
        "Marked: left-out classes": marked(unknown),
        "AUROC: left-out classes": auroc(known, unknown),
        "Pool not learnt from, %": 100
        * outcome.metrics["images"]["unrelated"]
        / len(prepared.taught_task.pool),
    }


@click.command(cls=Command)
@click.argument("data", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option(
    "--task", "tasks", multiple=True, type=click.Choice(list(EIGHT)), default=["office", "sketch", "cartons"]
)
@click.option("--case", "cases", multiple=True, type=click.Choice(list(CASES)), default=["absent", "held"])
@click.option("--seeds", type=click.IntRange(min=1), default=1, show_default=True)
@recipe_option
@model_size_option
@config_option
@device_option
def main(
    data: Path,
    tasks: tuple[str, ...],
    cases: tuple[str, ...],
    seeds: int,
    config: str | None,
    device: str,
    **flags: Any,
) -> None:
    """DATA holds office31/, pacs/ and real/. A random quarter of each target is kept for scoring."""
    choices, chosen = gather_choices(config, flags), choose_device(device, Reporter())
    click.echo(f"{choices}, {seeds} seed(s), {describe(chosen)}")
    tables: dict[str, dict[str, list[float]]] = {case: defaultdict(list) for case in cases}
    for name in tasks:
        with open_task(data, EIGHT[name], choices, chosen) as bench:
            for case, rows in tables.items():
                runs = [figures(bench, case, seed) for seed in range(seeds)]
                for row in runs[0]:
                    rows[row].append(float(np.mean([run[row] for run in runs])))
                click.echo(f"{name}, {case}: {' '.join(f'{x[-1]:.1f}' for x in rows.values())}", err=True)
    for case, rows in tables.items():
        print_table(CASES[case], list(tasks), rows)


if __name__ == "__main__":
    main()
