"""Times bvcr-serve beside bvcr-predict and a plain handler. The clients share the servers' cores."""

import asyncio
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import click

import plain_server
from bvcr import Classifier
from bvcr.cli.common import Command
from pictures import write_domain
from timing import bvcr, in_turns, print_header, print_row, python, timed
from untrained import write_model

CLIENTS = 64


@contextmanager
def listening(*arguments: object) -> Iterator[int]:
    """Yields the port that stands for PORT in the arguments."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([sys.executable, *(str(port if x == "PORT" else x) for x in arguments)]) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            yield port
        finally:
            server.terminate()


async def load(port: int, bodies: Sequence[bytes], clients: int) -> None:
    """A library's client would take more of the cores than the server's own handling does."""
    waiting = iter(bodies)

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for body in waiting:
            head = f"Host: localhost\r\nContent-Type: image/jpeg\r\nContent-Length: {len(body)}"
            writer.write(f"POST /api/classify HTTP/1.1\r\n{head}\r\n\r\n".encode() + body)
            reply = await reader.readuntil(b"\r\n\r\n")
            assert reply.startswith(b"HTTP/1.1 200"), reply
            await reader.readexactly(int(re.findall(rb"content-length: (\d+)", reply)[0]))
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))


def seconds_for(port: int, bodies: Sequence[bytes], clients: int) -> float:
    return timed(lambda: asyncio.run(load(port, bodies, clients)))


@click.command(cls=Command)
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", show_default=True)
@click.option("--model-size", type=click.Choice(["small", "medium"]), default="medium", show_default=True)
@click.option(
    "--precision",
    type=click.Choice(["fp32", "fp16", "int8"]),
    default="fp32",
    help="The plain handler keeps fp32.",
)
@click.option("--files", type=click.IntRange(min=CLIENTS), default=2000, show_default=True)
@click.option("--repeats", type=click.IntRange(min=1), default=3, show_default=True)
def main(device: str, model_size: str, precision: str, files: int, repeats: int) -> None:
    print_header("fastapi", "uvicorn")
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as servers:
        full = model = write_model(Path(scratch, "fp32.onnx"), model_size=model_size)
        if precision != "fp32":
            model = write_model(Path(scratch, "reduced.onnx"), precision, model_size=model_size)
        folder = write_domain(Path(scratch, "images"), files)
        bodies, side = (
            [x.read_bytes() for x in folder.rglob("*.jpg")],
            Classifier(model, device="cpu").card.image_size,
        )
        flags = "--model", model, "--device", device
        ours = servers.enter_context(listening(*bvcr("serve"), *flags, "--port", "PORT"))
        plain = servers.enter_context(listening(plain_server.__file__, device, full, "PORT", side))
        jobs = {
            "ours": partial(seconds_for, ours, bodies, CLIENTS),
            "a plain FastAPI handler": partial(seconds_for, plain, bodies, CLIENTS),
            "`bvcr-predict`": partial(timed, partial(python, *bvcr("predict"), folder, *flags)),
        }
        seconds = in_turns(jobs, repeats)
        for name in list(jobs)[1:]:
            print_row(
                f"{files} images from {CLIENTS} clients, `{model_size}`, {precision}, against {name}",
                seconds[name],
                seconds["ours"],
            )
        alone = in_turns(
            {str(port): partial(seconds_for, port, bodies[:50], 1) for port in (plain, ours)}, repeats
        )
        print_row(
            f"One request at a time, `{model_size}`, {precision}",
            *([x / 50 for x in each] for each in alone.values()),
        )


if __name__ == "__main__":
    main()
