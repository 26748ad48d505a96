"""What the speed benchmarks share: taking turns, and printing a row with its spread and hardware."""

import platform
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import click

from bvcr.parallel import core_count


def hardware(*libraries: str) -> str:
    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = next(iter(re.findall(r"model name\s*: (.*)", info)), platform.processor())
    flags = [
        flag
        for flag in ("avx2", "avx512f", "avx512_vnni", "avx_vnni", "avx512_bf16", "amx_bf16")
        if flag in info
    ]
    versions = ", ".join(f"{library} {version(library)}" for library in libraries)
    return f"{core_count()} cores of {name} ({', '.join(flags)}); {versions}"


def timed(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def python(*arguments: object, environment: Mapping[str, str] | None = None) -> str:
    """Run a whole process, and return what it printed."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, env=environment, check=False
    )
    if done.returncode:
        raise click.ClickException(done.stderr)
    return done.stdout


def bvcr(command: str) -> tuple[str, str]:
    """The arguments for `python` that do what the installed bvcr-COMMAND does."""
    module = {"export": "bvcr_export.cli", "app": "bvcr_app.cli"}.get(command, f"bvcr.cli.{command}")
    return "-c", f"from {module} import main; main()"


def in_turns(jobs: Mapping[str, Callable[[], float]], repeats: int) -> dict[str, list[float]]:
    """Each job returns its seconds. Taking turns spreads the machine's moods over all of them."""
    rounds = [[job() for job in jobs.values()] for _ in range(repeats)]
    return {name: [each[number] for each in rounds] for number, name in enumerate(jobs)}


def spread(seconds: Sequence[float]) -> str:
    scale, unit = (1000, "ms") if max(seconds) < 0.1 else (1, "s")
    low, middle, high = (scale * pick(seconds) for pick in (min, statistics.median, max))
    return f"{middle:.3g} {unit}" + (f" ({low:.3g} to {high:.3g})" if seconds[1:] else "")


def print_row(work: str, baseline: Sequence[float], ours: Sequence[float]) -> None:
    ratio = statistics.median(baseline) / statistics.median(ours)
    click.echo(f"| {work} | {spread(baseline)} | {spread(ours)} | {ratio:.2f} |")


def print_header(*libraries: str) -> None:
    click.echo(f"{hardware(*libraries)}\n\n| Work | Baseline | bvcr | Speed-up |\n|---|---|---|---|")
