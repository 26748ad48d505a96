"""The page: the model's card, Classify, and with a studio Label and adapt."""

from pathlib import Path
from typing import TYPE_CHECKING

import gradio as gr

from bvcr_app import cards
from bvcr_app.classify_tab import add_classify_tab
from bvcr_app.served import Served

if TYPE_CHECKING:
    from bvcr_app.studio import Studio

_CLEAN_EVERY_SECONDS = 600
_KEEP_UPLOADS_SECONDS = 3600


def build_page(served: Served, studio: "Studio | None", scratch: Path) -> gr.Blocks:
    cleaning = (_CLEAN_EVERY_SECONDS, _KEEP_UPLOADS_SECONDS)
    with gr.Blocks(title="bvcr", analytics_enabled=False, delete_cache=cleaning) as page:
        gr.HTML(f"<h1>{'Adapt and classify' if studio else 'Classify images'}</h1>", padding=False)
        model_card = gr.HTML(cards.model_card(served.classifier, served.file.name), padding=False)
        if studio is None:
            add_classify_tab(served, scratch)
            return page
        from bvcr_app.label_tab import add_label_tab  # It brings torch.

        with gr.Tabs():
            with gr.Tab("Label and adapt"):
                add_label_tab(page, studio, served, model_card)
            with gr.Tab("Classify"):
                add_classify_tab(served, scratch)
    return page
