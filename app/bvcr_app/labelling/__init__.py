"""Label and adapt: from a pile of images to a model to download."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from fastapi import APIRouter

from bvcr.serving.served import Served
from bvcr_app.labelling.project import Project
from bvcr_app.labelling.routes import labelling_routes
from bvcr_app.labelling.studio import Studio


@contextmanager
def open_studio(served: Served, target: Sequence[str], **arguments: Any) -> Iterator[APIRouter]:
    with closing(Studio(Project(target=target, **arguments), served)) as studio:
        yield labelling_routes(studio)
