"""bvcr-app"""

from pathlib import Path

import click

from bvcr.cli.common import Command, device_option, model_option, require_extra


@click.command(cls=Command)
@model_option
@click.option("--host", default="127.0.0.1", show_default=True, help="Beyond loopback, set BVCR_PASSWORD.")
@click.option("--port", type=click.IntRange(1, 65535), help="Default: the first free one from 7860.")
@device_option
def main(model: Path, host: str, port: int | None, device: str) -> None:
    """Classify images in the browser."""
    require_extra("app")
    from bvcr_app.server import serve

    serve(model, host, port, device)
