"""An evaluation as a page."""

import math
from collections.abc import Iterator

from bvcr.evaluation.findings import Evaluation, Scored
from bvcr.markup import text
from bvcr.pages import charts, page, parts
from bvcr.scores import confusion


def render(images: str, found: Evaluation) -> str:
    sections = [f'<p class="verdict bad">{text(line)}</p>' for line in found.warnings()]
    sections += [f'<p class="verdict">{text(line)}</p>' for line in found.verdicts()]
    sections += [section for each in found.models for section in _model(found, each)]
    return page(f"Evaluation on {images}", f"{len(found.paths)} labelled images.", sections)


def _model(found: Evaluation, each: Scored) -> Iterator[str]:
    scores, names = each.scores, found.classes
    if found.models[1:]:
        yield f"<h1>{text(each.model)}</h1>"
    rows = (
        [
            text(row["name"]),
            *(charts.meter(math.nan if row[x] is None else row[x] / 100) for x in ("recall", "precision")),
            *(str(row[x]) for x in ("right", "images", "answers")),
        ]
        for row in sorted(found.by_class(scores), key=lambda row: (not row["images"], row["recall"] or 0))
    )
    header = ["Class", "Recall", "Precision", "Right", "Images", "Answers"]
    yield f"<h2>Classes, weakest first</h2>{charts.table(header, rows)}"
    counts = confusion(scores.truth, scores.answers, len(names))
    yield f"<h2>Confusion</h2>{parts.pairs(counts, names, ('True class', 'Answer'))}"
    if each.named:
        yield parts.reliability(each.named.confidence, each.named)
    shown = [
        parts.Shown(
            found.paths[at], names[scores.answers[at]], scores.confidence[at], names[scores.truth[at]]
        )
        for at in each.mistakes[: parts.THUMBNAILS]
    ]
    if shown:
        yield f"<h2>The most confident mistakes</h2>{parts.gallery(shown)}"
