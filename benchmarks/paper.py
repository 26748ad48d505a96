"""The `paper` recipe beside `st`, and beside the other readings of the paper, at a reduced size."""

import statistics
from pathlib import Path
from typing import Any

import click

from bvcr.cli.common import Command, device_option
from bvcr.console import Reporter
from bvcr.train.accel.devices import choose_device
from tasks import EIGHT, open_task, run_stages

TO_THE_LETTER = {
    "frozen_statistics": False,
    "ramp_share": 0,
    "learning_rate": 5e-4,
    "head_learning_rate": 5e-4,
}
ROWS: dict[str, dict[str, Any]] = {
    "st": {"method": "st"},
    "bvcr": {},
    "batch-statistics": {"frozen_statistics": False},
    "to-the-letter": TO_THE_LETTER,
}


@click.command(cls=Command)
@click.argument("data", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--task", type=click.Choice(list(EIGHT)), required=True)
@click.option("--row", "rows", multiple=True, type=click.Choice(list(ROWS)), help="Default: all.")
@click.option("--seeds", type=click.IntRange(min=1), default=3, show_default=True)
@click.option("--backbone", default="resnet18.tv_in1k", show_default=True)
@click.option("--image-size", type=int, default=64, show_default=True)
@click.option("--steps", type=int, default=1000, show_default=True)
@device_option
def main(data: Path, task: str, rows: tuple[str, ...], seeds: int, device: str, **flags: Any) -> None:
    """DATA holds office31/, pacs/ and real/. Each run has 3 labels for each class."""
    click.echo("| Row | Each seed | Mean |\n|---|---|---|")
    with open_task(
        data, EIGHT[task], {"recipe": "paper", **flags}, choose_device(device, Reporter())
    ) as bench:
        for row in rows or ROWS:
            runs = (bench.prepared(bench.with_shots(3, seed), seed, **ROWS[row]) for seed in range(seeds))
            found = [run_stages(run, bench.truth).metrics["accuracy"] or 0 for run in runs]
            click.echo(f"| {row} | {', '.join(f'{x:.1f}' for x in found)} | {statistics.mean(found):.1f} |")


if __name__ == "__main__":
    main()
