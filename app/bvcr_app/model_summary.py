"""The served model's card, as HTML."""

from bvcr.intervals import FEWEST_TO_SCORE
from bvcr.markup import text
from bvcr.serving.served import Served

_ESTIMATE = "estimated accuracy {accuracy:.0f}% ({low:.0f} to {high:.0f}, from {images} labels)"


def model_card(served: Served) -> str:
    if (classifier := served.classifier) is None:
        return '<p class="model">There is no model yet. Label some images, then press Train the model.</p>'
    facts = classifier.card.provenance
    accuracy, estimate, images = (facts.get(key) for key in ("accuracy", "estimate", "images"))
    quality = "accuracy not known"
    if accuracy is not None and (images or {}).get("scored", 0) >= FEWEST_TO_SCORE:
        quality = f"{accuracy:.1f}% right on held-out images"
        if (baseline := facts.get("baseline_accuracy")) is not None:
            quality += f" ({baseline:.1f}% from the labels alone)"
    elif estimate:
        quality = _ESTIMATE.format(**estimate)
    lines = {"Classes": ", ".join(classifier.classes)}
    if images:
        counts = "{source} source, {labeled} labelled target and {pool} unlabelled images".format(**images)
        lines["Data"] = counts + (", from the drawn sample" if facts.get("sample") else "")
    lines["Model"] = ", ".join(
        str(facts[key]) for key in ("method", "recipe", "backbone", "precision") if key in facts
    )
    details = "".join(f"<p><b>{title}:</b> {text(line)}</p>" for title, line in lines.items())
    summary = (
        f"{served.file.name}: {len(classifier.classes)} classes, {quality}, running on {classifier.device}"
    )
    return f'<details class="model"><summary>{text(summary)}</summary>{details}</details>'
