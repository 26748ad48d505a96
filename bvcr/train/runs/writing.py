"""Filling a run folder: its plan once the data is prepared, and its results as the last stage."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

from bvcr.classifier import Prediction, rank_classes
from bvcr.console import Reporter
from bvcr.errors import BvcrError, OtherImagesError
from bvcr.files import replacing
from bvcr.folders import NO_CLASS
from bvcr.results import Columns, write_file, write_table
from bvcr.seen_images import SeenImages
from bvcr.train.accel import ranks
from bvcr.train.config.unused import takes_teacher
from bvcr.train.judge.doubts import NEAREST, Doubt
from bvcr.train.judge.metrics import Metrics
from bvcr.train.judge.stage import Judgement
from bvcr.train.models.tensor_files import write_tensors
from bvcr.train.prepared import Prepared
from bvcr.train.refine.stage import Refined
from bvcr.train.runs import messages
from bvcr.train.runs.findings import gather_findings
from bvcr.train.runs.folder import Plan, Run
from bvcr.train.runs.kept_weights import keep_weights
from bvcr.train.runs.order import Order
from bvcr.train.runs.remembering import to_keep
from bvcr.train.teachers.teacher import Teacher

_CHECK_IMAGES = 8


@contextmanager
def opened_run(order: Order, prepared: Prepared, reporter: Reporter) -> Iterator[Run]:
    """A locked folder that holds the plan and the data's tables, and from which a stopped run can go on."""
    plan = Plan(
        data=order.data,
        settings=prepared.settings,
        classes=prepared.task.classes,
        fingerprint=prepared.fingerprint,
    )
    if ranks.from_first(lambda: plan) != plan:
        raise BvcrError("This machine's images differ from the first machine's. Copy the same data to each.")
    with ExitStack() as lock:
        run = ranks.from_first(lambda: _claim(order, plan, lock))
        ranks.from_first(lambda: _write_data(run, prepared))
        try:
            yield run
        except KeyboardInterrupt:
            reporter.say(messages.interrupted(run))
            raise


def _claim(order: Order, plan: Plan, lock: ExitStack) -> Run:
    earlier = order.earlier
    if earlier and (earlier.plan.fingerprint, earlier.plan.classes) != (plan.fingerprint, plan.classes):
        raise OtherImagesError(
            f"The images or labels have changed since {earlier.path} began. Start a new run."
        )
    run = earlier or Run.create(order.out, plan.data.target.name)
    lock.enter_context(run.locked())
    if not earlier:
        run.require_empty()  # Another run may have taken it while the images were read.
    run.write_plan(plan)
    if order.remember:
        run.remember()
    return run


def _write_labels(file: Path, labels: Mapping[str, int], classes: list[str]) -> None:
    write_table(file, ("path", "label"), sorted((path, classes[y]) for path, y in labels.items()))


def _write_data(run: Run, prepared: Prepared) -> None:
    task = prepared.task
    labels = task.labelled | dict.fromkeys(task.no_class, -1)
    on_disk = {path: label for path, label in labels.items() if path not in prepared.remembered}
    _write_labels(run.labels_file, on_disk, [*task.classes, NO_CLASS])
    _write_labels(run.validation_file, task.validation, task.classes)
    write_table(run.skipped_file, ("path", "error"), prepared.bank.store.failures.items())
    digests, rows = prepared.digests, prepared.training_rows
    labelled = digests[: len(task.paths) - len(task.pool)]
    seen = SeenImages.of(labelled, (digests[row] for row in rows.pool.tolist()))
    if prepared.memory:
        seen = seen.joined(SeenImages.decode(prepared.memory.run.seen_file.read_text("ascii", "replace")))
    with replacing(run.seen_file) as draft:
        draft.write_text(seen.encode())
    # Kept with the run, so that the exporter can check its work after the data has moved.
    write_tensors(run.check_images_file, {"images": prepared.last_pixels(_CHECK_IMAGES)})


def _write_doubts(file: Path, prepared: Prepared, doubts: Sequence[Doubt]) -> None:
    task, paths, labels = prepared.task, prepared.task.paths, prepared.rows.labels

    def with_label(row: int) -> tuple[str, str]:
        return paths[row], task.classes[labels[row]]

    def cells(doubt: Doubt) -> list[str]:
        domain = "source" if doubt.row < len(task.source) else "target"
        examples = [cell for row in doubt.nearest for cell in with_label(row)]
        examples += [""] * (2 * NEAREST - len(examples))
        return [*with_label(doubt.row), task.classes[doubt.answer], f"{doubt.chance:.2f}", domain, *examples]

    nearest = (f"nearest_{number + 1}{part}" for number in range(NEAREST) for part in ("", "_label"))
    write_table(file, ("path", "label", "answer", "chance_wrong", "domain", *nearest), map(cells, doubts))


def write_results(
    run: Run,
    prepared: Prepared,
    teacher: Teacher | None,
    refined: Refined,
    judgement: Judgement,
    held_out: Mapping[str, int],
    metrics: Metrics,
) -> None:
    task = prepared.task
    _write_labels(run.held_out_file, held_out, task.classes)
    write_tensors(run.weights_file, refined.model.state_dict() | {"smoothing": refined.model.smoothing})
    write_table(run.history_file, ("step", *refined.history.columns), refined.history.summary())
    order = sorted(range(len(task.pool)), key=task.pool.__getitem__)
    probabilities = judgement.probabilities.numpy()
    unknown = [None] * len(order) if judgement.unknown is None else judgement.unknown.tolist()
    answers = (
        Prediction(task.pool[at], rank_classes(probabilities[at], task.classes, 1), unknown=unknown[at])
        for at in order
    )
    write_file(answers, run.predictions_file, Columns())
    _write_doubts(run.doubts_file, prepared, judgement.doubts)
    paths, groups = task.paths, enumerate(judgement.unknown_groups, 1)
    grouped = ((paths[row], number) for number, rows in groups for row in rows.tolist())
    write_table(run.unknown_groups_file, ("path", "group"), grouped)
    if teacher and judgement.features is not None and takes_teacher(prepared.settings):
        write_tensors(run.memory_file, to_keep(prepared, teacher, judgement.features)._asdict())
        keep_weights(run, prepared.settings)
    findings = gather_findings(prepared, refined.model, judgement, torch.tensor(order))
    write_tensors(run.findings_file, findings._asdict())
    run.finish(metrics)
