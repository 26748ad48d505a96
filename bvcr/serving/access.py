"""Who may use a server: this machine's own browser, or whoever has the password."""

import base64
import ipaddress
import secrets
import urllib.parse

from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

PASSWORD_VARIABLE = "BVCR_PASSWORD"

_OPEN = ("/health", "/ready")
_LARGEST_FORM = 4096
_SIGN_IN = """<!doctype html><html lang="en"><meta charset="utf-8"><title>bvcr</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<style>form {{ font: 16px system-ui; max-width: 20em; margin: 20vh auto 0; display: grid; gap: 12px; }}
input, button {{ font: inherit; height: 44px; box-sizing: border-box; padding: 0 12px; }}</style>
<form method="post" action="login?then={then}"><h1>bvcr</h1><label for="password">{message}</label>
<input id="password" name="password" type="password" autocomplete="current-password" required autofocus>
<button>Sign in</button></form></html>
"""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class PasswordGuard:
    """Guards all but the probes. A browser signs in once, and a program sends the password each time."""

    def __init__(self, app: ASGIApp, password: str) -> None:
        self._app, self._password, self._token = app, password.encode(), secrets.token_hex()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"].endswith("/login"):
            await (await self._sign_in(Request(scope, receive)))(scope, receive, send)
        elif (
            scope["type"] == "lifespan" or scope["path"] in _OPEN or self._is_admitted(HTTPConnection(scope))
        ):
            await self._app(scope, receive, send)
        else:
            await self._refusal(HTTPConnection(scope))(scope, receive, send)

    def _is_admitted(self, request: HTTPConnection) -> bool:
        if secrets.compare_digest(request.cookies.get(_cookie(request), "").encode(), self._token.encode()):
            return True
        try:
            credentials = base64.b64decode(request.headers.get("authorization", "").partition(" ")[2])
        except ValueError:
            return False
        return secrets.compare_digest(credentials.partition(b":")[2], self._password)

    def _refusal(self, request: HTTPConnection) -> Response:
        if "text/html" in request.headers.get("accept", ""):
            ended = "Your session has ended. " * (_cookie(request) in request.cookies)
            return _sign_in_page(f"{ended}Enter the password.", request.scope["path"].rpartition("/")[2])
        # A browser would answer the challenge with a box of its own.
        challenge = (
            {"WWW-Authenticate": 'Basic realm="bvcr"'}
            if request.scope["path"].startswith(("/api/", "/metrics"))
            else {}
        )
        return JSONResponse({"error": "This needs the password."}, 401, challenge)

    async def _sign_in(self, request: Request) -> Response:
        then = request.query_params.get("then", "")
        response = RedirectResponse(f"./{urllib.parse.quote(then, safe='')}", 303)
        if request.method != "POST":
            return response
        form = b""
        async for chunk in request.stream():
            if len(form := form + chunk) > _LARGEST_FORM:
                break
        (typed, *_) = urllib.parse.parse_qs(form.decode(errors="replace")).get("password", [""])
        if not secrets.compare_digest(typed.encode(), self._password):
            return _sign_in_page("That is not the password. Try again.", then)
        response.set_cookie(_cookie(request), self._token, httponly=True)
        return response


def _sign_in_page(message: str, then: str) -> Response:
    """Its addresses are relative, so that it works at any depth, and behind a proxy's prefix."""
    return HTMLResponse(_SIGN_IN.format(message=message, then=urllib.parse.quote(then, safe="")), 401)


def _cookie(request: HTTPConnection) -> str:
    """Two apps on one machine share their cookies."""
    return f"bvcr-{request.scope['server'][1]}"
