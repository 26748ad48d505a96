"""bvcr-suggest"""

from typing import Any

import click

from bvcr.cli.common import (
    Command,
    classes_option,
    config_option,
    device_option,
    importing,
    new_class_option,
    once,
    teacher_option,
    teacher_weights_option,
    weights_option,
)


@click.command(cls=Command)
@click.option(
    "--source",
    metavar="DOMAIN|DIR|CSV",
    multiple=True,
    help="Labelled images: class folders or a label file. Repeatable.",
)
@click.option("--target", metavar="DOMAIN|DIR", multiple=True, help="The images to choose from. Repeatable.")
@click.option(
    "--data", metavar="DIR|NAME", multiple=True, callback=once, help="A root of domains, as for bvcr-train."
)
@click.option("--run", metavar="DIR", help="Choose the next batch for this run, from its images and labels.")
@click.option("--count", type=click.IntRange(min=1), help="Default: 3 for each class.")
@click.option(
    "--output",
    metavar="FILE.csv",
    default="labels.csv",
    show_default=True,
    help="If it exists, it is added to.",
)
@classes_option
@new_class_option
@click.option("--backbone", metavar="NAME", help="Default: siglip2-b.")
@weights_option
@teacher_option
@teacher_weights_option
@click.option("--image-size", type=int, help="Default: 224.")
@click.option("--seed", type=int, help="Default: 123.")
@config_option
@device_option
def main(**options: Any) -> None:
    """Choose the target images most worth labelling, and list them in a CSV with the model's guesses.

    Fill in its label column, then pass it to bvcr-train --labeled.
    """
    with importing("train"):
        from bvcr.train import suggest

    suggest(**options)
