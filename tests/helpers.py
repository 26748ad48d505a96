import csv
import errno
import io
import json
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
import threading
import zlib
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from bvcr.train import train
from bvcr.train.models.tensor_files import read_tensors
from bvcr.train.refine.loop import Loop

CHECKOUT = Path(__file__).parent.parent
COLOURS = {"blue": (40, 60, 200), "green": (40, 180, 60), "red": (200, 50, 40)}
PER_CLASS = 30
HOSTILE_NAME = "<img src=x onerror=document.title=1>${document.title=2}{{3}}"


def write_png(path, width, height, depth, colour_type, rows):
    """Runs draw their shots by a file's bytes, which an encoder may change from release to release."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row for row in rows), level=0)
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")
    )


def save_noisy(path, colour, seed, haze=0.0):
    noise = np.random.default_rng(seed).normal(0, 25, (40, 48, 3))
    pixels = (np.array(colour) + noise) * (1 - haze) + 255 * haze
    path.parent.mkdir(parents=True, exist_ok=True)
    write_png(path, 48, 40, 8, 2, [row.tobytes() for row in pixels.clip(0, 255).astype(np.uint8)])
    return path


def make_domains(root):
    """root/studio and root/field, each with a folder for each colour. The field is hazy."""
    for domain, (name, haze) in enumerate({"studio": 0, "field": 0.3}.items()):
        for label, (colour, rgb) in enumerate(COLOURS.items()):
            for number in range(PER_CLASS):
                save_noisy(root / name / colour / f"{colour}{number}.png", rgb, (domain, label, number), haze)
    return root


def flat_pile(domain, folder):
    folder.mkdir()
    for file in domain.glob("*/*"):
        shutil.copy(file, folder)


def touch(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(path))


def tiny_settings(recipe="fast"):
    backbone = "test_resnet" if recipe == "paper" else "test_vit"
    weights = Path(os.environ["TINY_WEIGHTS"], f"{backbone}.safetensors")
    return {"recipe": recipe, "backbone": backbone, "weights": weights, "image_size": 32, "steps": 6}


def write_tiny_config():
    lines = [f"{name} = {json.dumps(value, default=str)}" for name, value in tiny_settings().items()]
    Path("tiny.toml").write_text("\n".join(lines))
    return "tiny.toml"


def tiny_flags(recipe="fast", **changes):
    return [
        f"--{name.replace('_', '-')}={value}" for name, value in (tiny_settings(recipe) | changes).items()
    ]


def train_tiny(recipe="fast", **options):
    return train(**{"target": "field", "device": "cpu", "quiet": True} | tiny_settings(recipe) | options)


def same_weights(first, second):
    ours, theirs = read_tensors(first.weights_file), read_tensors(second.weights_file)
    return ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in ours)


def same_heads_but_for_rounding(first, second):
    """Features that were computed in other batches are rounded otherwise."""
    ours, theirs = read_tensors(first.weights_file), read_tensors(second.weights_file)
    heads = [name for name in ours if ".head." in name]
    return heads and all(torch.allclose(ours[name], theirs[name], atol=1e-4, rtol=0) for name in heads)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def script(name):
    return str(Path(sys.executable).with_name(name))


def command(name, *arguments, **options):
    return subprocess.run(
        [script(name), *map(str, arguments)],
        capture_output=True,
        text=True,
        errors="surrogateescape",
        **options,
    )


@contextmanager
def server_process(name, folder, *flags, **environment):
    """Working in `folder`, and keeping its temporary files there. Yields it and its address."""
    arguments = [script(name), f"--port={free_port()}", *flags]
    environment = os.environ | {"TMPDIR": str(folder)} | environment
    with subprocess.Popen(
        arguments, stderr=subprocess.PIPE, text=True, env=environment, cwd=folder
    ) as process:
        try:
            yield (
                process,
                next(re.search(r"http\S+", line)[0] for line in process.stderr if "Serving" in line),
            )
        finally:
            process.terminate()


@contextmanager
def serving(folder, *flags, **environment):
    with server_process("bvcr-app", folder, *flags, **environment) as (_, address):
        yield address


@contextmanager
def app_in_a_thread(model="model.onnx", **project):
    """Starts much sooner than the command, and can be patched. Yields its address."""
    import uvicorn  # A GPU machine need not have the app.

    from bvcr.serving.served import Served
    from bvcr_app.application import open_app

    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        open_app(Served(Path(model), "cpu", may_be_missing=True), **project) as app,
    ):
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1))
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join()


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def read_csv(path):
    return parse_csv(Path(path).read_text(encoding="utf-8-sig", errors="surrogateescape"))


def stop_at(monkeypatch, stop, error):
    step = Loop.step

    def failing(self, number):
        if number == stop:
            monkeypatch.setattr(Loop, "step", step)
            raise error
        return step(self, number)

    monkeypatch.setattr(Loop, "step", failing)


@contextmanager
def held_open(name):
    """As by Excel on Windows: it can be read, and not replaced."""
    replace = Path.replace

    def refusing(draft, final):
        if Path(final).name == name:
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(draft, final)

    with mock.patch.object(Path, "replace", refusing):
        yield
