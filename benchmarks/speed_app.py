"""Sixteen clients at once on the app's HTTP API, beside bvcr-predict on the same files."""

import csv
import io
import json
import re
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import numpy as np

from bvcr.cli.common import Command
from timing import bvcr, hardware, python


@click.command(cls=Command)
@click.argument("model", type=click.Path(exists=True))
@click.argument("folder", type=click.Path(exists=True, file_okay=False))
def main(model: str, folder: str) -> None:
    start = time.perf_counter()
    rows = list(csv.DictReader(io.StringIO(python(*bvcr("predict"), folder, "--model", model))))
    command_rate = len(rows) / (time.perf_counter() - start)
    click.echo(
        f"{hardware('gradio')}\n\n| Interface | Images a second | Latency, median | 95th | Same answers |"
    )
    click.echo(f"|---|---|---|---|---|\n| `bvcr-predict` | {command_rate:.1f} | | | |")
    with subprocess.Popen(
        [sys.executable, *bvcr("app"), "--model", model], stderr=subprocess.PIPE, text=True
    ) as app:
        assert app.stderr
        try:
            url = next(found[0] for line in app.stderr if (found := re.search(r"http://127\S+", line)))
            for clients in (1, 16):
                click.echo(load(f"{url}api/classify", rows, clients))
        finally:
            app.terminate()


def load(url: str, rows: list[dict[str, str]], clients: int) -> str:
    def ask(row: dict[str, str]) -> tuple[float, bool]:
        asked = time.perf_counter()
        with urllib.request.urlopen(url, Path(row["path"]).read_bytes()) as reply:
            answer = json.load(reply)
        same = (answer["label"], round(answer["confidence"], 4)) == (row["label"], float(row["confidence"]))
        return 1000 * (time.perf_counter() - asked), same

    start = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        latencies, same = zip(*pool.map(ask, rows), strict=True)
    rate, (median, slow) = len(rows) / (time.perf_counter() - start), np.percentile(latencies, [50, 95])
    figures = f"{rate:.1f} | {median:.0f} ms | {slow:.0f} ms | {sum(same)} of {len(rows)}"
    return f"| HTTP, {clients} client(s) | {figures} |"


if __name__ == "__main__":
    main()
