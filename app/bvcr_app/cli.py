"""bvcr-app"""

from functools import partial
from pathlib import Path
from typing import Any

import click

from bvcr.cli.common import (
    Command,
    classes_option,
    config_option,
    device_option,
    from_option,
    host_option,
    importing,
    model_option,
    once,
)
from bvcr.errors import UsageError

_PORTS = range(7860, 7960)


@click.command(cls=Command)
@model_option
@host_option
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
def main(model: Path, host: str, port: int | None, device: str, **options: Any) -> None:
    """Classify images in the browser. With --target, label them and adapt the model too."""
    if not options["target"] and any(options[name] for name in ("source", "classes", "from_run")):
        raise UsageError("Labelling needs a --target.")
    with importing("app", *(["train"] if options["target"] else [])):
        from bvcr.serving.server import serve
        from bvcr_app.application import open_app

    ports, labelling = range(port, port + 1) if port else _PORTS, bool(options["target"])
    serve(
        partial(open_app, **options), model=model, device=device, host=host, ports=ports, labelling=labelling
    )
