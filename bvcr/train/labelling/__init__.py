"""Suggesting which target images to label next."""

import dataclasses
from pathlib import Path
from typing import Any

from bvcr.classifier import Prediction
from bvcr.console import Reporter
from bvcr.errors import BvcrError, UsageError
from bvcr.files import StrPath
from bvcr.labels.label_file import LabelSheet
from bvcr.shell import command_line
from bvcr.train.accel.devices import choose_device
from bvcr.train.config.choices import gather_choices, resolve_settings
from bvcr.train.config.settings import Settings
from bvcr.train.data.request import DEFAULT_SHOTS, DataRequest, StrPaths, resolve_request
from bvcr.train.labelling.survey import take_survey
from bvcr.train.runs.folder import Run
from bvcr.train.runs.kept_weights import kept_weights

GUESS_COLUMNS = ("guess", "guess_2", "guess_3", "guess_4", "guess_5")


def suggest(
    *,
    target: StrPaths = None,
    source: StrPaths = None,
    data: StrPath | None = None,
    run: Run | StrPath | None = None,
    count: int | None = None,
    output: StrPath = "labels.csv",
    device: str = "auto",
    config: StrPath | None = None,
    quiet: bool = False,
    reporter: Reporter | None = None,
    **settings: Any,
) -> list[Prediction]:
    """Add the `count` images most worth labelling to the label file `output`, and return them.

    Labels that `output` or `run` holds already are learnt from. Raises BvcrError.
    """
    reporter = reporter or Reporter(quiet=quiet)
    output = Path(output)
    choices = gather_choices(config, settings)
    if output.suffix.lower() != ".csv":
        raise UsageError(f"--output must end in .csv, and {output} does not.")
    if count is not None and count < 1:
        raise UsageError("--count must be at least 1.")
    if run is None:
        request = resolve_request(
            data=data,
            source=source,
            target=target,
            shots=0,
            labeled=None,
            splits=None,
            reporter=reporter,
            sourceless=bool(choices.get("classes")),
        )
    elif source or target or data:
        raise UsageError("--run gives the images, so it does not go with --source, --target or --data.")
    else:
        run = run if isinstance(run, Run) else Run(Path(run))
        request, confirmed = run.plan.data, [*run.plan.classes, *choices.get("new_classes", ())]
        choices = (
            dataclasses.asdict(run.plan.settings) | kept_weights(run) | choices | {"new_classes": confirmed}
        )
    chosen = resolve_settings(choices, "cpu")

    sheet = LabelSheet(output, request.targets)
    sheet.require_label_column()
    own_labels = sheet.labels()
    labels = (_labels_of(run) if run else {}) | own_labels
    survey = take_survey(request, chosen, labels, choose_device(device, reporter), reporter)
    if not (picks := survey.picks(count or DEFAULT_SHOTS * len(survey.task.classes), sheet.images())):
        raise BvcrError("Every target image is listed already.")
    # Opened again, since the user may have saved more labels in the meantime.
    cells = {str(pick.path): guess_cells(pick) for pick in picks}
    LabelSheet(output, request.targets).save(cells, or_beside=True)
    reporter.say(_next_steps(len(picks), output, request, chosen))
    if run and (apart := len(labels) - len(own_labels)):
        reporter.say(f"{output} lacks {apart} of the labels in {run.labels_file}. Give both as --labeled.")
    return picks


def _labels_of(run: Run) -> dict[str, str]:
    run.require_finished()
    return LabelSheet(run.labels_file).labels()


def guess_cells(pick: Prediction) -> dict[str, str]:
    guesses = dict(zip(GUESS_COLUMNS, (name for name, _ in pick.top), strict=False))
    return {"guess": guesses.pop("guess"), "confidence": f"{pick.confidence:.2f}", **guesses}


def _next_steps(count: int, output: Path, request: DataRequest, settings: Settings) -> str:
    arguments = [f"--source={source}" for source in request.sources]
    if settings.stands_for_source:
        arguments = [
            f"--from={settings.from_run}" if settings.from_run else f"--classes={','.join(settings.classes)}"
        ]
    arguments += [*(f"--target={target}" for target in request.targets), f"--labeled={output}"]
    return (
        f"Added {count} image(s) to {output}. Fill in the label column: a guess is not a label.\n"
        f"Next: bvcr-train {command_line(*arguments)}"
    )
