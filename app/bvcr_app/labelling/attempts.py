"""The run folders of trainings that failed, or that the app's end cut short."""

import shutil
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from bvcr.results import read_table, write_table
from bvcr.train import Run
from bvcr_app.labelling.journal import Journal
from bvcr_app.labelling.project import Project


class Attempts:
    def __init__(self, project: Project, journal: Journal, lock: AbstractContextManager[object]) -> None:
        self._project, self._journal, self._lock = project, journal, lock

    def kept(self) -> list[Run]:
        """Those that hold work and gave no model, the newest last."""
        served = {entry["folder"] for entry in self._journal["run"]}
        folders = (self._project.path_of(name) for name in self._journal["attempt"] if name not in served)
        return [run for run in map(Run, map(Path, folders)) if holds_work(run)]

    def newest_with(self, labels: Mapping[str, str]) -> Run | None:
        for run in reversed(self.kept()):
            with suppress(OSError, KeyError):
                if {row["path"]: row["label"] for row in read_table(labels_of(run))} == labels:
                    return run
        return None

    def begin(self, target_name: str, labels: Mapping[str, str]) -> Run:
        run = Run(Run.create(None, target_name).path.resolve())
        with self._lock:
            self._journal.add("attempt", self._project.name_of(str(run.path)))
        write_table(labels_of(run), ("path", "label"), labels.items())
        return run


def labels_of(run: Run) -> Path:
    """Labelling goes on meanwhile, and a run can be resumed only on the labels that it began with."""
    return run.path.with_name(f"{run.path.name}.csv")


def holds_work(run: Run) -> bool:
    return run.finished or run.checkpoint_file.exists()


def discard(run: Run) -> None:
    shutil.rmtree(run.path)
    labels_of(run).unlink(missing_ok=True)
