"""The page: upload images, see the answers, download them."""

import dataclasses
import os
import tempfile
from pathlib import Path

import gradio as gr

from bvcr import BvcrError, Classifier
from bvcr.results import Columns, write_file
from bvcr_app import cards

TOP_K = 3
MAX_FILES = 5000
_CLEAN_EVERY_SECONDS = 600
_KEEP_UPLOADS_SECONDS = 3600


def build_page(classifier: Classifier, model_name: str, scratch: Path) -> gr.Blocks:
    def classify(files: list[str] | None) -> tuple[str, gr.DownloadButton]:
        if not files:
            return "", gr.DownloadButton(value=None, visible=False)
        if len(files) > MAX_FILES:
            raise gr.Error(
                f"Upload at most {MAX_FILES} files at once, or use bvcr-predict.", print_exception=False
            )
        try:
            predictions = [
                dataclasses.replace(prediction, path=os.path.basename(file))
                for file, prediction in zip(files, classifier.stream(files, top_k=TOP_K), strict=True)
            ]
            table = Path(tempfile.mkdtemp(dir=scratch), "predictions.csv")
            write_file(predictions, table, Columns(min(TOP_K, len(classifier.classes))))
        except BvcrError as error:
            raise gr.Error(str(error), print_exception=False) from error
        return cards.cards(predictions, files), gr.DownloadButton(value=table, visible=True)

    cleaning = (_CLEAN_EVERY_SECONDS, _KEEP_UPLOADS_SECONDS)
    with gr.Blocks(title="bvcr", analytics_enabled=False, delete_cache=cleaning) as page:
        gr.HTML(cards.header(classifier, model_name))
        # gr.File hands over the bytes as they are, where gr.Image would blacken transparency.
        upload = gr.File(label="Images", file_count="multiple", height=200)
        download = gr.DownloadButton("Download CSV", visible=False)
        results = gr.HTML()
        upload.change(classify, upload, [results, download], api_name="classify")
    return page
