"""Serving the page, privately."""

import errno
import os
import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.staticfiles import StaticFiles

from bvcr import BvcrError
from bvcr.console import Reporter
from bvcr.errors import UsageError
from bvcr_app.access import PASSWORD_VARIABLE, PasswordGuard, is_loopback
from bvcr_app.api import classify_route
from bvcr_app.classifying.batches import Batches
from bvcr_app.classifying.routes import classifying_routes
from bvcr_app.page import mount_page
from bvcr_app.served import Served
from bvcr_app.web import refusal

STATIC = Path(__file__).with_name("static")
_PORTS = range(7860, 7960)
_SECONDS_TO_FINISH = 3


def serve(*, host: str, port: int | None, model: Path, device: str, **project: Any) -> None:
    """Serve until interrupted, then delete the uploads."""
    password, host = os.environ.get(PASSWORD_VARIABLE, ""), host.strip("[]")
    if not password and not is_loopback(host):
        raise UsageError(f"Other machines could reach {host}. Set a password in {PASSWORD_VARIABLE} first.")
    served, name = Served(model, device), f"[{host}]" if ":" in host else host
    with _listen(host, port) as listener, open_app(served, name, password, **project) as app:
        if served.classifier and served.classifier.fallback:
            Reporter().say(served.classifier.fallback)
        what = f"{model} on {served.classifier.device}" if served.classifier else "the labelling page"
        Reporter().say(f"Serving {what} at http://{name}:{listener.getsockname()[1]}/ (Ctrl-C stops it)")
        config = uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=_SECONDS_TO_FINISH)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


@contextmanager
def open_app(
    served: Served, host: str, password: str, *, target: Sequence[str] = (), **project: Any
) -> Iterator[FastAPI]:
    """`project` has the other arguments for labelling."""
    if served.file.exists() or not target:
        served.classifier = served.load(served.file)
    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bvcr-app-")))
        app = FastAPI(openapi_url=None, exception_handlers={BvcrError: refusal, OSError: refusal})
        app.router.routes.append(classify_route(served, scratch))
        app.include_router(
            classifying_routes(cleanup.enter_context(closing(Batches(served, scratch))), served)
        )
        if target:
            from bvcr_app.labelling import open_studio  # It brings torch.

            app.include_router(cleanup.enter_context(open_studio(served, target, **project)))
        if password:
            app.add_middleware(PasswordGuard, password=password)
        elif target:  # Else a web page could point its own name at this machine, and read the user's images.
            app.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", "127.0.0.1", "[::1]", host])
        app.mount("/bvcr", StaticFiles(directory=STATIC))
        mount_page(app, scratch, labelling=bool(target))
        yield app


def _listen(host: str, port: int | None) -> socket.socket:
    for number in [port] if port else _PORTS:
        try:
            return socket.create_server(
                (host, number), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            )
        except OSError as error:
            if port or error.errno != errno.EADDRINUSE:
                raise BvcrError(f"Cannot listen on {host}, port {number}: {error.strerror}.") from error
    raise BvcrError(f"Ports {_PORTS[0]} to {_PORTS[-1]} are in use. Choose another with --port.")
