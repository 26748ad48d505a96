"""Reading the images of a request, within limits that keep the server's memory flat."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message

MAX_UPLOAD_BYTES = 200 * 1024**2
TOO_LARGE = f"larger than the limit of {MAX_UPLOAD_BYTES // 1024**2} MB"
QUEUE_IMAGES = 256
QUEUE_BYTES = 512 * 1024**2
SILENT_SECONDS = 30


@dataclass
class Held:
    images: int = 0
    bytes: int = 0


class _FormParser(MultiPartParser):
    spool_max_size = MAX_UPLOAD_BYTES  # A container may have no temporary folder to write to.
    is_whole = False

    def on_end(self) -> None:
        self.is_whole = True


class Intake:
    """Counts what all requests hold. Only the event loop uses it, so it needs no lock."""

    def __init__(self, most_images: int) -> None:
        self._most_images, self.held = most_images, Held()

    @contextmanager
    def place(self) -> Iterator[Held]:
        """One request's share, until it is answered."""
        self._take(share := Held(), images=1)
        try:
            yield share
        finally:
            self.held.images -= share.images
            self.held.bytes -= share.bytes

    async def read(self, request: Request, share: Held) -> list[tuple[str | None, bytes]]:
        """Each file of a form with its name, or else the body."""

        async def receive() -> Message:
            async with asyncio.timeout(SILENT_SECONDS):
                message = await request.receive()
            self._take(share, size=len(message.get("body", b"")))
            return message

        if int(request.headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
            raise HTTPException(413, TOO_LARGE)
        counted = Request(request.scope, receive)
        try:
            if not request.headers.get("content-type", "").startswith("multipart/form-data"):
                return [(None, await counted.body())]
            parser = _FormParser(request.headers, counted.stream(), max_files=self._most_images, max_fields=1)
            parts = (form := await parser.parse()).multi_items()
        except MultiPartException as error:
            raise HTTPException(400, error.message) from error
        except (TimeoutError, ClientDisconnect) as error:
            raise HTTPException(408, "The body stopped coming.") from error
        files = [(part.filename or "", await part.read()) for _, part in parts if not isinstance(part, str)]
        await form.close()
        if not parser.is_whole:
            raise HTTPException(400, "The form is cut short: its closing boundary is missing. Send it again.")
        if not files or len(files) < len(parts):
            raise HTTPException(
                400, "A form takes files alone, as in curl -F image=@FILE. Parameters go in the URL."
            )
        self._take(share, images=len(files) - 1)
        return [*files]

    def _take(self, share: Held, *, images: int = 0, size: int = 0) -> None:
        if share.bytes + size > MAX_UPLOAD_BYTES:
            raise HTTPException(413, TOO_LARGE)
        if self.held.images + images > self._most_images or self.held.bytes + size > QUEUE_BYTES:
            raise HTTPException(503, "The queue is full. Try again shortly.", {"Retry-After": "1"})
        for counts in (share, self.held):
            counts.images += images
            counts.bytes += size
