"""The model and its answers as HTML. Every name passes through `text`."""

import functools
import os
from collections.abc import Sequence

from bvcr import Classifier, Prediction
from bvcr.intervals import FEWEST_TO_SCORE
from bvcr.markup import picture, text
from bvcr.parallel import map_ahead

MAX_CARDS = 120
_THUMBNAIL_SIZE = 192


def is_uncertain(prediction: Prediction) -> bool:
    return prediction.verdict() == "uncertain"


def is_disputed(prediction: Prediction) -> bool:
    return len({opinion.label for opinion in prediction.opinions}) > 1


def model_card(classifier: Classifier | None, name: str) -> str:
    if classifier is None:
        return '<p class="model">There is no model yet. Make one under <b>Label and adapt</b>.</p>'
    facts = classifier.card.provenance
    accuracy, estimate, images = (facts.get(key) for key in ("accuracy", "estimate", "images"))
    quality = "accuracy not known"
    if accuracy is not None and (images or {}).get("scored", 0) >= FEWEST_TO_SCORE:
        quality = f"{accuracy:.1f}% right on held-out images"
        quality += f" ({facts['baseline_accuracy']:.1f}% from the labels alone)"
    elif estimate:
        quality = "estimated accuracy {accuracy:.0f}% ({low:.0f} to {high:.0f}, from {images} labels)".format(
            **estimate
        )
    lines = {"Classes": ", ".join(classifier.classes)}
    if images:
        lines["Data"] = "{source} source, {labeled} labelled target and {pool} unlabelled images".format(
            **images
        ) + (", from the drawn sample" if facts.get("sample") else "")
    lines["Model"] = ", ".join(
        str(facts[key]) for key in ("method", "recipe", "backbone", "precision") if key in facts
    )
    details = "".join(f"<p><b>{title}:</b> {text(line)}</p>" for title, line in lines.items())
    summary = f"{text(name)}: {len(classifier.classes)} classes, {quality}, running on {classifier.device}"
    return f'<details class="model"><summary>{summary}</summary>{details}</details>'


def cards(matching: Sequence[Prediction], everything: Sequence[Prediction]) -> str:
    """A prediction's path is its upload on disk."""
    summary = f"{sum(not prediction.error for prediction in everything)} of {len(everything)} classified."
    if len(matching) < len(everything):
        summary += f" {len(matching)} match the filters."
    if len(matching) > MAX_CARDS:
        summary += f" {MAX_CARDS} are shown, failures first; the CSV has them all."
    shown = sorted(matching, key=lambda prediction: not prediction.error)[:MAX_CARDS]
    return f'<p>{summary}</p><div class="cards">{"".join(map_ahead(_card, shown, MAX_CARDS))}</div>'


@functools.lru_cache(maxsize=1024)  # A change of filter need not decode the images again.
def _card(prediction: Prediction) -> str:
    path = str(prediction.path)
    name = f'<div class="file">{text(os.path.basename(path))}</div>'
    if prediction.error:
        problem = f'<div class="problem">{text(prediction.error)}</div>'
        return f'<div class="card"><div class="answer">{name}{problem}</div></div>'
    guesses = "".join(
        f'<div class="guess"><span class="name">{text(label)}</span>'
        f'<span class="share">{share:.1%}</span></div><div class="bar" style="width:{share:.1%}"></div>'
        for label, share in prediction.top
    )
    opinions = "".join(
        f'<div class="opinion">{text(model)} model: {text(label)}, {share:.0%}</div>'
        for model, label, share in prediction.opinions
        if len(prediction.opinions) > 1
    )
    warnings = {
        "None of these": prediction.unknown,
        "Uncertain": is_uncertain(prediction),
        "Models disagree": is_disputed(prediction),
    }
    marks = "".join(
        f'<span class="mark">{warning}</span>' for warning, applies in warnings.items() if applies
    )
    answer = f'<div class="answer">{name}{guesses}<div class="opinions">{opinions}</div>{marks}</div>'
    return f'<div class="card">{picture(path, _THUMBNAIL_SIZE)}{answer}</div>'
