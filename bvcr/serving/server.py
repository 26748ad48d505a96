"""Listening, behind the password or on this machine alone."""

import errno
import os
import socket
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from starlette.middleware.trustedhost import TrustedHostMiddleware

from bvcr.console import Reporter
from bvcr.errors import BvcrError, UsageError
from bvcr.serving.access import PASSWORD_VARIABLE, PasswordGuard, is_loopback
from bvcr.serving.served import Served

_SECONDS_TO_FINISH = 60


def serve(
    open_app: Callable[[Served], AbstractContextManager[FastAPI]],
    *,
    model: Path,
    device: str,
    host: str,
    ports: range,
    workers: int | None = None,
    labelling: bool = False,
) -> None:
    """On the first of the `ports` that is free. A signal ends it, once its requests are answered."""
    password, host = os.environ.get(PASSWORD_VARIABLE, ""), host.strip("[]")
    if not password and not is_loopback(host):
        raise UsageError(f"Other machines could reach {host}. Set a password in {PASSWORD_VARIABLE} first.")
    served, name = (
        Served(model, device, workers, may_be_missing=labelling),
        f"[{host}]" if ":" in host else host,
    )
    with _listen(host, ports) as listener, open_app(served) as app:
        if password:
            app.add_middleware(PasswordGuard, password=password)
        elif labelling:
            # Else a web page could point its own name at this machine, and read the user's images.
            app.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", "127.0.0.1", "[::1]", name])
        if served.classifier and served.classifier.fallback:
            Reporter().say(served.classifier.fallback)
        what = f"{model} on {served.classifier.device}" if served.classifier else "the labelling page"
        Reporter().say(f"Serving {what} at http://{name}:{listener.getsockname()[1]}/ (Ctrl-C stops it)")
        config = uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=_SECONDS_TO_FINISH)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _listen(host: str, ports: range) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in ports:
        try:
            listener = socket.create_server((host, port), family=family)
        except OSError as error:
            if port == ports[-1] or error.errno != errno.EADDRINUSE:
                reason = error.strerror.partition(" (")[0] if error.strerror else error
                raise BvcrError(f"Cannot listen on {host}, port {port}: {reason}.") from error
        else:
            break
    # Connections inherit it. Without it, each answer on a kept connection waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
