"""Prints the tables of docs/measurements.md on training with no source: from names, and from a run."""

import shutil
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

import click
import torch

from accuracy import print_table
from bvcr import Classifier
from bvcr.cli.common import Command, config_option, device_option, model_size_option, recipe_option
from bvcr.console import Reporter
from bvcr.folders import find_images
from bvcr.results import write_table
from bvcr.train import train
from bvcr.train.accel.devices import choose_device, describe
from bvcr.train.config.choices import gather_choices
from bvcr.train.data.domains import class_root, subfolders
from bvcr_export import export
from tasks import EIGHT, open_task, run_stages


def from_names(data: Path, name: str, choices: dict[str, Any], device: torch.device) -> dict[str, float]:
    with open_task(data, EIGHT[name], choices, device) as bench:
        prepared = bench.prepared(replace(bench.unlabelled.task, source={}))
        metrics, names = run_stages(prepared, bench.truth).metrics, prepared.name_features
        assert names is not None and metrics["teacher"]
        zero_shot = prepared.teacher_features[prepared.taught_rows.pool] @ names.T
        return {
            "Zero-shot SigLIP2": bench.accuracy(prepared.taught_task, zero_shot),
            "The teacher": metrics["teacher"]["accuracy"] or 0,
            "The model": metrics["accuracy"] or 0,
        }


def from_run(data: Path, name: str, choices: dict[str, Any], device: torch.device) -> dict[str, float]:
    """The target is cut into two months and a test set. One class comes only in the second month."""
    root, source, target = EIGHT[name]
    rng, options = Random(0), {**choices, "device": device.type, "quiet": True, "remember": False}
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        classes = subfolders(class_root(data / root / target))
        added = rng.choice(classes).name
        shutil.copytree(class_root(data / root / source), scratch / "source", ignore=lambda *_: [added])
        labels: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for class_folder in classes:
            images = list(find_images(class_folder))
            rng.shuffle(images)
            labels["second" if class_folder.name == added else "first"] += [
                (x, class_folder.name) for x in images[:3]
            ]
            for number, image in enumerate(images[3:]):
                if (part := ("first", "second", "test")[number % 3]) == "test":
                    labels[part].append((image, class_folder.name))
                elif (part, class_folder.name) != ("first", added):
                    (scratch / part).mkdir(exist_ok=True)
                    shutil.copy(image, scratch / part / f"{rng.getrandbits(64):x}{Path(image).suffix}")
        for part, rows in labels.items():
            write_table(scratch / f"{part}.csv", ("path", "label"), rows)

        def accuracy(out: str, month: str, labeled: list[str], **start: Any) -> float:
            files = [scratch / f"{part}.csv" for part in labeled]
            run = train(target=scratch / month, labeled=files, out=scratch / out, **start, **options)
            model = export(scratch / f"{out}.onnx", run, quiet=True).path
            # Of the best guess, as in the other tables, whether or not the image is marked as of no class.
            paths, truth = zip(*labels["test"], strict=True)
            answers = Classifier(model).predict(paths, top_k=1)
            return 100 * sum(x.label == y for x, y in zip(answers, truth, strict=True)) / len(truth)

        with_source: dict[str, Any] = {"source": scratch / "source", "new_classes": [added]}
        figures = {"The first month, less the new class": accuracy("a", "first", ["first"], **with_source)}
        figures["Again, with the source and every label"] = accuracy(
            "b", "second", ["first", "second"], **with_source
        )
        shutil.rmtree(scratch / "source")
        return figures | {
            "`--from`": accuracy("c", "second", ["second"], from_run=scratch / "a", new_classes=[added])
        }


TABLES = {"names": from_names, "from": from_run}


@click.command(cls=Command)
@click.argument("data", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--table", type=click.Choice(list(TABLES)), required=True)
@click.option(
    "--task", "tasks", multiple=True, type=click.Choice(list(EIGHT)), default=["office", "sketch", "aerial"]
)
@recipe_option
@model_size_option
@config_option
@device_option
def main(
    data: Path, table: str, tasks: tuple[str, ...], config: str | None, device: str, **flags: Any
) -> None:
    """DATA holds office31/, pacs/ and real/."""
    choices, chosen = gather_choices(config, flags), choose_device(device, Reporter())
    click.echo(f"{choices}, {describe(chosen)}")
    rows: dict[str, list[float]] = defaultdict(list)
    for name in tasks:
        for row, figure in TABLES[table](data, name, choices, chosen).items():
            rows[row].append(figure)
        click.echo(f"{name}: {' '.join(f'{x[-1]:.1f}' for x in rows.values())}", err=True)
    print_table(table, list(tasks), rows)


if __name__ == "__main__":
    main()
