"""One training run, from the user's arguments to a finished run folder."""

import hashlib
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bvcr.classifier import Prediction, rank_classes
from bvcr.console import Reporter
from bvcr.errors import BvcrError, ImageError, UsageError
from bvcr.images import load_image
from bvcr.results import Columns, write_file
from bvcr.train import messages, ranks
from bvcr.train.backbones import load_backbone
from bvcr.train.batches import Rows, schedule
from bvcr.train.data.listing import list_files
from bvcr.train.data.request import DataRequest, StrPath, StrPaths, as_list, resolve_request
from bvcr.train.data.task import Task, in_two_classes, split
from bvcr.train.devices import choose_device, describe, explained_out_of_memory, own_torch_state
from bvcr.train.fitting import Fitted, fit
from bvcr.train.inputs import read_images
from bvcr.train.loop import HISTORY_COLUMNS, summarise
from bvcr.train.recipes import gather_choices, override, resolve_settings
from bvcr.train.report import write_report
from bvcr.train.run_folder import Plan, Run
from bvcr.train.scoring import score
from bvcr.train.settings import Settings
from bvcr.train.tensor_files import write_tensors

_CHECK_IMAGES = 8


def train(
    *,
    target: StrPaths = None,
    source: StrPaths = None,
    data: StrPath | None = None,
    shots: int | None = None,
    labeled: StrPaths = None,
    splits: StrPath | None = None,
    out: StrPath | None = None,
    resume: bool | StrPath = False,
    device: str = "auto",
    config: StrPath | None = None,
    quiet: bool = False,
    reporter: Reporter | None = None,
    remember: bool = True,
    **settings: Any,
) -> Run:
    """Train a model, as bvcr-train does. Other keywords are settings, and win over `config`.

    Without `remember`, bvcr-export does not look for the run outside ./runs.
    Raises BvcrError, with a message for the user.
    """
    reporter = reporter or Reporter(quiet=quiet or not ranks.is_first())
    chosen_device = choose_device(device, reporter)
    choices = gather_choices(config, settings)
    source, target, labeled = as_list(source), as_list(target), as_list(labeled)

    def request() -> DataRequest:
        return resolve_request(
            data=data,
            source=source,
            target=target,
            shots=shots,
            labeled=labeled,
            splits=splits,
            reporter=reporter,
        )

    def decide() -> tuple[DataRequest, Settings, Run | None]:
        earlier = _run_to_resume(resume, folder, can_start=bool(target))
        if earlier is None:
            if folder:
                Run(folder).require_empty()
            new_settings = resolve_settings(choices, chosen_device.type)
            return request(), new_settings, None
        plan = earlier.plan
        names_data = source or target or labeled or any(given is not None for given in (data, shots, splits))
        if override(plan.settings, choices) != plan.settings or (names_data and request() != plan.data):
            raise UsageError(
                f"{earlier.path} was started with other arguments. Give --resume alone, or the same ones."
            )
        return plan.data, plan.settings, earlier

    folder = Path(out) if out else None
    with ranks.joined(chosen_device), explained_out_of_memory(), own_torch_state(chosen_device):
        chosen_data, chosen_settings, run = ranks.from_first(decide)
        if run is None or not ranks.from_first(lambda: bool(run and run.finished)):
            run = _train(chosen_data, chosen_settings, chosen_device, folder, run, reporter, remember)
        if ranks.is_first():
            reporter.say(messages.closing(chosen_data, run.metrics, run))
        return run


def _run_to_resume(resume: bool | StrPath, out: Path | None, *, can_start: bool) -> Run | None:
    if not resume:
        return None
    if resume is not True:
        return Run(Path(resume))
    run = Run(out) if out else Run.newest(finished=False)
    if run and run.plan_file.exists():
        return run
    if not can_start:
        raise UsageError(f"There is no unfinished run in {out or './runs'} to resume.")
    return None  # It was stopped before it wrote anything, so the same command starts it again.


def _train(
    data: DataRequest,
    settings: Settings,
    device: torch.device,
    out: Path | None,
    earlier: Run | None,
    reporter: Reporter,
    remember: bool,
) -> Run:
    started = time.monotonic()
    listing = list_files(data, settings, reporter)
    reporter.say(
        f"Loading {settings.backbone}, from {settings.weights or 'the model hub or its local cache'}."
    )
    backbone = load_backbone(
        settings.backbone,
        settings.image_size,
        settings.tuned_blocks,
        pretrained=True,
        weights=settings.weights,
    )
    with read_images(listing.paths, backbone, settings, reporter) as reader, ExitStack() as lock:
        digests, failures = reader.store.digests, reader.store.failures
        if failures:
            reporter.say(messages.skipped(failures))
        if twice := in_two_classes(listing, digests):
            reporter.say(messages.in_two_classes(twice))
        task, held_out = split(listing, digests, settings.seed)
        plan = Plan(
            data=data, settings=settings, classes=task.classes, fingerprint=_fingerprint(task, digests)
        )
        if ranks.from_first(lambda: plan) != plan:
            raise BvcrError(
                "This machine's images differ from the first machine's. Copy the same data to each."
            )

        def begin() -> Run:
            run = lock.enter_context(_claimed(plan, out, earlier))
            if remember:
                run.remember()
            _write_data(run, task, held_out, failures, settings.image_size)
            return run

        def finish() -> None:
            _write_model(run, task, fitted)
            metrics = score(fitted, task, held_out)
            metrics["images"]["skipped"] = len(failures)
            metrics |= {"sample": data.is_sample, "device": device.type}
            write_report(run, task, held_out, inputs, fitted, metrics)
            run.finish(metrics | {"seconds": round(time.monotonic() - started, 1)})

        run = ranks.from_first(begin)
        steps, _ = schedule(settings, Rows.of(task))
        reporter.say(messages.opening(data, settings, task, steps, describe(device), run))
        try:
            inputs = reader.inputs(task, device, reporter)
            fitted = fit(backbone, inputs, settings, device, run.checkpoint_file, reporter)
            ranks.from_first(finish)
        except KeyboardInterrupt:
            reporter.say(messages.interrupted(run))
            raise
    return run


@contextmanager
def _claimed(plan: Plan, out: Path | None, earlier: Run | None) -> Iterator[Run]:
    if earlier and earlier.plan != plan:
        raise BvcrError(f"The images or labels have changed since {earlier.path} began. Start a new run.")
    run = earlier or Run.create(out, plan.data.target.name)
    with run.locked():
        if not earlier:
            run.require_empty()  # Another run may have taken it while the images were read.
            run.write_plan(plan)
        yield run


def _fingerprint(task: Task, digests: Mapping[str, str]) -> str:
    content = [digests[path] for path in task.paths], list(task.source.values()), list(task.labelled.values())
    return hashlib.sha256(repr(content).encode()).hexdigest()


def _write_data(
    run: Run, task: Task, held_out: Mapping[str, int], failures: Mapping[str, str], size: int
) -> None:
    tables = {
        run.labels_file.name: task.labelled,
        "validation.csv": task.validation,
        "held_out.csv": held_out,
    }
    for name, labels in tables.items():
        run.write_table(
            name, ("path", "label"), sorted((path, task.classes[y]) for path, y in labels.items())
        )
    run.write_table("skipped.csv", ("path", "error"), failures.items())
    # Kept with the run, so that the exporter can check its work after the data has moved.
    pixels = []
    for path in task.paths[-_CHECK_IMAGES:]:
        try:
            pixels.append(load_image(path, size))
        except ImageError as error:
            raise BvcrError(f"{path} changed while it was being read: {error}") from error
    write_tensors(run.check_images_file, {"images": torch.from_numpy(np.stack(pixels))})


def _write_model(run: Run, task: Task, fitted: Fitted) -> None:
    write_tensors(run.weights_file, fitted.model.state_dict())
    run.write_table(
        "history.csv",
        ("step", *HISTORY_COLUMNS),
        (
            [int(step), *(None if math.isnan(x) else round(x, 5) for x in row)]
            for step, *row in summarise(fitted.history)
        ),
    )
    rows = dict(zip(task.pool, fitted.probabilities.numpy(), strict=True))
    predictions = (Prediction(path, rank_classes(rows[path], task.classes, 1)) for path in sorted(rows))
    write_file(predictions, run.predictions_file, Columns())
