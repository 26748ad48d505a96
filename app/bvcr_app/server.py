"""Serving the page, privately."""

import ipaddress
import os
import secrets
import tempfile
import urllib.request
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from bvcr import BvcrError
from bvcr.console import Reporter
from bvcr.errors import UsageError
from bvcr_app.api import MAX_UPLOAD_BYTES, classify_route
from bvcr_app.page import build_page
from bvcr_app.served import Served

PASSWORD_VARIABLE = "BVCR_PASSWORD"


def serve(
    *,
    model: Path,
    host: str,
    port: int | None,
    device: str,
    source: Sequence[str],
    target: Sequence[str],
    labeled: Path,
    config: str | None,
) -> None:
    """Serve until interrupted, then delete the uploads."""
    password = os.environ.get(PASSWORD_VARIABLE, "")
    if not password and not _is_loopback(host):
        raise UsageError(f"Other machines could reach {host}. Set a password in {PASSWORD_VARIABLE} first.")
    served, studio, guards = Served(model, device), None, []
    if model.exists() or not target:
        served.classifier = served.load(model)
    if target:
        from bvcr_app.studio import Studio  # It brings torch.

        studio = Studio(served, source, target, labeled, config)
        if not password:
            # Else a web page could point its own name at this machine, and read the user's images.
            guards.append(Middleware(TrustedHostMiddleware, ["localhost", "127.0.0.1", "[::1]", host]))
    if served.classifier and served.classifier.fallback:
        Reporter().say(served.classifier.fallback)
    _reach_directly(host)
    with tempfile.TemporaryDirectory(prefix="bvcr-app-") as scratch:
        os.environ["GRADIO_TEMP_DIR"] = scratch
        page = build_page(served, studio, Path(scratch))
        try:
            _, url, _ = page.launch(
                server_name=host,
                server_port=port,
                auth=(lambda _, typed: secrets.compare_digest(typed.encode(), password.encode()))
                if password
                else None,
                share=False,
                quiet=True,
                prevent_thread_lock=True,
                max_file_size=MAX_UPLOAD_BYTES,
                enable_monitoring=False,
                run_history=False,
                ssr_mode=False,
                mcp_server=False,
                footer_links=[],
                # Web fonts would call out to another host, and hang without a network.
                theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
                css=_asset("page.css"),
                head=f"<script>{_asset('page.js')}</script>",
                app_kwargs={
                    "routes": [classify_route(served, Path(scratch), password)],
                    "middleware": guards,
                },
            )
        except OSError as error:
            raise BvcrError(f"Cannot listen on {host}, port {port or 7860}. Try another --port.") from error
        what = f"{model} on {served.classifier.device}" if served.classifier else "the labelling page"
        Reporter().say(f"Serving {what} at {url} (Ctrl-C stops it)")
        page.block_thread()


def _reach_directly(host: str) -> None:
    """Gradio calls its own server as it starts, which must not go through a proxy."""
    earlier = urllib.request.getproxies_environment().get("no", "")
    if earlier.strip() != "*":
        hosts = [earlier, "localhost", "127.0.0.1", host.strip("[]")]
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(filter(None, hosts))


def _asset(name: str) -> str:
    return resources.files("bvcr_app").joinpath(name).read_text()


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
