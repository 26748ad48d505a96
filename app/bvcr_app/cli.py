"""bvcr-app"""

from pathlib import Path
from typing import Any

import click

from bvcr.cli.common import (
    Command,
    classes_option,
    config_option,
    device_option,
    from_option,
    model_option,
    once,
    require_extra,
)
from bvcr.errors import UsageError


@click.command(cls=Command)
@model_option
@click.option("--host", default="127.0.0.1", show_default=True, help="Beyond loopback, set BVCR_PASSWORD.")
@click.option("--port", type=click.IntRange(1, 65535), help="Default: the first free one from 7860.")
@device_option
@click.option(
    "--source",
    metavar="DOMAIN|DIR|CSV",
    multiple=True,
    help="Labelled images, as for bvcr-train.",
)
@click.option(
    "--target",
    metavar="DOMAIN|DIR",
    multiple=True,
    help="The images to label and adapt to. Turns on labelling. Repeatable.",
)
@click.option(
    "--labeled",
    type=click.Path(path_type=Path),
    multiple=True,
    callback=once,
    default=["labels.csv"],
    show_default=True,
    help="Where labels are kept.",
)
@from_option
@classes_option
@config_option
def main(**options: Any) -> None:
    """Classify images in the browser. With --target, label them and adapt the model too."""
    if not options["target"] and any(options[name] for name in ("source", "classes", "from_run")):
        raise UsageError("Labelling needs a --target.")
    require_extra("app")
    if options["target"]:
        require_extra("train")
    from bvcr_app.server import serve

    serve(**options)
