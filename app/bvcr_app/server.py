"""Serving the page, privately."""

import ipaddress
import os
import secrets
import signal
import tempfile
from pathlib import Path

import gradio as gr

from bvcr import BvcrError, Classifier
from bvcr.console import Reporter
from bvcr.errors import UsageError
from bvcr_app.cards import CSS
from bvcr_app.page import build_page

MAX_UPLOAD = "200mb"
PASSWORD_VARIABLE = "BVCR_PASSWORD"


def serve(model: Path, host: str, port: int | None, device: str) -> None:
    """Serve until interrupted, then delete the uploads."""
    password = os.environ.get(PASSWORD_VARIABLE, "")
    if not password and not _is_loopback(host):
        raise UsageError(f"Other machines could reach {host}. Set a password in {PASSWORD_VARIABLE} first.")
    classifier = Classifier(model, device=device)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="bvcr-app-") as scratch:
        os.environ["GRADIO_TEMP_DIR"] = scratch
        page = build_page(classifier, model.name, Path(scratch))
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
                max_file_size=MAX_UPLOAD,
                enable_monitoring=False,
                run_history=False,
                ssr_mode=False,
                mcp_server=False,
                footer_links=[],
                # Web fonts would call out to another host, and hang without a network.
                theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
                css=CSS,
            )
        except OSError as error:
            raise BvcrError(f"Cannot listen on {host}, port {port or 7860}. Try another --port.") from error
        Reporter().say(f"Serving {model} on {classifier.device} at {url} (Ctrl-C stops it)")
        page.block_thread()


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
