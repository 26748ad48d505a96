"""bvcr-app"""

from pathlib import Path
from typing import Any

import click

from bvcr.cli.common import Command, config_option, device_option, model_option, once, require_extra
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
    help="Labelled images. With --target, turns on labelling.",
)
@click.option(
    "--target", metavar="DOMAIN|DIR", multiple=True, help="The images to label and adapt to. Repeatable."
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
@config_option
def main(**options: Any) -> None:
    """Classify images in the browser. With --source and --target, label them and adapt the model too."""
    if bool(options["source"]) != bool(options["target"]):
        raise UsageError("Labelling needs both --source and --target.")
    require_extra("app")
    if options["target"]:
        require_extra("train")
    from bvcr_app.server import serve

    serve(**options)
