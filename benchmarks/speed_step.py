"""Times a `paper` step, ResNet-34 at 224 px, beside plain PyTorch. Needs no data and no network."""

import itertools
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import click
import torch

from bvcr.cli.common import Command, device_option
from bvcr.console import Reporter
from bvcr.folders import find_images
from bvcr.train.accel.devices import choose_device, describe, training_dtype
from bvcr.train.config.choices import resolve_settings
from bvcr.train.data.rows import Rows
from bvcr.train.features.augment import BVCR
from bvcr.train.features.feeds import PixelFeed, through
from bvcr.train.features.image_store import ImageStore
from bvcr.train.models.backbones import load_backbone
from bvcr.train.models.loading import build_model
from bvcr.train.refine.loop import Loop
from bvcr.train.refine.methods import find_method
from bvcr.train.refine.sampler import schedule
from pictures import write_domain
from plain_training import PlainBvcr
from timing import in_turns, print_header, print_row, timed

IMAGES = 512
# Early in a run no pseudo-label passes the threshold, and late in it all do.
THRESHOLDS = {"early": 1.0, "late": 0.0}


def our_step(store: ImageStore, threshold: float, device: torch.device) -> Callable[[], None]:
    settings = resolve_settings({"recipe": "paper", "threshold": threshold}, device.type)
    backbone = load_backbone(settings.backbone, settings.image_size, "all", pretrained=False)
    digests = list(store.digests.values())
    source, labelled, pool = torch.arange(len(digests)).tensor_split([IMAGES, IMAGES + 24])
    rows = Rows(source, labelled, pool, torch.arange(len(digests)) % 8, 8)
    model = build_model(backbone, settings, rows.classes).to(device)
    feed = through(model.trunk, PixelFeed(store, digests, settings.image_size, BVCR, device))
    loop = Loop(
        find_method("bvcr")(model.branches, settings, rows, None),
        None,
        settings,
        schedule(settings, rows),
        rows,
        feed,
        device,
    )
    numbers = itertools.count()
    return lambda: loop.step(next(numbers))


def seconds_each(step: Callable[[], None], count: int, device: torch.device) -> float:
    def steps() -> None:
        for _ in range(count):
            step()
        if device.type == "cuda":
            torch.cuda.synchronize()

    return timed(steps) / count


def busy_share(step: Callable[[], None], device: torch.device) -> float:
    """The share of the time from the first kernel to the last in which some kernel runs."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        seconds_each(step, 20, device)
    spans = sorted(
        (event.time_range.start, event.time_range.end)
        for event in profile.events()
        if event.device_type.name == "CUDA"
    )
    busy, reached = 0.0, spans[0][0]
    for start, end in spans:
        busy += max(0, end - max(start, reached))
        reached = max(reached, end)
    return busy / (reached - spans[0][0])


def gibibytes_held(store: ImageStore, device: torch.device) -> float:
    """Of the whole GPU, so that CUDA's own share counts. Nothing else may be using it."""
    seconds_each(our_step(store, THRESHOLDS["late"], device), 40, device)
    free, total = torch.cuda.mem_get_info(device)
    return (total - free) / 2**30


@click.command(cls=Command)
@device_option
@click.option("--repeats", type=click.IntRange(min=1), default=3, show_default=True)
def main(device: str, repeats: int) -> None:
    chosen = choose_device(device, Reporter())
    on_gpu = chosen.type == "cuda"
    count = 40 if on_gpu else 1
    click.echo(f"{describe(chosen)}, ours in {training_dtype(chosen)}")
    print_header("torch")
    with tempfile.TemporaryDirectory() as scratch, closing(ImageStore()) as store:
        folders = [write_domain(Path(scratch, style), IMAGES, style=style) for style in ("photo", "clipart")]
        store.scan(list(find_images(scratch)), {224: ()}, Reporter(quiet=True))
        held = gibibytes_held(store, chosen) if on_gpu else None  # Before the baseline takes any.
        plain = PlainBvcr(folders[0], folders[1], chosen, workers=16 if on_gpu else 2)
        for stage, threshold in THRESHOLDS.items():
            ours = our_step(store, threshold, chosen)
            jobs: dict[str, Callable[[], float]] = {
                "plain": lambda: seconds_each(lambda: plain.step(threshold), count, chosen),  # noqa: B023
                "ours": lambda: seconds_each(ours, count, chosen),  # noqa: B023
            }
            if on_gpu:
                in_turns(jobs, 1)  # Both choose their kernels, and ours captures its graphs.
            print_row(f"A `paper` step, {stage} in a run", *in_turns(jobs, repeats).values())
        if on_gpu:
            click.echo(
                f"\nThe GPU is busy {busy_share(ours, chosen):.0%} of the time. bvcr holds {held:.1f} GiB."
            )


if __name__ == "__main__":
    main()
