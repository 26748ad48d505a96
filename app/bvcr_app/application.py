"""The app: the routes of bvcr-serve, those behind the page, and the page."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from starlette.staticfiles import StaticFiles

from bvcr import BvcrError
from bvcr.serving.routes import open_api
from bvcr.serving.served import Served
from bvcr_app.classifying.batches import Batches
from bvcr_app.classifying.routes import classifying_routes
from bvcr_app.page import mount_page
from bvcr_app.web import refusal

STATIC = Path(__file__).with_name("static")


@contextmanager
def open_app(served: Served, *, target: Sequence[str] = (), **project: Any) -> Iterator[FastAPI]:
    """`project` has the other arguments for labelling. The uploads are deleted at the end."""
    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bvcr-app-")))
        page = FastAPI(openapi_url=None, exception_handlers={BvcrError: refusal, OSError: refusal})
        page.include_router(
            classifying_routes(cleanup.enter_context(closing(Batches(served, scratch))), served)
        )
        if target:
            from bvcr_app.labelling import open_studio  # It brings torch.

            page.include_router(cleanup.enter_context(open_studio(served, target, **project)))
        page.mount("/bvcr", StaticFiles(directory=STATIC))
        mount_page(page, scratch, labelling=bool(target))
        app = cleanup.enter_context(open_api(served))
        app.mount("", page)
        app.router.lifespan_context = page.router.lifespan_context  # Gradio starts in it.
        yield app
