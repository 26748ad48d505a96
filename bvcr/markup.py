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


def picture(file: str, size: int) -> str:
    """An image element that holds its own data, so nothing needs serving from the disk."""
    try:
        pixels = load_image(file, size, keep_shape=True)
    except ImageError as error:
        return f'<span class="problem">{text(error)}</span>'
    Image.fromarray(pixels).save(encoded := io.BytesIO(), "JPEG", quality=85)
    return f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}">'
