"""Classify: give images, see the answers, filter them, download them."""

import dataclasses
import os
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr

from bvcr import Prediction
from bvcr.console import printable
from bvcr.results import Columns, write_file
from bvcr_app import cards
from bvcr_app.events import explained, private
from bvcr_app.served import TOP_K, Served

MAX_FILES = 5000
_EVERY_CLASS = -1
_KINDS: dict[str, Callable[[Prediction], bool]] = {
    "All": lambda _: True,
    "Confident": lambda prediction: prediction.verdict() == "sure",
    "Uncertain": cards.is_uncertain,
    "None of these": lambda prediction: prediction.verdict() == "unknown",
    "Models disagree": cards.is_disputed,
}


def add_classify_tab(served: Served, scratch: Path) -> None:
    answers = gr.State([])
    # gr.File hands over the bytes as they are, where gr.Image would blacken transparency.
    upload = gr.File(
        label="Images: drop, choose or paste them", file_count="multiple", height=200, elem_id="upload"
    )
    with gr.Accordion("Use the webcam", open=False):
        camera = gr.Image(
            sources=["webcam"], type="filepath", image_mode=None, format="png", show_label=False, height=360
        )
    with gr.Row(visible=False) as controls:
        chosen_class = gr.Dropdown([("All", _EVERY_CLASS)], value=_EVERY_CLASS, label="Class", scale=2)
        kind = gr.Radio(list(_KINDS), value="All", label="Confidence", scale=4, min_width=280)
        download = gr.DownloadButton("Download CSV", size="md", scale=1)
    results = gr.HTML()

    @explained
    def classify(given: list[str] | str | None) -> tuple[Any, ...]:
        files = [given] if isinstance(given, str) else given or []
        if not files:
            return [], "", gr.Row(visible=False), gr.skip(), gr.skip(), None
        if len(files) > MAX_FILES:
            raise gr.Error(
                f"Upload at most {MAX_FILES} files at once, or use bvcr-predict.", print_exception=False
            )
        classifier = served.require()
        predictions = classifier.predict(files, top_k=TOP_K)
        named = (dataclasses.replace(each, path=os.path.basename(str(each.path))) for each in predictions)
        table = Path(tempfile.mkdtemp(dir=scratch), "predictions.csv")
        write_file(named, table, Columns(min(TOP_K, len(classifier.classes))))
        choices = [
            (f"{printable(name)} ({count})", number)
            for number, (name, count) in enumerate(_classes(predictions))
        ]
        menu = gr.Dropdown([("All", _EVERY_CLASS), *choices], value=_EVERY_CLASS)
        return predictions, cards.cards(predictions, predictions), gr.Row(visible=True), menu, "All", table

    def narrow(predictions: list[Prediction], number: int, kind_name: str) -> str:
        wanted = None if number == _EVERY_CLASS else _classes(predictions)[number][0]
        matching = [each for each in predictions if wanted in (None, each.label) and _KINDS[kind_name](each)]
        return cards.cards(matching, predictions)

    outputs = [answers, results, controls, chosen_class, kind, download]
    for source in (upload, camera):
        source.change(classify, source, outputs, show_progress_on=results, concurrency_limit=4, **private())
    gr.on(
        [chosen_class.input, kind.input],
        narrow,
        [answers, chosen_class, kind],
        results,
        trigger_mode="always_last",
        **private(),
    )


def _classes(predictions: list[Prediction]) -> list[tuple[str, int]]:
    return sorted(Counter(each.label for each in predictions if each.label).items())
