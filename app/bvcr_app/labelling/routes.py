"""The routes behind Label and adapt."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel
from starlette.responses import FileResponse, PlainTextResponse, Response

from bvcr.console import printable
from bvcr.errors import UsageError
from bvcr_app.labelling.progress_views import progress
from bvcr_app.labelling.seats import Seat
from bvcr_app.labelling.studio import Studio
from bvcr_app.labelling.training import ANSWERS
from bvcr_app.labelling.work_views import VIEWS
from bvcr_app.web import Regions, Tab, from_value, picture_response

View = Literal["one", "sheet", "gallery", "classes"]

_PICTURE_SIZES = {"small": 240, "large": 640}


class Action(BaseModel):
    id: str
    do: Literal["label", "undo", "add-class", "adapt", "train", "cancel", "dismiss"]
    changes: dict[str, tuple[str, str]] = {}
    """For each image's token, the state that the page showed and the new one."""
    name: str = ""
    """Of a class to add, which the `changes` then give to their images, or of the sheet's class."""


def labelling_routes(studio: Studio) -> APIRouter:
    routes = APIRouter()

    @routes.get("/labels/view")
    def view(tab: Tab, view: View, chosen: str = "", pages: int = 1) -> Regions:
        with studio.lock:
            studio.refresh()
            seat = studio.seats[tab]
            return VIEWS[view](studio, seat, chosen, pages) | progress(studio, seat)

    @routes.post("/labels/act")
    def act(tab: Tab, action: Action) -> dict[str, str]:
        with studio.lock:
            seat = studio.seats[tab]
            if action.id not in seat.refusals:
                # While the file cannot be read or written, the page keeps the action and tries again.
                studio.refresh()
                try:
                    _carry_out(action, studio, seat)
                    seat.refusals[action.id] = ""
                except UsageError as error:
                    seat.refusals[action.id] = printable(str(error))
            return {"refusal": seat.refusals[action.id]}

    @routes.get("/labels/pictures/{size}/{sent}")
    def picture(size: Literal["small", "large"], sent: str) -> Response:
        return picture_response(studio.picture(sent), _PICTURE_SIZES[size])

    @routes.get("/download-{what}")
    def download(what: Literal["model", "report", "answers"]) -> Response:
        run, files = studio.run, {"model": studio.served.file}
        files |= {"report": run.report_file, "answers": run.path / ANSWERS} if run else {}
        if what not in files or not files[what].is_file():
            return PlainTextResponse(f"The {what} file is no longer there. Train the model again.", 404)
        return FileResponse(files[what], filename=files[what].name, headers={"Cache-Control": "no-store"})

    return routes


def _carry_out(action: Action, studio: Studio, seat: Seat) -> None:
    changes = {sent: (from_value(was), from_value(now)) for sent, (was, now) in action.changes.items()}
    match action.do:
        case "label":
            later = {sent for sent, (was, now) in changes.items() if was == now == ""}
            seat.put_off[from_value(action.name)].update(filter(None, map(studio.image, later)))
            studio.change(seat, {sent: change for sent, change in changes.items() if sent not in later})
        case "add-class":
            images = {studio.require_image(sent): was for sent, (was, _) in changes.items()}
            seat.add_class(studio.ledger, action.name, images)
        case "undo":
            seat.undo(studio.ledger)
        case "adapt":
            studio.start_round()
        case "train":
            studio.start_training()
        case "cancel":
            studio.job.cancel()
        case "dismiss":
            studio.ledger.repairs.clear()
