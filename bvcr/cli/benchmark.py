"""bvcr-benchmark"""

from pathlib import Path
from typing import Any

import click

from bvcr.cli.common import (
    Command,
    config_option,
    device_option,
    importing,
    once,
    recipe_option,
    teacher_option,
    teacher_weights_option,
    weights_option,
)
from bvcr.errors import BvcrError


@click.command(cls=Command)
@click.option(
    "--data",
    metavar="DIR|NAME",
    multiple=True,
    callback=once,
    required=True,
    help="A root of domains, or office31, office-home, domainnet or pacs.",
)
@click.option(
    "--task", "tasks", metavar="SOURCE[+SOURCE]:TARGET", multiple=True, help="Default: the data set's own."
)
@click.option(
    "--method",
    "methods",
    multiple=True,
    help="A method, or an ablation such as bvcr-no-inter. Default: st and bvcr.",
)
@click.option("--shots", type=click.IntRange(min=0), multiple=True, help="Default: 3.")
@click.option("--backbone", "backbones", metavar="NAME", multiple=True, help="Default: the recipe's.")
@click.option("--seeds", type=click.IntRange(min=1), default=3, show_default=True, help="How many, from 0.")
@click.option("--splits", metavar="DIR", help="A folder of standard SSDA lists.")
@recipe_option
@weights_option
@teacher_option
@teacher_weights_option
@click.option("--image-size", type=int)
@click.option("--steps", type=int)
@config_option
@device_option
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default="benchmark",
    show_default=True,
    help="For the runs and tables.",
)
def main(out: Path, **options: Any) -> None:
    """Run every combination of the repeatable --task, --method, --shots and --backbone, for each seed.

    Finished runs are skipped. The table goes to standard output, results.md and results.csv.
    """
    with importing("train"):
        from bvcr.train.benchmark import benchmark
        from bvcr.train.benchmark.table import markdown

    rows = benchmark(out=out, **options)
    click.echo(markdown(rows), nl=False)
    if any(row["failed"] for row in rows):
        raise BvcrError("Some runs failed: see the messages above.")
