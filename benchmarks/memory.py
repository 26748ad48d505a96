"""The peak memory of whole commands as their input grows. Needs no data and no network."""

import asyncio
import os
import re
import shutil
import tempfile
import time
from pathlib import Path

import click
import httpx

from bvcr.cli.common import Command
from pictures import write_domain
from speed_serve import listening, load
from timing import bvcr, hardware, python
from untrained import write_model, write_weights

# A fresh process starts the command, since a child's peak begins at its parent's size.
_WATCHER = (
    "import resource, subprocess, sys;"
    "subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
_SECONDS_TO_RELOAD = 4
CLASSES, TARGET_SHARE = 126, 0.21  # As in DomainNet's Real to Clipart.


def measure(work: str, scratch: Path, *arguments: object) -> None:
    start = time.perf_counter()
    kibibytes = int(python("-c", _WATCHER, *arguments, environment=os.environ | {"BVCR_CACHE": str(scratch)}))
    click.echo(f"| {work} | {kibibytes * 1024 / 1e6:.0f} MB | {time.perf_counter() - start:.0f} s |")


def measure_swaps(scratch: Path, swaps: int) -> None:
    model = write_model(scratch / "model.onnx")
    bodies = [file.read_bytes() for file in write_domain(scratch / "images", 32, (64, 64)).rglob("*.jpg")]
    sizes = []
    with listening(*bvcr("serve"), "--model", model, "--port", "PORT") as port:
        for swap in range(swaps + 1):
            if swap:
                os.replace(shutil.copy(model, scratch / "next.onnx"), model)
                time.sleep(_SECONDS_TO_RELOAD)
            for clients in (1, 4):
                asyncio.run(load(port, bodies, clients))
            metrics = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
            sizes.append(
                float(re.findall(r"^process_resident_memory_bytes (.*)", metrics, re.MULTILINE)[0]) / 1e6
            )
    click.echo(f"| bvcr-serve, before and after {swaps} swaps | {sizes[0]:.0f} and {sizes[-1]:.0f} MB | |")


@click.command(cls=Command)
@click.option("--swaps", type=int, help="How often to replace a server's model.")
@click.option("--predict", "predict_counts", multiple=True, type=int, help="A number of files. Repeatable.")
@click.option("--train", "train_counts", multiple=True, type=int, help="A number of images. Repeatable.")
@click.option("--image-size", type=int, default=224, show_default=True, help="For training.")
@click.option("--recipe", type=click.Choice(["tune", "fast"]), default="tune", show_default=True)
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", show_default=True)
def main(
    swaps: int | None,
    predict_counts: tuple[int, ...],
    train_counts: tuple[int, ...],
    image_size: int,
    recipe: str,
    device: str,
) -> None:
    """Prediction runs a tiny model, and serving and training DINOv2-S. For Linux."""
    click.echo(f"{hardware('torch')}\n\n| Work | Peak memory | Time |\n|---|---|---|")
    if swaps:
        with tempfile.TemporaryDirectory() as folder:
            measure_swaps(Path(folder), swaps)
    for count in predict_counts:
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            model = write_model(scratch / "tiny.onnx", recipe="fast", backbone="test_resnet", image_size=32)
            images = write_domain(scratch / "images", count, (64, 64))
            flags = images, "--model", model, "--device", device
            measure(f"bvcr-predict, {count} files", scratch, *bvcr("predict"), *flags)
    for count in train_counts:
        with tempfile.TemporaryDirectory() as folder:
            scratch, in_target = Path(folder), round(TARGET_SHARE * count)
            options = {
                "source": write_domain(scratch / "source", count - in_target, (64, 64), "photo", CLASSES),
                "target": write_domain(scratch / "target", in_target, (64, 64), "clipart", CLASSES),
                "weights": write_weights(scratch / "weights.safetensors"),
                "image-size": image_size,
                "recipe": recipe,
                "device": device,
                "out": scratch / "run",
            }
            arguments = (f"--{name}={value}" for name, value in options.items())
            measure(f"bvcr-train, {count} images at {image_size} px", scratch, *bvcr("train"), *arguments)


if __name__ == "__main__":
    main()
