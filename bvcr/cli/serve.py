"""bvcr-serve"""

from functools import partial
from pathlib import Path

import click

from bvcr.cli.common import Command, device_option, host_option, importing, model_option


@click.command(cls=Command)
@model_option
@host_option
@click.option("--port", type=click.IntRange(1, 65535), default=8000, show_default=True)
@device_option
@click.option("--queue", type=click.IntRange(min=1), help="The most images that may wait. Default: 256.")
@click.option(
    "--workers",
    type=click.IntRange(min=1),
    help="Batches to run at once. Default: one for each core that the container allows.",
)
def main(model: Path, host: str, port: int, device: str, queue: int | None, workers: int | None) -> None:
    """Classify images over HTTP: POST /api/classify. /docs describes every route."""
    with importing("serve"):
        from bvcr.serving.routes import open_api_alone
        from bvcr.serving.server import serve

    serve(
        partial(open_api_alone, queue=queue),
        model=model,
        device=device,
        host=host,
        ports=range(port, port + 1),
        workers=workers,
    )
