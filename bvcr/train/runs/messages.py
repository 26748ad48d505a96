"""What a run tells the user as it starts and as it ends."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from bvcr.train.config.settings import Settings
from bvcr.train.data.classes import listed
from bvcr.train.data.request import DataRequest
from bvcr.train.data.task import Task
from bvcr.train.runs.folder import Run

_SKIPS_SHOWN = 10
_CLASSES_SHOWN = 400


def opening(data: DataRequest, settings: Settings, task: Task, steps: int, device: str, run: Run) -> str:
    lines = [
        f"Source   {', '.join(map(_short, data.sources))}: {len(task.source)} images",
        f"Target   {', '.join(map(_short, data.targets))}: "
        f"{len(task.labelled)} labelled, {len(task.pool)} unlabelled (the pool)",
        *_classes(task),
        f"Recipe   {settings.recipe}: {settings.method} on {settings.backbone}, "
        f"{settings.image_size} px, {steps} steps",
        f"Device   {device}",
        f"Run      {run.path}",
    ]
    if data.is_sample:
        lines.insert(0, "Using the built-in sample: drawn pictures, for trying the commands.")
    return "\n".join(lines)


def _classes(task: Task) -> list[str]:
    lines = [f"Classes  {len(task.classes)}: {listed(task.classes, _CLASSES_SHOWN)}"]
    in_source = set(task.source.values())
    if new := [name for label, name in enumerate(task.classes) if label not in in_source]:
        lines.append(f"New      {len(new)} that only the labelled target has: {listed(new, len(new))}")
    return lines


def in_two_classes(pictures: Sequence[Mapping[str, str]]) -> str:
    lines = [
        "  " + " and ".join(f"{path} ({name})" for name, path in paths.items())
        for paths in pictures[:_SKIPS_SHOWN]
    ]
    return "\n".join(
        [f"{len(pictures)} picture(s) are in two classes, so one of the labels is wrong:", *lines]
    )


def skipped(failures: Mapping[str, str]) -> str:
    lines = [f"  {path}: {reason}" for path, reason in list(failures.items())[:_SKIPS_SHOWN]]
    return "\n".join(
        [f"Skipping {len(failures)} unreadable file(s), which a run lists in its skipped.csv:", *lines]
    )


def interrupted(run: Run) -> str:
    return f"Stopped. To go on: {run.resume_command}"


def closing(data: DataRequest, run: Run) -> str:
    lines, metrics = [], run.metrics
    images, estimate = metrics["images"], metrics["estimate"]
    if images["unrelated"]:
        lines.append(
            f"{images['unrelated']} pool image(s) are far from every class: classified, but not learnt from."
        )
    if metrics["accuracy"] is not None:
        lines.append(
            f"Accuracy {metrics['accuracy']:.1f}% on {images['scored']} held-out images. "
            f"From the source and target labels alone (S+T): {metrics['baseline_accuracy']:.1f}%."
        )
    elif estimate:
        lines.append(
            f"No held-out labels. Estimated accuracy {estimate['accuracy']:.0f}% "
            f"(95% interval {estimate['low']:.0f} to {estimate['high']:.0f}), "
            f"by cross-validation on the {estimate['images']} labelled target images."
        )
    else:
        lines.append("No held-out labels, so the accuracy is not known.")
    if data.is_sample:
        lines.append("That figure is for the drawn sample, and says nothing about real images.")
    if run.report_file.exists():  # Format 1 had none, and drawing one can fail.
        lines.append(f"Report: {run.report_file}")
    lines += [
        f"Next: bvcr-export model.onnx --run {shlex.quote(str(run.path))}",
        f"Then: bvcr-predict {shlex.join(map(_short, data.targets))}",
    ]
    return "\n".join(lines)


def _short(path: Path) -> str:
    return (
        os.path.join(os.curdir, path.relative_to(Path.cwd()))
        if path.is_relative_to(Path.cwd())
        else str(path)
    )
