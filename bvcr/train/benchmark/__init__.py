"""Tasks by methods by shots by backbones by seeds, each an ordinary run that is made once."""

import hashlib
import itertools
import os
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import bvcr
from bvcr.console import Reporter
from bvcr.errors import BvcrError, UsageError
from bvcr.train.benchmark.table import Experiment, Row, summarise, write_tables
from bvcr.train.benchmark.variants import VARIANTS
from bvcr.train.config.choices import gather_choices, resolve_settings
from bvcr.train.config.settings import Settings
from bvcr.train.config.unused import unused_settings
from bvcr.train.data import public
from bvcr.train.data.request import DEFAULT_SHOTS, resolve_request
from bvcr.train.pipeline import train
from bvcr.train.runs.folder import Run

DEFAULT_METHODS = ("st", "bvcr")


def benchmark(
    *,
    data: str,
    tasks: Sequence[str] = (),
    methods: Sequence[str] = (),
    shots: Sequence[int] = (),
    backbones: Sequence[str] = (),
    seeds: int = 3,
    splits: str | None = None,
    out: Path = Path("benchmark"),
    device: str = "auto",
    config: str | None = None,
    **flags: Any,
) -> list[Row]:
    """Make the runs that `out` lacks, and write its tables. A failed run is counted, and stops no other."""
    reporter, choices = Reporter(), gather_choices(config, flags)
    methods = methods or ([choices["method"]] if "method" in choices else DEFAULT_METHODS)
    if unknown := [method for method in methods if method not in VARIANTS]:
        raise UsageError(f"Unknown method '{unknown[0]}': use {', '.join(VARIANTS)}.")
    data_set = public.named(data) or (public.recognise(Path(data)) if os.path.isdir(data) else None)

    # Everything is resolved first, so that a mistake shows before hours of training and not after.
    planned = []
    ignored: dict[str, dict[str, None]] = {}
    for (sources, target), count in itertools.product(_tasks(tasks, data_set), shots or [DEFAULT_SHOTS]):
        arguments: dict[str, Any] = {
            "data": data,
            "source": sources,
            "target": target,
            "shots": count,
            "splits": splits,
        }
        request = resolve_request(**arguments, labeled=None, reporter=reporter)
        for backbone, method in itertools.product(backbones or [""], methods):
            own = choices | VARIANTS[method] | ({"backbone": backbone} if backbone else {})
            names = tuple(source.name for source in request.sources)
            experiment = Experiment(names, request.target.name, method, count, resolve_settings(own, "cpu"))
            for name in choices.keys() & unused_settings(experiment.settings).keys():
                ignored.setdefault(name, {})[method] = None
            planned.append((experiment, arguments | own, _digest(request, experiment.settings)))
    for name, ignoring in sorted(ignored.items()):
        reporter.say(f"The setting {name} is ignored by {', '.join(ignoring)}.")

    rows = []
    for number, (experiment, arguments, digest) in enumerate(planned, 1):
        runs = []
        for seed in range(seeds):
            title = f"{experiment.task} {experiment.method} {experiment.shots}-shot seed {seed}"
            run = Run(out / "runs" / f"{re.sub(r'[^A-Za-z0-9]+', '-', title)[-150:]}-{digest}")
            reporter.say(f"[{number}/{len(planned)}] {title}{': done before' if run.finished else ''}")
            try:
                if not run.finished:
                    options: dict[str, Any] = arguments | {"seed": seed, "device": device}
                    train(**options, out=run.path, resume=True, remember=False, reporter=_ProgressOnly())
                runs.append(run)
            except UsageError:
                raise
            except BvcrError as error:
                reporter.say(f"Failed: {error}")
        rows.append(summarise(experiment, runs, seeds - len(runs), data_set))
    write_tables(rows, out)
    return rows


class _ProgressOnly(Reporter):
    def say(self, message: str) -> None:
        pass


def _tasks(given: Sequence[str], data_set: str | None) -> list[tuple[tuple[str, ...], str]]:
    if given:
        parts = (task.rpartition(":") for task in given)
        return [(tuple(sources.split("+")) if sources else (), target) for sources, _, target in parts]
    if data_set is None:
        raise UsageError("Name a task, as in --task photo:sketch or --task photo+cartoon:sketch.")
    return public.DATA_SETS[data_set].default_tasks()


def _digest(request: object, settings: Settings) -> str:
    """Other settings or other code make other runs, so a table never mixes them."""
    return hashlib.sha256(ascii((request, settings, _code_digest())).encode()).hexdigest()[:8]


def _code_digest() -> str:
    code = hashlib.sha256(repr([version(name) for name in ("torch", "timm", "pillow")]).encode())
    for file in sorted(Path(bvcr.__file__).parent.rglob("*.py")):
        code.update(file.read_bytes())
    return code.hexdigest()
