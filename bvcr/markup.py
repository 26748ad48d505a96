"""Users' names and pictures as HTML, for the report and the app."""

import base64
import html
import io

from PIL import Image

from bvcr.console import printable
from bvcr.errors import ImageError
from bvcr.images import load_image

# Gradio passes HTML through a template engine, so its marks are escaped too.
_TEMPLATE_MARKS = {ord(mark): f"&#{ord(mark)};" for mark in "${}`"}


def text(name: object) -> str:
    return html.escape(printable(str(name))).translate(_TEMPLATE_MARKS)


def thumbnail(file: str, size: int) -> bytes:
    """As a JPEG. Raises ImageError."""
    Image.fromarray(load_image(file, size, keep_shape=True)).save(encoded := io.BytesIO(), "JPEG", quality=85)
    return encoded.getvalue()


def picture(file: str, size: int) -> str:
    """An image element that holds its own data, so nothing needs serving from the disk."""
    try:
        encoded = base64.b64encode(thumbnail(file, size)).decode()
    except ImageError as error:
        return f'<span class="problem">{text(error)}</span>'
    return f'<img alt="" src="data:image/jpeg;base64,{encoded}">'
