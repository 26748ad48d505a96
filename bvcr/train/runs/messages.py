"""What a run tells the user as it starts and as it ends."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from bvcr.intervals import FEWEST_TO_SCORE
from bvcr.train.config.settings import Settings
from bvcr.train.config.unused import takes_teacher
from bvcr.train.data.classes import listed
from bvcr.train.data.request import DataRequest
from bvcr.train.data.task import Task
from bvcr.train.judge.metrics import Metrics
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
        *([f"Teacher  {settings.teacher}"] if takes_teacher(settings) and settings.teacher != "self" else []),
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


def verdict(metrics: Metrics) -> list[str]:
    """What is known of the accuracy."""
    accuracy, scored, estimate = metrics["accuracy"], metrics["images"]["scored"], metrics["estimate"]
    if accuracy is not None and scored >= FEWEST_TO_SCORE:
        return [
            f"Accuracy {accuracy:.1f}% on {scored} held-out images. "
            f"From the source and target labels alone (S+T): {metrics['baseline_accuracy']:.1f}%."
        ]
    held_out = "There are no held-out labels."
    if accuracy is not None:
        held_out = (
            f"{round(accuracy * scored / 100)} of {scored} held-out image(s) are right: too few to judge by."
        )
    if estimate:
        return [
            held_out,
            f"Estimated accuracy {estimate['accuracy']:.0f}% (95% interval {estimate['low']:.0f} to "
            f"{estimate['high']:.0f}), by cross-validation on {estimate['images']} labelled target images.",
        ]
    reason = metrics.get("no_estimate")
    return [held_out, f"The accuracy is not known{f': {reason}' if reason else ''}."]


def remarks(metrics: Metrics) -> list[str]:
    """What the teacher decided, and which classes need attention."""
    lines, images = [], metrics["images"]
    if teacher := metrics.get("teacher"):
        trust, names = teacher["trust"], teacher["names_weight"]
        decision = "trusted" if trust >= 0.8 else "partly trusted" if trust >= 0.2 else "not trusted"
        reason = "" if trust >= 0.8 else ", as it is small or its labels are seldom found when hidden"
        lines.append(f"The pool's clusters are {decision} ({trust:.0%}){reason}.")
        if names is not None:
            lines[-1] += f" The class names count for {names:.0%}, by how well they fit the labels."
    if images["unrelated"]:
        lines.append(
            f"{images['unrelated']} pool image(s) are far from every class: classified, but not learnt from."
        )
    if images["labeled"] and (unlabelled := metrics.get("unlabelled_classes")):
        lines.append(f"Classes with no target label: {listed(unlabelled, _CLASSES_SHOWN)}")
    if unanswered := metrics.get("unanswered_classes"):
        lines.append(f"Classes that are never the answer: {listed(unanswered, _CLASSES_SHOWN)}")
    return lines


def closing(data: DataRequest, run: Run) -> str:
    lines = [*remarks(run.metrics), *verdict(run.metrics)]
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
