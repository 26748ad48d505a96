"""POST /api/classify: an image's bytes in, its answer out as JSON."""

import json
import tempfile
from pathlib import Path
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from bvcr import BvcrError
from bvcr_app.served import TOP_K, Served
from bvcr_app.web import TOO_LARGE, save_body


def classify_route(served: Served, scratch: Path) -> Route:
    async def classify(request: Request) -> Response:
        if request.headers.get("content-type", "").startswith("multipart/"):
            return _reply(415, {"error": "Send the image itself as the body: curl --data-binary @FILE."})
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            try:
                if not await save_body(request, file := Path(folder, "image")):
                    return _reply(413, {"error": TOO_LARGE})
                (answer,) = await run_in_threadpool(served.require().predict, file, top_k=TOP_K)
            except (BvcrError, OSError, ClientDisconnect) as error:
                return _reply(503, {"error": str(error)})
        if answer.error:
            return _reply(422, {"error": answer.error})
        return _reply(
            200,
            {
                "label": answer.label,
                "confidence": answer.confidence,
                "verdict": answer.verdict(),
                "unknown": answer.unknown,
                "top": [{"label": label, "confidence": share} for label, share in answer.top],
                "opinions": [opinion._asdict() for opinion in answer.opinions],
            },
        )

    return Route("/api/classify", classify, methods=["POST"])


def _reply(status: int, fields: dict[str, Any]) -> Response:
    return Response(json.dumps(fields) + "\n", status, media_type="application/json")
