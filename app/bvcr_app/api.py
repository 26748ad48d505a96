"""POST /api/classify: an image's bytes in, its answer out as JSON."""

import base64
import json
import secrets
import tempfile
from pathlib import Path
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from bvcr import BvcrError
from bvcr_app.served import TOP_K, Served

MAX_UPLOAD_BYTES = 200 * 1024**2


def classify_route(served: Served, scratch: Path, password: str) -> Route:
    async def classify(request: Request) -> Response:
        if password and not _has_password(request, password):
            return _reply(
                401, {"error": "This needs the password."}, {"WWW-Authenticate": 'Basic realm="bvcr"'}
            )
        if request.headers.get("content-type", "").startswith("multipart/"):
            return _reply(415, {"error": "Send the image itself as the body: curl --data-binary @FILE."})
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            try:
                if not await _save(request, file := Path(folder, "image")):
                    return _reply(
                        413, {"error": f"larger than the limit of {MAX_UPLOAD_BYTES // 1024**2} MB"}
                    )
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


def _has_password(request: Request, password: str) -> bool:
    try:
        credentials = base64.b64decode(request.headers.get("authorization", "").partition(" ")[2])
    except ValueError:
        return False
    return secrets.compare_digest(credentials.partition(b":")[2], password.encode())


async def _save(request: Request, file: Path) -> bool:
    """Whether the body was within the limit."""
    if int(request.headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
        return False
    with file.open("wb") as stream:
        async for chunk in request.stream():
            stream.write(chunk)
            if stream.tell() > MAX_UPLOAD_BYTES:
                return False
    return True


def _reply(status: int, fields: dict[str, Any], headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(fields) + "\n", status, headers, "application/json")
