"""What a run tells the user as it starts and as it ends."""

from bvcr.files import from_here
from bvcr.intervals import FEWEST_TO_SCORE
from bvcr.labels.classes import listed
from bvcr.shell import command_line
from bvcr.train.accel.devices import describe
from bvcr.train.config.recipes import MODEL_SIZES
from bvcr.train.config.unused import takes_teacher
from bvcr.train.data.request import DataRequest
from bvcr.train.data.task import Task
from bvcr.train.judge.metrics import Gain, Metrics
from bvcr.train.judge.unknown import MARKED
from bvcr.train.prepared import Prepared
from bvcr.train.refine.sampler import schedule
from bvcr.train.runs.folder import Run
from bvcr.train.runs.forecast import expected_seconds

_CLASSES_SHOWN = 400
_DOUBTS_SHOWN = 5
_STEADY, _UNSTEADY = 2, 8
_LARGE_GROUP = 8


def opening(data: DataRequest, prepared: Prepared, run: Run) -> str:
    settings, task = prepared.settings, prepared.task
    steps, _ = schedule(settings, prepared.training_rows)
    taught = len(prepared.taught_task.pool)
    limited = f", on {taught} of the pool's images" if taught < len(task.pool) else ""
    lines = [
        f"Source   {_source(data, prepared)}",
        f"Target   {', '.join(map(from_here, data.targets))}: "
        f"{len(task.labelled)} labelled, {len(task.pool)} unlabelled (the pool)"
        + (f"; {len(task.no_class)} labelled as of no class" if task.no_class else ""),
        *_classes(task),
        f"Recipe   {settings.recipe}: {settings.method} on {settings.backbone}, "
        f"{settings.image_size} px, {steps} steps",
        *(
            [f"Teacher  {settings.teacher}{limited}"]
            if limited or (takes_teacher(settings) and settings.teacher != "self")
            else []
        ),
        f"Device   {describe(prepared.device)}",
        f"Run      {run.path}",
    ]
    if seconds := expected_seconds(prepared):
        quicker = "" if settings.frozen else " The quick way is --recipe fast, which trains no backbone."
        lines.append(f"Time     {_duration(seconds)}.{quicker}")
    if data.is_sample:
        lines.insert(0, "Using the built-in sample: drawn pictures, for trying the commands.")
    return "\n".join(lines)


def _source(data: DataRequest, prepared: Prepared) -> str:
    count, remembered = len(prepared.task.source), prepared.remembered.keys()
    if prepared.memory:
        fit = len(remembered & prepared.task.labelled)
        labels = f", and {fit} target labels that still fit" if fit else ""
        return f"what {from_here(prepared.memory.run.path)} remembers: {count} images{labels}"
    return f"{', '.join(map(from_here, data.sources))}: {count} images" if count else "none"


def _duration(seconds: float) -> str:
    if seconds < 50:
        return "under a minute"
    minutes = round(seconds / 60)
    return (
        f"about {minutes / 60:.1f} hours" if minutes > 100 else f"about {minutes} minute{'s' * (minutes > 1)}"
    )


def _classes(task: Task) -> list[str]:
    lines = [f"Classes  {len(task.classes)}: {listed(task.classes, _CLASSES_SHOWN)}"]
    in_source = set(task.source.values())
    new = [task.classes[label] for label in sorted(set(task.labelled.values()) - in_source)]
    if in_source and new:
        lines.append(f"New      {len(new)} that only the labelled target has: {listed(new, len(new))}")
    return lines


def interrupted(run: Run) -> str:
    return f"Stopped. To go on: {run.resume_command}"


def verdict(metrics: Metrics) -> list[str]:
    """What is known of the accuracy."""
    accuracy, scored, estimate = metrics["accuracy"], metrics["images"]["scored"], metrics["estimate"]
    if accuracy is not None and scored >= FEWEST_TO_SCORE:
        line = f"Accuracy {accuracy:.1f}% on {scored} held-out images."
        if (baseline := metrics["baseline_accuracy"]) is not None:
            line += f" From the source and target labels alone (S+T): {baseline:.1f}%."
        return [line, *unseen_accuracy(metrics)]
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
            *worth(metrics.get("gain")),
        ]
    reason = metrics.get("no_estimate")
    return [held_out, f"The accuracy is not known{f': {reason}' if reason else ''}."]


def worth(gain: Gain | None) -> list[str]:
    if gain is None:
        return []
    outcome = (
        "was worth it" if gain["low"] > 0 else "did harm" if gain["high"] < 0 else "is not shown to help"
    )
    return [
        f"From the labels alone (S+T), an estimated {gain['baseline']:.0f}%. Adapting {outcome}: "
        f"{gain['points']:+.0f} points (95% interval {gain['low']:+.0f} to {gain['high']:+.0f})."
    ]


def more_labels(unsteadiness: float | None) -> str:
    """`unsteadiness` is in percent, and None where there is no label to hide."""
    if unsteadiness is None:
        return "A few labels for each class are likely to help, and would give an estimate."
    outlook = (
        "are likely to help"
        if unsteadiness >= _UNSTEADY
        else "may add a point"
        if unsteadiness >= _STEADY
        else "are unlikely to help much"
    )
    return (
        f"More labels {outlook}: hiding a third of them changes {unsteadiness:.0f}% of the teacher's answers."
    )


def _unknown(metrics: Metrics) -> list[str]:
    if not (unknown := metrics.get("unknown")):
        too_few = "unknown" in metrics and metrics.get("teacher")
        return (
            ["The pool is too small to tell images of no class, so the model marks none."] if too_few else []
        )
    line = f"The model marks {unknown['images']} pool image(s) as belonging to no class."
    if (largest := max(unknown["groups"], default=0)) >= max(
        _LARGE_GROUP, MARKED / 3 * metrics["images"]["pool"]
    ):
        line += f" {largest} of them look alike, and may be a missing class: see the report."
    return [line] if unknown["images"] else []


def unseen_accuracy(metrics: Metrics) -> list[str]:
    if not (unseen := metrics.get("unseen")) or unseen["images"] < FEWEST_TO_SCORE:
        return []
    return [
        f"On the {unseen['images']} held-out images that training never saw, even unlabelled, it scores "
        f"{unseen['accuracy']:.1f}%. Expect that on new images."
    ]


def remarks(metrics: Metrics) -> list[str]:
    """What the teacher decided, and which classes need attention."""
    lines, images = [], metrics["images"]
    if teacher := metrics.get("teacher"):
        if teacher.get("stands_in"):
            lines.append(
                f"The teacher found far fewer hidden labels than {teacher['backbone']}, which took over."
            )
        trust, names = teacher["trust"], teacher["names_weight"]
        decision = "trusted" if trust >= 0.8 else "partly trusted" if trust >= 0.2 else "not trusted"
        reason = "" if trust >= 0.8 else ", as it is small or its labels are seldom found when hidden"
        lines.append(f"The pool's clusters are {decision} ({trust:.0%}){reason}.")
        if names is not None:
            has_labels = images["source"] or images["labeled"] or images.get("remembered")
            lines[-1] += (
                f" The class names count for {names:.0%}, by how well they fit the labels."
                if has_labels
                else " All else rests on the class names, which no label checks."
            )
        if "unsteadiness" in teacher:
            lines.append(more_labels(teacher["unsteadiness"]))
        if shortfall := teacher.get("shortfall"):
            lines.append(
                f"On images that training never saw, the model is {shortfall:.0f} or more points worse than "
                f"its teacher. {_way_to_match(teacher['backbone'])} deploys the teacher's own backbone."
            )
    if unsafe := metrics.get("unsafe_views"):
        lines.append(f"Views that would change or erase a label, and were not used: {', '.join(unsafe)}")
    if images["unrelated"]:
        lines.append(
            f"{images['unrelated']} pool image(s) are far from every class: classified, but not learnt from."
        )
    lines += _unknown(metrics)
    if images["labeled"] and (unlabelled := metrics.get("unlabelled_classes")):
        lines.append(f"Classes with no target label: {listed(unlabelled, _CLASSES_SHOWN)}")
    if unanswered := metrics.get("unanswered_classes"):
        lines.append(f"Classes that are never the answer: {listed(unanswered, _CLASSES_SHOWN)}")
    return lines


def _way_to_match(teacher: str) -> str:
    if teacher == MODEL_SIZES["large"]:
        return "--model-size large"
    return f"--recipe fast --backbone {teacher} --teacher self"


def _doubts(run: Run) -> list[str]:
    if not (doubts := run.doubts):
        return []
    return [
        f"{len(doubts)} label(s) may be wrong. The report shows the first beside the images most like it, "
        f"and {run.doubts_file} lists them:",
        *(
            f"  {x['path']} is labelled {x['label']}, and looks like {x['answer']}"
            for x in doubts[:_DOUBTS_SHOWN]
        ),
    ]


def closing(data: DataRequest, run: Run) -> str:
    lines = [*remarks(run.metrics), *_doubts(run), *verdict(run.metrics)]
    if data.is_sample:
        lines.append("That figure is for the drawn sample, and says nothing about real images.")
    if run.report_file.exists():  # Format 1 had none, and drawing one can fail.
        lines.append(f"Report: {run.report_file}")
    lines += [
        f"Next: bvcr-export model.onnx --run {command_line(run.path)}",
        f"Then: bvcr-predict {command_line(*map(from_here, data.targets))}",
    ]
    return "\n".join(lines)
