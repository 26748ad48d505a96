"""How far the labels and the model have come, as HTML."""

from collections.abc import Mapping, Sequence
from typing import Any

from bvcr.files import file_stamp, from_here
from bvcr.folders import NO_CLASS
from bvcr.labels.classes import listed
from bvcr.markup import text
from bvcr.train.runs import messages
from bvcr_app.labelling.jobs import Job
from bvcr_app.labelling.seats import Seat
from bvcr_app.labelling.studio import Studio
from bvcr_app.labelling.work_views import image, picker
from bvcr_app.model_summary import model_card
from bvcr_app.web import Regions, counted

_ROUNDS_SHOWN = 6


def progress(studio: Studio, seat: Seat) -> Regions:
    last = image(seat.last_image) if seat.last_image and seat.last_image in studio.images else ""
    return {
        "notices": _notices(studio),
        "saved": f"{last}<span>{text(seat.message)}</span>",
        "undo": f'<button data-do="undo" data-key="←"{" disabled" * (not seat.history)}>Undo</button>',
        "picker-list": picker(studio),
        "tally": _tally(studio),
        "job-buttons": _buttons(studio.job),
        "status": _status(studio.job) + _kept(studio),
        "rounds": _rounds(studio.journal["round"]),
        "outcome": _outcome(studio),
    }


def _notices(studio: Studio) -> str:
    ledger, notices = studio.ledger, ""
    if ledger.repairs:
        lines = "".join(f"<p>{text(line)}</p>" for line in ledger.repairs)
        notices += f'<div class="notice" role="alert">{lines}<button data-do="dismiss">Dismiss</button></div>'
    if ledger.not_found:
        summary = f"{counted(len(ledger.not_found), 'labelled image')} cannot be found."
        rows = "".join(f"<li>{text(reason)}</li>" for reason in ledger.not_found[:20])
        notices += f'<details class="notice"><summary>{summary}</summary><ul>{rows}</ul></details>'
    return notices


def _tally(studio: Studio) -> str:
    labels, classes = studio.ledger.labels, studio.ledger.classes
    reached, waiting = len({*labels.values()} - {NO_CLASS}), len(studio.suggested())
    ahead = (
        f"{waiting} suggested to go." if waiting else "Adapt suggests the next ones." * bool(studio.advice)
    )
    links = ""
    if labels and reached < len(classes):
        links += f'<button data-view="classes">Classes with no label: {len(classes) - reached}</button>'
    if doubts := len(studio.doubts()):
        links += (
            f'<button data-view="gallery" data-chosen="doubted">Labels that may be wrong: {doubts}</button>'
        )
    return (
        f"<p><b>{len(labels)} labelled</b> of {len(studio.images)}, in {reached} of {len(classes)} classes. "
        f'{ahead}</p><p class="file">Saved to {text(studio.project.labeled)} as you go.</p>'
        f'<div class="row">{links}</div>'
    )


def _buttons(job: Job) -> str:
    if job.busy:
        return '<button data-do="cancel">Cancel</button>'
    return (
        '<button class="primary" data-do="adapt">Adapt</button>'
        '<button data-do="train">Train the model</button><p class="file">'
        "Adapt renews the guesses and the estimate in seconds. Training makes the model to keep.</p>"
    )


def _status(job: Job) -> str:
    if job.failed:
        return f'<p class="problem" role="alert">{text(job.message)}</p>'
    if job.is_cancelling:
        return '<p role="status">Cancelling…</p><progress></progress>'
    share, seconds = job.share, job.seconds_left
    left = "" if seconds is None else f" {_duration(seconds)} left in this step."
    bar = f"<progress{'' if share is None else f' value={share:.2f}'}></progress>" * job.busy
    return f'<p role="status">{text(job.message)}{left}</p>{bar}'


def _kept(studio: Studio) -> str:
    if studio.job.busy or not (runs := studio.attempts.kept()):
        return ""
    size = sum(status[0] for run in runs for file in run.path.glob("*") if (status := file_stamp(file)))
    places = listed(from_here(run.path) for run in runs)
    return (
        f'<p class="file">Training that gave no model is kept in {text(places)} '
        f"({size / 1e6:.0f} MB). With the same labels, Train the model goes on from there. "
        "Otherwise you can delete it.</p>"
    )


def _duration(seconds: float) -> str:
    return f"About {seconds / 60:.0f} min" if seconds > 90 else f"{seconds:.0f} s"


def _rounds(rounds: Sequence[Mapping[str, Any]]) -> str:
    if not rounds:
        return ""
    latest = rounds[-1]["estimate"]
    headline = f"<p>Not known yet: {text(latest)}.</p>"
    if not isinstance(latest, str):
        headline = (
            '<p><b class="figure">{accuracy:.0f}%</b> (95% interval {low:.0f} to {high:.0f}), '
            "by cross-validation on {images} labels.</p>"
        ).format(**latest)
    rows, earlier = [], None
    for entry in rounds:
        if not isinstance(estimate := entry["estimate"], str):
            moved = "" if earlier is None else f"{round(estimate['accuracy']) - earlier:+d}"
            span, earlier = f"{estimate['low']:.0f} to {estimate['high']:.0f}", round(estimate["accuracy"])
            rows.append(
                f"<tr><td>{entry['labels']}</td><td>{earlier}%</td><td>{span}</td><td>{moved}</td></tr>"
            )
    header = "<tr><th>Labels</th><th>Estimate</th><th>Interval</th><th>Change</th></tr>"
    table = f"<table>{header}{''.join(rows[-_ROUNDS_SHOWN:])}</table>" if rows[1:] else ""
    advice = f"<p>{messages.more_labels(rounds[-1]['unsteadiness'])}</p>" * (not isinstance(latest, str))
    return f"<h2>The teacher's estimated accuracy</h2>{headline}{table}{advice}"


def _outcome(studio: Studio) -> str:
    if studio.served.classifier is None:
        return ""
    downloads = {"model": "Download the model"} | (
        {"report": "Report", "answers": "All answers (CSV)"} if studio.run else {}
    )
    links = "".join(
        f'<a class="button" href="download-{name}">{title}</a>' for name, title in downloads.items()
    )
    return f'<h2>The model</h2>{model_card(studio.served)}<div class="row">{links}</div>'
