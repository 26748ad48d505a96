"""What the page's routes share. They answer with HTML for each region of the page, which a script puts in."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from fastapi import Header
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from bvcr.errors import ImageError
from bvcr.markup import text, thumbnail
from bvcr.serving.intake import MAX_UPLOAD_BYTES

Regions = dict[str, str]
# Another site's page cannot send a header of its own choosing, so it cannot act for the user either.
Tab = Annotated[str, Header(alias="X-Tab", max_length=64)]

_UNREADABLE = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 160 90"><text x="80" y="50" fill="#888" '
    'font-family="sans-serif" font-size="12" text-anchor="middle">Cannot be read</text></svg>'
)


async def save_body(request: Request, file: Path) -> bool:
    """Whether it was within the limit."""
    if int(request.headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
        return False
    with file.open("wb") as stream:
        async for chunk in request.stream():
            stream.write(chunk)
            if stream.tell() > MAX_UPLOAD_BYTES:
                return False
    return True


def picture_response(path: str | None, size: int) -> Response:
    if path is None:
        return Response(status_code=404)
    try:
        return Response(
            thumbnail(path, size), media_type="image/jpeg", headers={"Cache-Control": "private, max-age=3600"}
        )
    except ImageError:
        return Response(_UNREADABLE, media_type="image/svg+xml")


async def refusal(_request: Request, error: Exception) -> Response:
    return JSONResponse({"error": str(error).encode(errors="backslashreplace").decode()}, 409)


def value(name: str) -> str:
    """For an attribute that the page sends back. Hex survives any name, where HTML's escapes do not."""
    return name.encode(errors="surrogateescape").hex()


def from_value(sent: str) -> str:
    try:
        return bytes.fromhex(sent).decode(errors="surrogateescape")
    except ValueError:
        return ""


def options(choices: Iterable[tuple[str, str]], chosen: str) -> str:
    """Each choice is what is sent, and what is shown."""
    return "".join(
        f'<option value="{sent}"{" selected" * (sent == chosen)}>{text(shown)}</option>'
        for sent, shown in choices
    )


def counted(count: int, thing: str) -> str:
    return f"{count} {thing}{'s' * (count != 1)}"
