"""From the labels so far to a served model, and the answers for the whole target."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from bvcr import Classifier
from bvcr.errors import OtherArgumentsError, OtherImagesError
from bvcr.files import replacing
from bvcr.folders import find_images
from bvcr.results import Columns, read_table, write_rows
from bvcr.serving.served import Served
from bvcr.train import Run, train
from bvcr.train.data.request import DataRequest
from bvcr_app.labelling.attempts import Attempts, discard, holds_work, labels_of
from bvcr_app.labelling.jobs import Cancelled, Job
from bvcr_export import export

ANSWERS = "answers.csv"


def train_and_serve(
    request: DataRequest,
    labels: Mapping[str, str],
    choices: Mapping[str, Any],
    served: Served,
    job: Job,
    attempts: Attempts,
    *,
    keep: bool,
) -> Run:
    """With `keep`, the model file that is replaced is kept in the run's folder."""

    def carry_out(run: Run) -> Run:
        try:
            train(
                source=request.sources,
                target=request.targets,
                labeled=labels_of(run) if labels else None,
                shots=None if labels else 0,
                out=run.path,
                resume=True,
                device=served.device,
                reporter=job,
                **choices,
            )
            _serve(run, request, served, job, keep=keep)
        except BaseException as error:
            if (isinstance(error, Cancelled) and not job.is_closing) or not holds_work(run):
                discard(run)
            raise
        return run

    if earlier := attempts.newest_with(labels):
        with suppress(OtherArgumentsError, OtherImagesError):
            return carry_out(earlier)
    return carry_out(attempts.begin(request.target.name, labels))


def _serve(run: Run, request: DataRequest, served: Served, job: Job, *, keep: bool) -> None:
    folder = run.path
    job.stage("Exporting the model…")
    classifier = Classifier(
        exported := export(folder / "model.onnx", run, quiet=True).path, device=served.device
    )
    _write_answers(run, request, classifier, job)
    if keep and served.file.exists():
        shutil.copyfile(served.file, folder / "replaced.onnx")
    with replacing(served.file) as draft:
        shutil.move(exported, draft)
    served.refresh()


def _write_answers(run: Run, request: DataRequest, classifier: Classifier, job: Job) -> None:
    """The run has classified the pool, which leaves the labelled images and any that cannot be read."""
    rows: dict[str, Mapping[str, Any]] = {row["path"]: row for row in read_table(run.predictions_file)}
    names = {x: os.path.relpath(x, folder.parent) for folder in request.targets for x in find_images(folder)}
    rest, columns = [path for path in names if path not in rows], Columns()
    for answer in job.track(classifier.stream(rest, top_k=1), "Classifying the labelled images", len(rest)):
        rows[str(answer.path)] = columns.row(answer)
    table = ({**rows[path], "path": name}.values() for path, name in names.items())
    # Without the byte-order mark, Excel does not read UTF-8.
    with Path(run.path, ANSWERS).open(
        "w", encoding="utf-8-sig", errors="surrogateescape", newline=""
    ) as stream:
        write_rows([columns.names(), *table], stream)
