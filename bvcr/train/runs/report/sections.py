"""The report's sections. Each works with held-out labels, and without."""

import numpy as np
import torch

from bvcr.folders import NO_CLASS
from bvcr.intervals import FEWEST_TO_SCORE
from bvcr.markup import text
from bvcr.pages import charts, parts
from bvcr.parallel import map_ahead
from bvcr.scores import confusion, group_means
from bvcr.train.runs import messages
from bvcr.train.runs.report.stored import Stored
from bvcr.train.runs.report.tsne import tsne

_LOSS_CAPTIONS = {"intra_loss": "Intra-CR loss", "inter_loss": "Inter-CR loss"}
_LEGEND_CLASSES = 40
_DOUBTS = 12
_SHOWN_OF_A_GROUP = 6


def summary(found: Stored) -> str:
    metrics, estimate = found.metrics, found.metrics["estimate"]
    tiles = []
    enough = metrics["images"]["scored"] >= FEWEST_TO_SCORE
    if enough and metrics["accuracy"] is not None and metrics["baseline_accuracy"] is not None:
        gain = metrics["accuracy"] - metrics["baseline_accuracy"]
        verdict = (
            f"The model is {abs(gain):.1f} points {'below' if gain < 0 else 'above'} the labels alone (S+T)."
        )
        verdict = f'<p class="verdict{" bad" if gain < 0 else ""}">{verdict}</p>'
        tiles.append(
            (f"{metrics['accuracy']:.1f}%", f"right, of {metrics['images']['scored']} held-out images")
        )
        tiles.append((f"{metrics['baseline_accuracy']:.1f}%", "for S+T on the frozen backbone"))
        verdict += "".join(f"<p>{line}</p>" for line in messages.unseen_accuracy(metrics))
    else:
        verdict = f'<p class="verdict">{text(" ".join(messages.verdict(metrics)))}</p>'
        if estimate:
            interval = f"95% interval {estimate['low']:.0f} to {estimate['high']:.0f}"
            tiles.append((f"{estimate['accuracy']:.0f}%", f"estimated accuracy ({interval})"))
        if worth := metrics.get("gain"):
            tiles.append((f"{worth['baseline']:.0f}%", "estimated for S+T on the frozen backbone"))
    tiles.append((f"{(found.confidence >= 0.9).float().mean():.0%}", "of answers are at least 90% sure"))
    if len(baseline := found.findings.baseline_answers):
        tiles.append((f"{(found.answers != baseline).float().mean():.0%}", "of answers differ from S+T's"))
    verdict += "".join(f"<p>{text(line)}</p>" for line in messages.remarks(metrics))
    if metrics["sample"]:
        verdict += '<p class="note">This is the drawn sample: its figures say nothing about real images.</p>'
    return verdict + parts.grid(
        200, *(f'<div class="tile"><b>{big}</b>{small}</div>' for big, small in tiles)
    )


def doubted_labels(found: Stored) -> str:
    def row(doubt: dict[str, str]) -> str:
        said = f"Labelled <b>{text(doubt['label'])}</b>, looks like <b>{text(doubt['answer'])}</b>"
        nearest = (name for name in doubt if doubt.get(f"{name}_label"))
        examples = (parts.card(doubt[name], f"Nearby: {text(doubt[f'{name}_label'])}") for name in nearest)
        return parts.grid(165, parts.card(doubt["path"], said), *examples)

    if not found.doubts:
        return ""
    rows = map_ahead(row, found.doubts[:_DOUBTS], _DOUBTS)
    note = f"The likeliest of the {len(found.doubts)} in doubts.csv, each with its nearest labelled images."
    return f'<h2>Labels that may be wrong</h2><p class="note">{note}</p>{"<br>".join(rows)}'


def unknown_groups(found: Stored) -> str:
    def row(paths: list[str]) -> str:
        cards = (parts.card(path, "") for path in paths[:_SHOWN_OF_A_GROUP])
        return f"<p><b>{len(paths)} images</b></p>{parts.grid(165, *cards)}"

    if not found.unknown_groups:
        return ""
    note = (
        "Those that the model marks in the pool, in groups of like ones: unknown_groups.csv lists them. "
        f"A large group may be a missing class. Label a few with its name, or as {NO_CLASS}, and train again."
    )
    rows = map_ahead(row, found.unknown_groups, len(found.unknown_groups))
    return f'<h2>Images of no class</h2><p class="note">{note}</p>{"".join(rows)}'


def training(found: Stored) -> str:
    if not (history := found.history):
        return "<h2>Training</h2><p>The heads were fitted to the teacher, and no step was run.</p>"
    losses = {"loss": "Loss"} | {
        name: _LOSS_CAPTIONS.get(name, name.replace("_", " ").capitalize())
        for name in history
        if name.endswith("_loss")
    }
    shares = {"accepted": "Pseudo-labels accepted", "agreement": "The two models agree"}
    curves = {
        caption: charts.curve(history["step"], history[name], share=name in shares)
        for name, caption in (losses | shares).items()
    }
    selected = found.metrics.get("selected")
    note = (
        f"<p>Step {selected['step']} was kept, with {selected['accuracy']}% on validation.</p>"
        if selected
        else ""
    )
    figures = (charts.figure(caption, curve) for caption, curve in curves.items() if curve)
    return f"<h2>Training</h2>{note}{parts.grid(300, *figures)}"


def classes(found: Stored) -> str:
    names, truth = found.plan.classes, found.truth[found.scored]
    columns = {"Mean confidence": group_means(found.confidence.numpy(), found.answers.numpy(), len(names))}
    if len(truth):
        baseline = found.findings.baseline_answers
        columns = {
            title: group_means((answers[found.scored] == truth).numpy(), truth.numpy(), len(names))
            for title, answers in (("Accuracy", found.answers), ("S+T", baseline))
            if len(answers)
        } | columns
    labels, answered = (
        part.bincount(minlength=len(names)).tolist() for part in (found.labelled, found.answers)
    )
    figures = np.nan_to_num(next(iter(columns.values())), nan=1).tolist()
    rows = (
        [
            text(names[y]),
            *(charts.meter(float(x[y])) for x in columns.values()),
            str(answered[y]),
            str(labels[y]),
        ]
        for y in sorted(range(len(names)), key=lambda y: (bool(answered[y]), bool(labels[y]), figures[y]))
    )
    return "<h2>Classes: never answered, unlabelled, then weakest first</h2>" + charts.table(
        ["Class", *columns, "Answers", "Labels"], rows
    )


def confusions(found: Stored) -> str:
    names = found.plan.classes
    if found.scored.any():
        title, axes = "Confusion", ("True class", "Answer")
        rows, columns = found.truth[found.scored], found.answers[found.scored]
    else:
        title, axes = "Hesitation", ("Answer", "Runner-up, if over 20%")
        shares, ranked = found.findings.top_shares, found.findings.top_classes
        rows, columns = ranked[:, 0], ranked[:, 1].where(shares[:, 1] > 0.2, ranked[:, 0])
    counts = confusion(rows.numpy(), columns.numpy(), len(names))
    return f"<h2>{title}</h2>{parts.pairs(counts, names, axes)}"


def reliability(found: Stored) -> str:
    return parts.reliability(found.confidence.numpy(), found.scores)


def maps(found: Stored) -> str:
    stored, names = found.findings, found.plan.classes
    pool_labels = found.truth.where(found.scored, found.answers)[stored.map_positions]
    labels, source_count = (
        torch.cat([stored.map_source_labels, pool_labels]).tolist(),
        len(stored.map_source_labels),
    )
    learnt = "class scores" if found.plan.settings.frozen else "features"
    views = {
        "Before: the backbone's features": stored.map_before,
        f"After: the model's {learnt}": stored.map_after,
    }
    figures = (
        charts.figure(title, charts.scatter(tsne(x.float()).numpy(), labels, source_count, names))
        for title, x in views.items()
    )
    legend = " ".join(
        f'<span style="color:{charts.colour(y)}">●</span>&nbsp;{text(name)}' for y, name in enumerate(names)
    )
    return (
        '<h2>The two domains, by t-SNE</h2><p class="note">Rings are the source, dots the target, '
        "coloured by their class or, where that is not known, by the answer. Point at one for its name.</p>"
        f"{parts.grid(400, *figures)}<p><small>{legend if len(names) <= _LEGEND_CLASSES else ''}</small></p>"
    )


def least_certain(found: Stored) -> str:
    names = found.plan.classes
    shown = (
        parts.Shown(
            found.pool[at],
            names[found.answers[at]],
            float(found.confidence[at]),
            names[found.truth[at]] if found.scored[at] else None,
        )
        for at in found.confidence.argsort()[: parts.THUMBNAILS].tolist()
    )
    return f"<h2>The least certain images</h2>{parts.gallery(shown)}"
