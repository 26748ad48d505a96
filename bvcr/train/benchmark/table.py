"""Finished runs as one table, beside the published figures."""

import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bvcr.console import printable
from bvcr.files import replacing
from bvcr.results import Cell, write_table
from bvcr.train.benchmark.published import Figure, published
from bvcr.train.config.choices import resolve_settings
from bvcr.train.config.settings import Settings
from bvcr.train.runs.folder import Plan, Run

Row = dict[str, Cell]

_BUDGET = ("image_size", "steps", "epochs", "batch_size", "pool_batch_size")
_MINIDOMAINNET = {"image_size": 96, "steps": 60_000, "batch_size": 128, "pool_batch_size": 256}
_OFFICE_HOME = {"batch_size": 32, "pool_batch_size": 32}


@dataclass(frozen=True)
class Experiment:
    """A row of the table."""

    sources: tuple[str, ...]
    target: str
    method: str
    shots: int
    settings: Settings

    @property
    def task(self) -> str:
        return f"{'+'.join(self.sources)}→{self.target}"


def summarise(experiment: Experiment, runs: Sequence[Run], failed: int, data_set: str | None) -> Row:
    accuracies = [accuracy for run in runs if (accuracy := run.metrics["accuracy"]) is not None]
    settings, domains = experiment.settings, [*experiment.sources, experiment.target]
    figure = (
        published(data_set, domains, experiment.shots, experiment.method, settings.backbone)
        if data_set
        else None
    )
    return {
        "task": experiment.task,
        "shots": experiment.shots,
        "method": experiment.method,
        "backbone": settings.backbone,
        "mean": round(statistics.mean(accuracies), 2) if accuracies else None,
        "spread": round(statistics.stdev(accuracies), 2) if accuracies[1:] else None,
        "seeds": len(accuracies),
        "failed": failed,
        "published": figure and figure.accuracy,
        "published_in": figure and f"{figure.origin}, {figure.backbone}",
        "differences": _differences(runs[0].plan, figure, data_set) if figure and runs else None,
    }


def _differences(plan: Plan, figure: Figure, data_set: str | None) -> str:
    ours = plan.settings
    budget = _MINIDOMAINNET if ours.method == "cmsda" else _OFFICE_HOME if data_set == "office-home" else {}
    theirs = resolve_settings({"recipe": "paper", "backbone": figure.backbone, **budget}, "cpu")
    compared = ("backbone", *_BUDGET) if ours.recipe == "paper" else ("backbone", "recipe")
    found = [
        f"{name} {getattr(ours, name)}" for name in compared if getattr(ours, name) != getattr(theirs, name)
    ]
    if plan.data.splits is None or ours.method == "cmsda":
        found.append("another split")
    return ", ".join(found) or "none"


def markdown(rows: Sequence[Row]) -> str:
    lines = [["Task", "Shots", "Method", "Backbone", "Accuracy", "Seeds", "Published", "Ours differs in"]]
    for row in rows:
        accuracy = " ± ".join(f"{row[name]:.1f}" for name in ("mean", "spread") if row[name] is not None)
        lines.append(
            [
                *(str(row[name]) for name in ("task", "shots", "method", "backbone")),
                accuracy,
                f"{row['seeds']}" + (f", and {row['failed']} failed" if row["failed"] else ""),
                f"{row['published']} ({row['published_in']})" if row["published"] else "",
                str(row["differences"] or ""),
            ]
        )
    head, *body = ("| " + " | ".join(map(_escape, line)) + " |\n" for line in lines)
    return "".join([head, "|---" * len(lines[0]) + "|\n", *body])


def write_tables(rows: Sequence[Row], folder: Path) -> None:
    with replacing(folder / "results.md") as draft:
        draft.write_text(markdown(rows), encoding="utf-8")
    write_table(folder / "results.csv", rows[0].keys(), (row.values() for row in rows))


def _escape(cell: str) -> str:
    return re.sub(r"[\\|<>\[\]*`&]", r"\\\g<0>", printable(cell).replace("\n", " "))
