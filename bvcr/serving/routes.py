"""The routes that bvcr-serve and the app share."""

import asyncio
import dataclasses
import json
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import FastAPI, Query
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import ASGIApp

from bvcr import BvcrError
from bvcr.serving.batcher import Batcher
from bvcr.serving.intake import QUEUE_IMAGES, TOO_LARGE, Intake
from bvcr.serving.metrics import Metrics
from bvcr.serving.reference import reference_page
from bvcr.serving.schemas import Answer, Answers, Card, Failure, NamedAnswer, NamedFailure, Options, Status
from bvcr.serving.served import Served

_CLASSIFY = "/api/classify"
_FAILURES = {
    400: "A wrong parameter, a wrong or cut form, or more files than the queue holds",
    401: "The password is missing or wrong",
    408: "The body stopped coming",
    413: f"The body is {TOO_LARGE}",
    422: "The body is not a readable image",
    500: "The server failed, and its log says why",
    503: "The queue is full, there is no model yet, or it failed",
}
_TEXT = {"content": {"text/plain": {"schema": {"type": "string"}}}}
_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"image": {"type": "array", "items": _FILE}}}
_BODIES = {"application/octet-stream": {"schema": _FILE}, "multipart/form-data": {"schema": _FORM}}


def _failures(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Failure, "description": _FAILURES[status]} for status in statuses}


@contextmanager
def open_api(served: Served, queue: int | None = None) -> Iterator[FastAPI]:
    intake = Intake(queue or QUEUE_IMAGES)
    metrics = Metrics(lambda: intake.held.images)

    class CountedApi(FastAPI):
        def build_middleware_stack(self) -> ASGIApp:
            return metrics.counting(super().build_middleware_stack(), _CLASSIFY)

    # The stock pages of documentation load their scripts from another host.
    api = CountedApi(title="bvcr", version=version("bvcr"), docs_url=None, redoc_url=None)
    for kind in (HTTPException, RequestValidationError, BvcrError, Exception):
        api.add_exception_handler(kind, _explain)
    with closing(Batcher(metrics.batches.observe, served.workers)) as batcher, served.watched():
        _add_classify(api, served, intake, batcher, metrics)
        _add_facts(api, served, metrics)
        yield api


@contextmanager
def open_api_alone(served: Served, queue: int | None) -> Iterator[FastAPI]:
    with open_api(served, queue) as api:
        api.add_route("/", lambda _: RedirectResponse("docs"), include_in_schema=False)
        yield api


def _add_classify(api: FastAPI, served: Served, intake: Intake, batcher: Batcher, metrics: Metrics) -> None:
    async def answer(request: Request, options: Options) -> Response:
        with intake.place() as share:
            names, images = zip(*await intake.read(request, share), strict=True)
            model = served.require()
            jobs = [asyncio.wrap_future(batcher.submit(model, image, options.top_k)) for image in images]
            predictions = await asyncio.gather(*jobs)
        for prediction in predictions:
            metrics.images.labels(prediction.verdict(options.min_confidence) or "error").inc()
        headers = {"X-Model-SHA256": model.digest}
        if names == (None,):
            if error := predictions[0].error:
                raise HTTPException(422, error)
            return _reply(Answer.of(predictions[0], options), headers=headers)
        results = [
            NamedFailure(name=name, error=x.error) if x.error else NamedAnswer.of(x, options, name=name)
            for name, x in zip(names, predictions, strict=True)
        ]
        return _reply(Answers(results=results), headers=headers)

    @api.post(
        _CLASSIFY,
        response_model=Answer | Answers,
        responses=_failures(*_FAILURES),
        openapi_extra={"requestBody": {"required": True, "content": _BODIES}},
    )
    async def classify(request: Request, options: Annotated[Options, Query()]) -> Response:
        """The body is one image, or a form of files. In a form, a bad image fails only its own entry."""
        with metrics.seconds.time():
            return await answer(request, options)


def _add_facts(api: FastAPI, served: Served, metrics: Metrics) -> None:
    @api.get("/api/model", response_model=Card, responses=_failures(401, 503))
    async def model() -> Response:
        """The card and the digest of the model that is answering."""
        classifier, digest = served.require()
        return _reply(Card(sha256=digest, device=classifier.device, **dataclasses.asdict(classifier.card)))

    @api.get("/health")
    async def health() -> Status:
        """The server runs. It needs no password."""
        return Status(status="ok")

    @api.get("/ready", responses=_failures(503))
    async def ready() -> Status:
        """A model is loaded. It needs no password."""
        served.require()
        return Status(status="ready")

    @api.get("/metrics", response_class=Response, responses={200: _TEXT, **_failures(401)})
    async def prometheus() -> Response:
        """For Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @api.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return HTMLResponse(reference_page(api.openapi()))


async def _explain(_request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _reply(Failure(error=error.detail), error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        reasons = (
            f"There is no parameter '{x['loc'][-1]}': use {' or '.join(Options.model_fields)}."
            if x["type"] == "extra_forbidden"
            else f"{x['loc'][-1]}: {x['msg']}."
            for x in error.errors()
        )
        return _reply(Failure(error=" ".join(reasons)), 400)
    if not isinstance(error, BvcrError):
        return _reply(Failure(error=f"{_FAILURES[500]}."), 500)
    return _reply(Failure.model_construct(error=str(error)), 503)


def _reply(fields: BaseModel, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps(fields.model_dump()) + "\n", status, headers, "application/json")
