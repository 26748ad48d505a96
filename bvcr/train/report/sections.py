"""The report's sections. Each works with held-out labels, and without."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from bvcr.markup import picture, text
from bvcr.parallel import map_ahead
from bvcr.train.data.task import Task
from bvcr.train.fitting import Fitted
from bvcr.train.inputs import Inputs
from bvcr.train.loop import summarise
from bvcr.train.model import branch_logits
from bvcr.train.report import charts
from bvcr.train.report.tsne import tsne

_BINS = 10
_PAIRS = 10
_THUMBNAILS = 24
_MAP_SOURCE, _MAP_POOL = 150, 400
_LEGEND_CLASSES = 40


@dataclass(frozen=True)
class Findings:
    task: Task
    inputs: Inputs
    fitted: Fitted
    metrics: Mapping[str, Any]
    confidence: Tensor
    answers: Tensor
    truth: Tensor
    """For the pool; -1 where there is no held-out label."""

    @property
    def scored(self) -> Tensor:
        return self.truth >= 0


def summary(found: Findings) -> str:
    metrics, estimate = found.metrics, found.metrics["estimate"]
    changed = (found.answers != found.fitted.baseline_probabilities.argmax(dim=1)).float().mean()
    tiles = []
    if metrics["accuracy"] is not None:
        gain = metrics["accuracy"] - metrics["baseline_accuracy"]
        verdict = (
            f"The model is {abs(gain):.1f} points {'below' if gain < 0 else 'above'} the labels alone (S+T)."
        )
        verdict = f'<p class="verdict{" bad" if gain < 0 else ""}">{verdict}</p>'
        tiles.append(
            (f"{metrics['accuracy']:.1f}%", f"right, of {metrics['images']['scored']} held-out images")
        )
        tiles.append((f"{metrics['baseline_accuracy']:.1f}%", "for S+T on the frozen backbone"))
    else:
        known = "estimated from the labelled images" if estimate else "not known"
        verdict = f'<p class="verdict">There are no held-out labels, so the accuracy is {known}.</p>'
        if estimate:
            interval = f"95% interval {estimate['low']:.0f} to {estimate['high']:.0f}"
            tiles.append((f"{estimate['accuracy']:.0f}%", f"estimated accuracy ({interval})"))
    tiles.append((f"{(found.confidence >= 0.9).float().mean():.0%}", "of answers are at least 90% sure"))
    tiles.append((f"{changed:.0%}", "of answers differ from S+T's"))
    if metrics["sample"]:
        verdict += '<p class="note">This is the drawn sample: its figures say nothing about real images.</p>'
    return verdict + _grid(200, *(f'<div class="tile"><b>{big}</b>{small}</div>' for big, small in tiles))


def training(found: Findings) -> str:
    if not (history := summarise(found.fitted.history)):
        return "<h2>Training</h2><p>The pool was too small to adapt to, so no step was run.</p>"
    steps, *columns = zip(*history, strict=True)
    captions = ("Loss", "Pseudo-labels accepted", "The two models agree")
    curves = [charts.curve(steps, values, share=number > 0) for number, values in enumerate(columns)]
    selected = found.metrics["selected"]
    note = (
        f"<p>Step {selected['step']} was kept, with {selected['accuracy']}% on validation.</p>"
        if selected
        else ""
    )
    figures = (
        charts.figure(caption, curve) for caption, curve in zip(captions, curves, strict=True) if curve
    )
    return f"<h2>Training</h2>{note}{_grid(300, *figures)}"


def classes(found: Findings) -> str:
    names, truth = found.task.classes, found.truth[found.scored]
    columns = {"Mean confidence": _means(found.confidence, found.answers, len(names))}
    if len(truth):
        baseline = found.fitted.baseline_probabilities.argmax(dim=1)
        columns = {
            title: _means(answers[found.scored] == truth, truth, len(names))
            for title, answers in (("Accuracy", found.answers), ("S+T", baseline))
        } | columns
    labelled = found.inputs.rows.labels[found.inputs.rows.labelled]
    labels, answered = (part.bincount(minlength=len(names)).tolist() for part in (labelled, found.answers))
    rows = (
        [
            text(names[y]),
            *(charts.meter(float(x[y])) for x in columns.values()),
            str(answered[y]),
            str(labels[y]),
        ]
        for y in next(iter(columns.values())).argsort().tolist()
    )
    return "<h2>Classes, weakest first</h2>" + charts.table(["Class", *columns, "Answers", "Labels"], rows)


def confusions(found: Findings) -> str:
    names = found.task.classes
    if found.scored.any():
        title, axes = "Confusion", ("True class", "Answer")
        rows, columns = found.truth[found.scored], found.answers[found.scored]
    else:
        title, axes = "Hesitation", ("Answer", "Runner-up, if over 20%")
        shares, ranked = found.fitted.probabilities.topk(2)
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


def reliability(found: Findings) -> str:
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


@torch.no_grad()
def maps(found: Findings) -> str:
    rows, model, names = found.inputs.rows, found.fitted.model, found.task.classes
    source = rows.source[:_MAP_SOURCE]  # Rows are in content order, so the first are a fair sample.
    shown = torch.cat([source, rows.pool[:_MAP_POOL]])
    labels = torch.cat(
        [rows.labels[source], found.truth.where(found.scored, found.answers)[:_MAP_POOL]]
    ).tolist()
    uppers = [branch.get_submodule("upper") for branch in model.branches.values()]
    backbone_trained = any(True for _ in uppers[0].parameters())

    def adapted(batch: Tensor) -> Tensor:
        outputs = found.inputs.feed(batch, "original", torch.Generator())
        if backbone_trained:
            return torch.cat([upper(outputs) for upper in uppers], dim=1)
        logits = branch_logits(model.branches, outputs).mean(dim=0)
        return logits - logits.mean(dim=1, keepdim=True)

    views = {
        "Before: the backbone's features": found.inputs.features[shown],
        f"After: the model's {'features' if backbone_trained else 'class scores'}": F.normalize(
            torch.cat([adapted(batch).cpu() for batch in shown.split(32)]), dim=1
        ),
    }
    figures = (
        charts.figure(title, charts.scatter(tsne(x), labels, len(source), names))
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


def least_certain(found: Findings) -> str:
    def card(position: int) -> str:
        path, names, truth = found.task.pool[position], found.task.classes, int(found.truth[position])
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
