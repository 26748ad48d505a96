"""A run on disk. docs/formats.md describes each file."""

import hashlib
import itertools
import json
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, cast

import filelock
from pydantic import TypeAdapter

from bvcr.errors import BvcrError, UsageError, refuse_newer_format
from bvcr.files import replacing
from bvcr.results import read_table
from bvcr.shell import command_line
from bvcr.train.config.settings import Settings
from bvcr.train.config.unused import unused_settings
from bvcr.train.data.request import DataRequest, as_list
from bvcr.train.features.cache import cache_location
from bvcr.train.judge.metrics import Metrics

FORMAT_VERSION = 5
RUNS = Path("runs")
_REMEMBERED = 20
# For the settings that have no default of their own, and that a run may leave unread.
_STAND_INS = {"cached_views": 0, "learning_rate": 0, "pool_batch_size": 32, "threshold": 0.8}


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What a run was asked to do, and on which images."""

    data: DataRequest
    settings: Settings
    classes: list[str]
    fingerprint: str
    """A digest of the images and training labels, which --resume must find unchanged."""


_PLAN = TypeAdapter(Plan)


@dataclass(frozen=True)
class Run:
    path: Path

    @classmethod
    def create(cls, out: Path | None, target_name: str) -> Self:
        if out is not None:
            out.mkdir(parents=True, exist_ok=True)
            return cls(out)
        stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{re.sub(r'[^A-Za-z0-9]+', '-', target_name)[:40]}".rstrip(
            "-"
        )
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        while True:
            try:
                (path := RUNS / next(names)).mkdir(parents=True)
            except FileExistsError:
                if not RUNS.is_dir():
                    raise
            else:
                return cls(path)

    @classmethod
    def newest(cls, *, finished: bool) -> Self | None:
        """Among the runs in ./runs, in the current folder, and started from it."""
        folders = {x.resolve(): x for x in [*_started_here(), *RUNS.glob("*"), *Path().glob("*")]}
        runs = [cls(folder) for folder in folders.values() if os.path.isfile(cls(folder).plan_file)]
        return max(
            (run for run in runs if run.finished == finished), key=lambda run: run.last_change, default=None
        )

    def remember(self) -> None:
        """So that `newest` finds it from the current folder, wherever it lies."""
        if Path(os.path.abspath(self.path)).parent not in (Path.cwd(), RUNS.absolute()):
            places = dict.fromkeys([self.path.absolute(), *_started_here()])
            _write_json(_started_here_file(), {"runs": list(places)[:_REMEMBERED]})

    @property
    def last_change(self) -> int:
        return (self.metrics_file if self.finished else self.plan_file).stat().st_mtime_ns

    @property
    def resume_command(self) -> str:
        return f"bvcr-train --resume {command_line(self.path)}"

    @property
    def plan_file(self) -> Path:
        return self.path / "run.json"

    @property
    def metrics_file(self) -> Path:
        """Written after the model and the tables: a run that has it is finished."""
        return self.path / "metrics.json"

    @property
    def weights_file(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def labels_file(self) -> Path:
        return self.path / "labeled.csv"

    @property
    def validation_file(self) -> Path:
        return self.path / "validation.csv"

    @property
    def held_out_file(self) -> Path:
        return self.path / "held_out.csv"

    @property
    def skipped_file(self) -> Path:
        return self.path / "skipped.csv"

    @property
    def seen_file(self) -> Path:
        return self.path / "seen.txt"

    @property
    def memory_file(self) -> Path:
        return self.path / "memory.safetensors"

    @property
    def pretrained_folder(self) -> Path:
        return self.path / "pretrained"

    @property
    def unknown_groups_file(self) -> Path:
        return self.path / "unknown_groups.csv"

    @property
    def doubts_file(self) -> Path:
        return self.path / "doubts.csv"

    @property
    def doubts(self) -> list[dict[str, str]]:
        """The rows of that file. A run of format 3 or earlier has none."""
        return read_table(self.doubts_file) if self.doubts_file.exists() else []

    @property
    def history_file(self) -> Path:
        return self.path / "history.csv"

    @property
    def findings_file(self) -> Path:
        return self.path / "findings.safetensors"

    @property
    def predictions_file(self) -> Path:
        return self.path / "predictions.csv"

    @property
    def report_file(self) -> Path:
        return self.path / "report.html"

    @property
    def check_images_file(self) -> Path:
        return self.path / "check_images.safetensors"

    @property
    def checkpoint_file(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def finished(self) -> bool:
        return self.metrics_file.is_file()

    @property
    def metrics(self) -> Metrics:
        metrics = _read_json(self.metrics_file)
        if missing := Metrics.__required_keys__ - metrics.keys():
            raise BvcrError(f"{self.metrics_file} is damaged: it has no {min(missing)}.")
        return cast(Metrics, metrics)

    @property
    def plan(self) -> Plan:
        if not self.plan_file.is_file():
            raise BvcrError(f"{self.path} is not a run folder: it has no {self.plan_file.name}.")
        fields = _read_json(self.plan_file)
        try:
            refuse_newer_format(self.path, version := fields.pop("format_version"), FORMAT_VERSION)
            if version < 3:  # It had one target, and at most one place for its labels.
                data = fields["data"]
                data["targets"], data["labeled"] = [data.pop("target")], as_list(data.get("labeled"))
            if version > 2:  # It leaves out the settings that were not read.
                fields["settings"] = _STAND_INS | fields["settings"]
            return _PLAN.validate_python(fields)
        except (KeyError, TypeError, ValueError) as error:
            raise BvcrError(f"{self.plan_file} is damaged, or is not from bvcr-train.") from error

    def require_finished(self) -> None:
        if not self.finished:
            raise BvcrError(f"{self.path} is unfinished. To finish it: {self.resume_command}")

    def require_empty(self) -> None:
        if self.path.exists() and (
            not self.path.is_dir() or any(not _is_scratch(entry) for entry in self.path.iterdir())
        ):
            raise UsageError(
                f"{self.path} is in use. Choose another --out, or --resume it if it is unfinished."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout as error:
            raise BvcrError(f"Another process is training {self.path}.") from error
        with lock:
            for draft in self.path.glob(".*.part"):  # Left by a killed run.
                draft.unlink()
            yield

    def write_plan(self, plan: Plan) -> None:
        used = _PLAN.dump_python(plan, exclude={"settings": set(unused_settings(plan.settings))})
        _write_json(self.plan_file, {"format_version": FORMAT_VERSION, **used})

    def finish(self, metrics: Metrics) -> None:
        _write_json(self.metrics_file, metrics)
        self.checkpoint_file.unlink(missing_ok=True)


def _started_here_file() -> Path:
    return cache_location() / "runs" / f"{hashlib.sha256(os.getcwdb()).hexdigest()[:16]}.json"


def _started_here() -> list[Path]:
    try:
        return [Path(path) for path in _read_json(_started_here_file())["runs"]]
    except (BvcrError, KeyError, TypeError):
        return []


def _is_scratch(entry: Path) -> bool:
    return entry.name == ".lock" or entry.match(".*.part")


def _write_json(path: Path, fields: Mapping[str, Any]) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps(fields, indent=2, default=os.fspath) + "\n")


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise BvcrError(f"{path} is missing or damaged: {error}") from error
