"""Label and adapt: one image at a time, its likely classes a key away, and a button that retrains."""

import os
from typing import Any

import gradio as gr

from bvcr import BvcrError
from bvcr.console import printable
from bvcr.markup import picture, text
from bvcr.train.labelling import GUESS_COLUMNS
from bvcr_app import cards
from bvcr_app.events import explained, private
from bvcr_app.served import Served
from bvcr_app.studio import Desk, Studio

_PICTURE_SIZE = 512
_POLL_SECONDS = 0.5


def add_label_tab(page: gr.Blocks, studio: Studio, served: Served, model_card: gr.HTML) -> None:
    token = gr.Textbox(visible="hidden")
    with gr.Row():
        with gr.Column(scale=4, min_width=260):
            status = gr.HTML(elem_id="status", padding=False, min_height=44)
        adapt = gr.Button("Adapt", variant="primary", scale=1, min_width=120)
    with gr.Row():
        with gr.Column(min_width=260):
            shown = gr.HTML(elem_id="offer", padding=False)
        with gr.Column(min_width=260, elem_id="choices"):
            guesses = [
                gr.Button(size="md", visible=False, elem_id=f"key-{rank + 1}", elem_classes="keyed")
                for rank in range(len(GUESS_COLUMNS))
            ]
            other = gr.Dropdown([], value=None, label="Another class", visible=False)
            more = gr.Button("Suggest more", visible=False)
            with gr.Row():
                skip, undo = (
                    gr.Button(
                        name, size="md", min_width=110, elem_id=f"key-{name[0].lower()}", elem_classes="keyed"
                    )
                    for name in ("Skip", "Undo")
                )
    timer = gr.Timer(_POLL_SECONDS, active=False)

    @explained
    def refresh() -> dict[Any, Any]:
        busy, desk = studio.busy, studio.desk()
        offer = desk.waiting[0] if desk.waiting else None
        names = offer.guesses if offer else []
        return {
            token: offer.token if offer else "",
            shown: _offer(desk, busy),
            skip: gr.Button(interactive=bool(offer)),
            **{
                button: gr.Button(printable(names[rank]), visible=True)
                if rank < len(names)
                else gr.Button(visible=False)
                for rank, button in enumerate(guesses)
            },
            other: gr.Dropdown([printable(name) for name in desk.classes], value=None, visible=bool(offer)),
            undo: gr.Button(interactive=studio.can_undo),
            more: gr.Button(visible=not busy and not offer),
            adapt: gr.Button(interactive=not busy),
            status: _status(studio, busy),
            timer: gr.Timer(active=busy),
            model_card: cards.model_card(served.classifier, served.file.name),
        }

    @explained
    def answer(shown_token: str, name: str | None = None) -> dict[Any, Any]:
        label = (
            None if name is None else {printable(label): label for label in studio.desk().classes}.get(name)
        )
        if name is not None and label is None:
            raise BvcrError(f"There is no class '{name}'.")
        studio.answer(shown_token, label)
        return refresh()

    def choose_other(shown_token: str, name: str | None) -> Any:
        return answer(shown_token, name) if name else gr.skip()

    def poll() -> dict[Any, Any]:
        # While a job runs only its status is redrawn, so that labelling can go on beside it.
        return {status: _status(studio, busy=True)} if studio.busy else refresh()

    everything = [token, shown, skip, *guesses, other, undo, more, adapt, status, timer, model_card]
    # One at a time, so that pages arrive in the order of the clicks.
    shared = {"outputs": everything, "show_progress": "hidden", "concurrency_id": "labels", **private()}
    for button in guesses:
        button.click(answer, [token, button], **shared)
    # Keys go to the menu for as long as it has the focus.
    leave_menu = "(...values) => { document.activeElement.blur(); return values.slice(0, 2); }"
    other.input(choose_other, [token, other], js=leave_menu, **shared)
    skip.click(answer, token, **shared)
    for button, action in (
        (undo, studio.undo),
        (more, studio.start_suggesting),
        (adapt, studio.start_adapting),
    ):
        button.click(explained(lambda action=action: action() or refresh()), **shared)
    timer.tick(poll, **shared)
    page.load(refresh, **shared)


def _offer(desk: Desk, busy: bool) -> str:
    tally = (
        f"<b>{len(desk.labels)} labelled</b>, in {len(set(desk.labels))} of {len(desk.classes)} classes. "
        f"{len(desk.waiting)} to go."
    )
    if desk.waiting:
        path = desk.waiting[0].path
        return (
            f'<p>{tally}</p>{picture(path, _PICTURE_SIZE)}<p class="file">{text(os.path.basename(path))}</p>'
        )
    advice = "" if busy else "Press <b>Adapt</b> to train on these labels, or <b>Suggest more</b>."
    return f"<p>{tally}</p><p>{advice}</p>"


def _status(studio: Studio, busy: bool) -> str:
    status = studio.status
    value = "" if (share := status.share) is None else f' value="{share:.2f}"'
    message = status.message or f"Choose each image's class. Labels are saved to {studio.file} as you go."
    bar = f"<progress{value}></progress>" if busy else ""
    return f'<p role="status" class="{"problem" if status.failed else ""}">{text(message)}</p>{bar}'
