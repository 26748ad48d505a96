"""The page's frame, in Gradio. Its regions are filled from our own routes, which outlast a reload."""

import os
from pathlib import Path

import gradio as gr
from fastapi import FastAPI

from bvcr.serving.intake import MAX_UPLOAD_BYTES

_FRAMES = Path(__file__).with_name("frames")
_CLEAN_SHOTS = (600, 600)  # Seconds between cleanings, and the age of what goes.
_HEAD = '<link rel="stylesheet" href="bvcr/page.css">'


def mount_page(app: FastAPI, scratch: Path, *, labelling: bool) -> None:
    os.environ["GRADIO_TEMP_DIR"] = str(scratch / "gradio")
    with gr.Blocks(title="bvcr", analytics_enabled=False, delete_cache=_CLEAN_SHOTS) as page:
        if labelling:
            with gr.Tabs():
                with gr.Tab("Label and adapt", render_children=True):
                    _frame("label")
                with gr.Tab("Classify", render_children=True):
                    _classify()
        else:
            gr.HTML("<h1>Classify images</h1>")
            _classify()
    gr.mount_gradio_app(
        app,
        page,
        "",
        max_file_size=MAX_UPLOAD_BYTES,
        enable_monitoring=False,
        run_history=False,
        ssr_mode=False,
        mcp_server=False,
        footer_links=[],
        # Web fonts would call out to another host, and hang without a network.
        theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
        head=_HEAD,
    )


def _frame(name: str, script: bool = True) -> None:
    start = f"import(new URL('bvcr/{name}.js', document.baseURI)).then((part) => part.start())"
    html = (_FRAMES / f"{name}.html").read_text(encoding="utf-8")
    gr.HTML(html, js_on_load=start if script else None, apply_default_css=False, elem_classes="frame")


def _classify() -> None:
    _frame("upload", script=False)
    with gr.Accordion("Use the webcam", open=False):
        camera = gr.Image(
            sources=["webcam"], type="filepath", image_mode=None, format="png", show_label=False, height=360
        )
    announce = (
        "(shot) => { if (shot) document.dispatchEvent(new CustomEvent('shot', { detail: shot.url })); }"
    )
    camera.change(None, camera, js=announce)
    _frame("classify")
