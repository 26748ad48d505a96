"""The report's sections. Each works with held-out labels, and without."""

import os

import torch
from torch import Tensor

from bvcr.intervals import FEWEST_TO_SCORE
from bvcr.markup import picture, text
from bvcr.parallel import map_ahead
from bvcr.train.runs import messages
from bvcr.train.runs.report import charts
from bvcr.train.runs.report.stored import Stored
from bvcr.train.runs.report.tsne import tsne

_BINS = 10
_PAIRS = 10
_THUMBNAILS = 24
_LOSS_CAPTIONS = {"intra_loss": "Intra-CR loss", "inter_loss": "Inter-CR loss"}
_LEGEND_CLASSES = 40


def summary(found: Stored) -> str:
    metrics, estimate = found.metrics, found.metrics["estimate"]
    changed = (found.answers != found.findings.baseline_answers).float().mean()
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
    tiles.append((f"{(found.confidence >= 0.9).float().mean():.0%}", "of answers are at least 90% sure"))
    tiles.append((f"{changed:.0%}", "of answers differ from S+T's"))
    verdict += "".join(f"<p>{text(line)}</p>" for line in messages.remarks(metrics))
    if metrics["sample"]:
        verdict += '<p class="note">This is the drawn sample: its figures say nothing about real images.</p>'
    return verdict + _grid(200, *(f'<div class="tile"><b>{big}</b>{small}</div>' for big, small in tiles))


def training(found: Stored) -> str:
    if not (history := found.history):
        return "<h2>Training</h2><p>The pool's clusters are not trusted, so no step was run.</p>"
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
    return f"<h2>Training</h2>{note}{_grid(300, *figures)}"


def classes(found: Stored) -> str:
    names, truth = found.plan.classes, found.truth[found.scored]
    columns = {"Mean confidence": _means(found.confidence, found.answers, len(names))}
    if len(truth):
        baseline = found.findings.baseline_answers
        columns = {
            title: _means(answers[found.scored] == truth, truth, len(names))
            for title, answers in (("Accuracy", found.answers), ("S+T", baseline))
        } | columns
    labels, answered = (
        part.bincount(minlength=len(names)).tolist() for part in (found.labelled, found.answers)
    )
    figures = next(iter(columns.values())).nan_to_num(1).tolist()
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
    counts = (rows * len(names) + columns).bincount(minlength=len(names) ** 2).view(len(names), -1)
    most, cells = counts.clone().fill_diagonal_(0).flatten().topk(min(_PAIRS, counts.numel()))
    pairs = [
        [*(text(names[y]) for y in divmod(cell, len(names))), str(count)]
        for count, cell in zip(most.tolist(), cells.tolist(), strict=True)
        if count
    ]
    worst = charts.table([*axes, "Images"], pairs) if pairs else ""
    note = f'<p class="note">Rows: {axes[0].lower()}. Columns: {axes[1].lower()}.</p>'
    return f"<h2>{title}</h2>{worst}{note}{charts.matrix(counts, names)}"


def reliability(found: Stored) -> str:
    bins = (found.confidence * _BINS).long().clamp(max=_BINS - 1)
    counts = bins.bincount(minlength=_BINS).tolist()
    shares, titles = [count / len(bins) for count in counts], [f"{count} images" for count in counts]
    figures = [charts.figure("Share of answers", charts.confidence_bars(shares, titles, diagonal=False))]
    if found.scored.any():
        right = (
            _means((found.answers == found.truth)[found.scored], bins[found.scored], _BINS)
            .nan_to_num()
            .tolist()
        )
        bars = charts.confidence_bars(right, [f"{share:.0%} right" for share in right], diagonal=True)
        caption = f"Share that is right (calibration error {found.metrics['calibration_error']:.1f})"
        figures.append(charts.figure(caption, bars))
    return f"<h2>Confidence</h2>{_grid(300, *figures)}"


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
        charts.figure(title, charts.scatter(tsne(x.float()), labels, source_count, names))
        for title, x in views.items()
    )
    legend = " ".join(
        f'<span style="color:{charts.colour(y)}">●</span>&nbsp;{text(name)}' for y, name in enumerate(names)
    )
    return (
        '<h2>The two domains, by t-SNE</h2><p class="note">Rings are the source, dots the target, '
        "coloured by their class or, where that is not known, by the answer. Point at one for its name.</p>"
        f"{_grid(400, *figures)}<p><small>{legend if len(names) <= _LEGEND_CLASSES else ''}</small></p>"
    )


def least_certain(found: Stored) -> str:
    def card(position: int) -> str:
        path, names, truth = found.pool[position], found.plan.classes, int(found.truth[position])
        answer = f"<b>{text(names[found.answers[position]])}</b> {found.confidence[position]:.0%}"
        answer += f"<br>is {text(names[truth])}" if truth >= 0 else ""
        name = f'<small title="{text(path)}">{text(os.path.basename(path))}</small>'
        return f"<figure>{picture(path, 160)}<figcaption>{answer}<br>{name}</figcaption></figure>"

    positions = found.confidence.argsort()[:_THUMBNAILS].tolist()
    return f"<h2>The least certain images</h2>{_grid(165, *map_ahead(card, positions, _THUMBNAILS))}"


def _means(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """NaN for an empty group."""
    return groups.bincount(values.float(), count) / groups.bincount(minlength=count)


def _grid(least_width: int, *parts: str) -> str:
    return f'<div class="grid" style="--least:{least_width}px">{"".join(parts)}</div>'
