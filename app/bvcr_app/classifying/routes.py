"""The routes behind Classify."""

import io
from typing import Annotated

from fastapi import APIRouter, Query
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from bvcr import BvcrError
from bvcr.folders import is_litter
from bvcr.results import Columns, write_csv
from bvcr.serving.intake import MAX_UPLOAD_BYTES, TOO_LARGE
from bvcr.serving.schemas import TOP_K
from bvcr.serving.served import Served
from bvcr_app.classifying.batches import Batches, Upload
from bvcr_app.classifying.views import batch_regions
from bvcr_app.model_summary import model_card
from bvcr_app.web import Regions, Tab, picture_response, save_body

_THUMBNAIL_SIZE = 192


def classifying_routes(batches: Batches, served: Served) -> APIRouter:
    routes = APIRouter(prefix="/batch")

    @routes.get("/view")
    def view(
        tab: Tab, label: str = "", kind: str = "", pages: int = 1, since: int = 0, coming: int = 0
    ) -> Regions:
        # The card is read first, so that a new one never stands over old answers.
        card = model_card(served)
        return batch_regions(*batches.results(tab, since, coming), label, kind, pages) | {"model": card}

    @routes.post("/files/{number}")
    async def add(
        request: Request, tab: Tab, number: int, name: Annotated[str, Query(max_length=1024)], size: int
    ) -> None:
        """The page sends no body for a file whose `size` is past the limit."""
        if any(map(is_litter, name.split("/"))):
            return
        file = batches.new_file(tab)
        try:
            fits = size <= MAX_UPLOAD_BYTES and await save_body(request, file)
        except ClientDisconnect:
            file.unlink()
            return
        batches.add(tab, number, Upload(name, file, None if fits else TOO_LARGE))

    @routes.post("/clear")
    def clear(tab: Tab) -> None:
        batches.clear(tab)

    @routes.get("/pictures/{name}")
    def picture(name: str) -> Response:
        return picture_response(batches.picture(name), _THUMBNAIL_SIZE)

    @routes.get("/predictions.csv")
    def table(tab: Tab, since: int = 0, coming: int = 0) -> Response:
        results, total = batches.results(tab, since, coming)
        if not total:
            raise BvcrError("These images are no longer here. Add them again.")
        if len(results) < total:
            raise BvcrError(f"Only {len(results)} of {total} images are classified so far.")
        columns = Columns(min(TOP_K, len(served.require().classifier.classes)))
        write_csv((result.answer for result in results), stream := io.StringIO(newline=""), columns)
        # Without the byte-order mark, Excel does not read UTF-8.
        return Response(stream.getvalue().encode("utf-8-sig", "surrogateescape"), media_type="text/csv")

    return routes
