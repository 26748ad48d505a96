"""From the user's arguments to what is to be trained: a new run, or the rest of an earlier one."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bvcr.console import Reporter
from bvcr.errors import OtherArgumentsError, UsageError
from bvcr.files import StrPath
from bvcr.train.config.choices import override, resolve_settings
from bvcr.train.config.settings import Settings
from bvcr.train.config.unused import unused_settings
from bvcr.train.data.memory import Memory
from bvcr.train.data.request import DataRequest, resolve_request
from bvcr.train.runs.folder import Run
from bvcr.train.runs.kept_weights import kept_weights, needed_weights

_INHERITED = (
    *("recipe", "method", "backbone", "image_size", "tuned_blocks", "train_trunk", "warm_start"),
    *("teacher", "teacher_image_size", "use_guide"),
)


@dataclass(frozen=True)
class Order:
    data: DataRequest
    settings: Settings
    out: Path | None
    earlier: Run | None
    remember: bool
    already_done: bool = False


def place_order(
    data_arguments: Mapping[str, Any],
    choices: Mapping[str, Any],
    *,
    out: StrPath | None,
    resume: bool | StrPath,
    remember: bool,
    device: str,
    reporter: Reporter,
) -> Order:
    folder = Path(out) if out else None
    given = {name for name, value in data_arguments.items() if value not in (None, [])}
    earlier = _run_to_resume(resume, folder, can_start="target" in given)
    if earlier is None:
        if folder:
            Run(folder).require_empty()
        settings = new_settings(choices, device)
        for name, reason in unused_settings(settings).items():
            serves_both = name == "teacher_weights" and settings.teacher_weights == settings.weights
            if name in choices and not serves_both:
                reporter.say(f"The setting {name} is ignored: {reason}.")
        data = resolve_request(**data_arguments, reporter=reporter, sourceless=settings.stands_for_source)
        return Order(data, settings, folder, None, remember)

    plan = earlier.plan
    sourceless = plan.settings.stands_for_source
    if _would_change(plan.settings, choices) or (
        given and resolve_request(**data_arguments, reporter=reporter, sourceless=sourceless) != plan.data
    ):
        raise OtherArgumentsError(
            f"{earlier.path} was started with other arguments. Give --resume alone, or the same ones."
        )
    return Order(plan.data, plan.settings, folder, earlier, remember, already_done=earlier.finished)


def new_settings(choices: Mapping[str, Any], device: str) -> Settings:
    return resolve_settings(_with_inherited(choices), device)


def _with_inherited(choices: Mapping[str, Any]) -> Mapping[str, Any]:
    """A run's memory fits only the networks that made it."""
    if not isinstance(folder := choices.get("from_run"), str | os.PathLike):
        return choices
    if choices.get("classes"):
        raise UsageError("--from gives the classes. To add one, label a few of its images with --labeled.")
    run = Memory.read(Path(folder).expanduser()).run
    earlier = run.plan.settings
    asked = override(earlier, choices)
    for name in _INHERITED:
        if getattr(asked, name) != getattr(earlier, name):
            raise UsageError(f"--from keeps the {name} of {folder}, which is {getattr(earlier, name)}.")
    read = {*_INHERITED, "weights", "teacher_weights"} - unused_settings(earlier).keys()
    inherited = {name: value for name in read if (value := getattr(earlier, name)) is not None}
    merged = {**inherited, **choices, **kept_weights(run)}
    for name, file in needed_weights(earlier).items():
        if merged[name] == file and not file.is_file():
            raise UsageError(
                f"{folder} is from before runs kept their pretrained weights, and {file} is gone. "
                f"Give its new place as --{name.replace('_', '-')}."
            )
    return merged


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


def _would_change(used: Settings, choices: Mapping[str, Any]) -> bool:
    before, asked = (dataclasses.asdict(override(used, changes)) for changes in ({}, choices))
    ignored = {*unused_settings(used), *(needed_weights(used) if used.from_run else ())}
    return any(asked[name] != before[name] for name in asked.keys() - ignored)
