"""Predictions as HTML. Every name passes through `_text`."""

import base64
import html
import io
from collections.abc import Sequence

from PIL import Image

from bvcr import Classifier, Prediction
from bvcr.console import printable
from bvcr.images import load_image

MAX_CARDS = 120
_THUMBNAIL_SIZE = 160

CSS = """
.cards { display: grid; gap: 12px; grid-template-columns: repeat(auto-fill, minmax(min(300px, 100%), 1fr)); }
.card { display: flex; gap: 12px; padding: 12px; overflow-wrap: anywhere;
        border: 1px solid var(--border-color-primary); border-radius: 8px; }
.card img { width: 96px; height: 96px; margin: 0; border-radius: 6px; flex: none; }
.card .answer { flex: 1; min-width: 0; }
.card .file { opacity: 0.7; font-size: 0.85em; }
.card .guess { display: flex; justify-content: space-between; gap: 8px; margin-top: 4px; }
.card .file + .guess { font-weight: 600; }
.card .share { flex: none; }
.card .bar { height: 6px; border-radius: 3px; background: var(--color-accent); }
.card .problem { color: var(--error-text-color); }
"""


def header(classifier: Classifier, model_name: str) -> str:
    names = ", ".join(map(_text, classifier.classes))
    return (
        f"<h1>Classify images</h1><details><summary>{_text(model_name)}: {len(classifier.classes)} classes, "
        f"running on {classifier.device}</summary>{names}</details>"
    )


def cards(predictions: Sequence[Prediction], files: Sequence[str]) -> str:
    """`files` are the uploads on disk, which give the thumbnails."""
    summary = f"{sum(not prediction.error for prediction in predictions)} of {len(predictions)} classified."
    if len(predictions) > MAX_CARDS:
        summary += f" {MAX_CARDS} are shown, failures first; the CSV has them all."
    failures_first = sorted(zip(predictions, files, strict=True), key=lambda pair: not pair[0].error)
    shown = "".join(_card(prediction, file) for prediction, file in failures_first[:MAX_CARDS])
    return f'<p>{summary}</p><div class="cards">{shown}</div>'


def _text(name: str) -> str:
    # Gradio passes HTML through a template engine, so its marks are escaped too.
    return html.escape(printable(name)).translate({ord(mark): f"&#{ord(mark)};" for mark in "${}`"})


def _card(prediction: Prediction, file: str) -> str:
    if prediction.error:
        picture, answer = "", f'<div class="problem">{_text(prediction.error)}</div>'
    else:
        picture = f'<img alt="" src="data:image/jpeg;base64,{_thumbnail(file)}">'
        answer = "".join(
            f'<div class="guess"><span class="name">{_text(label)}</span>'
            f'<span class="share">{share:.1%}</span></div><div class="bar" style="width:{share:.1%}"></div>'
            for label, share in prediction.top
        )
    name = _text(prediction.path or "")
    return (
        f'<div class="card">{picture}<div class="answer"><div class="file">{name}</div>{answer}</div></div>'
    )


def _thumbnail(file: str) -> str:
    encoded = io.BytesIO()
    Image.fromarray(load_image(file, _THUMBNAIL_SIZE)).save(encoded, "JPEG", quality=85)
    return base64.b64encode(encoded.getvalue()).decode()
