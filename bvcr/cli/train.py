"""bvcr-train"""

from typing import Any

import click

from bvcr.cli.common import (
    Command,
    classes_option,
    config_option,
    device_option,
    from_option,
    importing,
    model_size_option,
    new_class_option,
    once,
    recipe_option,
    teacher_option,
    teacher_weights_option,
    weights_option,
)
from bvcr.train.config.methods import METHODS


@click.command(cls=Command)
@click.option(
    "--target",
    metavar="DOMAIN|DIR",
    multiple=True,
    help="The images to adapt to. A folder may be flat and unlabelled. Repeatable.",
)
@click.option(
    "--source",
    metavar="DOMAIN|DIR|CSV",
    multiple=True,
    help="Labelled images: class folders or a label file. Repeatable. Default: the root's other domains.",
)
@click.option(
    "--data",
    metavar="DIR|NAME",
    multiple=True,
    callback=once,
    help="A root of domains, or office31, office-home, domainnet or pacs. Default: ./data, else a sample.",
)
@click.option(
    "--labeled",
    metavar="DIR|CSV",
    multiple=True,
    help="Labelled target images: class folders, or a CSV of path,label. Repeatable.",
)
@from_option
@classes_option
@new_class_option
@click.option(
    "--shots", type=int, help="Draw this many labels for each class from the target's folders. Default: 3."
)
@click.option(
    "--splits",
    metavar="DIR",
    multiple=True,
    callback=once,
    help="A folder of standard SSDA lists, to take the split from.",
)
@recipe_option
@model_size_option
@click.option(
    "--method",
    type=click.Choice(list(METHODS)),
    help="Default: bvcr. st trains on the labels alone.",
)
@click.option(
    "--backbone", metavar="NAME", help="Instead of a size: resnet34, vgg16, alexnet or any timm model."
)
@weights_option
@teacher_option
@teacher_weights_option
@click.option("--image-size", type=int, help="Default: set by the model size, else 224.")
@click.option("--steps", type=int, help="Default: set by the recipe.")
@click.option("--seed", type=int, help="Default: 123.")
@device_option
@click.option("--out", metavar="DIR", help="The run folder. Default: a new one in ./runs.")
@click.option(
    "--resume",
    metavar="[DIR]",
    is_flag=False,
    flag_value="",
    help="Go on with DIR, --out, or the newest unfinished run.",
)
@config_option
def main(resume: str | None, **options: Any) -> None:
    """Adapt a classifier from labelled source images to a target with few labels.

    \b
    bvcr-train --target clipart --shots 3
    bvcr-train --source catalogue/ --target field/ --labeled few/
    bvcr-train --from runs/RUN --target next-month/
    bvcr-train --classes mug,lamp,chair --target field/
    """
    with importing("train"):
        from bvcr.train import train

    train(resume=resume or resume is not None, **options)
