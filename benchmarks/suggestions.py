"""Models from bvcr-suggest's images and from as many random ones. True labels play the user."""

import random
import statistics
import tempfile
from pathlib import Path

import click

from bvcr.cli.common import Command
from bvcr.folders import find_images
from bvcr.train import suggest, train
from bvcr.train.data.domains import class_root, subfolders
from bvcr.train.data.label_file import LabelSheet

TASKS = (("office31", "webcam", "amazon"), ("pacs", "photo", "cartoon"), ("pacs", "photo", "sketch"))
TITLES = {
    "random": "Random",
    "suggested": "Suggested",
    "batches": "In three batches",
    "half": "Half as many, suggested",
}


def accuracy(source: Path, target: Path, seed: int, way: str, count: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        labels = Path(scratch, "labels.csv")
        batches = 3 if way == "batches" else 1
        for _ in range(batches):
            if way == "random":
                paths = random.Random(seed).sample(list(find_images(target)), count)
            else:
                picks = suggest(
                    source=source, target=target, count=count // batches, output=labels, seed=seed, quiet=True
                )
                paths = [str(pick.path) for pick in picks]
            LabelSheet(labels).save({path: {"label": Path(path).parent.name} for path in paths})
        run = train(
            source=source, target=target, labeled=labels, seed=seed, out=Path(scratch, "run"), quiet=True
        )
        return run.metrics["accuracy"] or 0


@click.command(cls=Command)
@click.argument("data", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--seeds", type=click.IntRange(min=2), default=3, show_default=True)
@click.option("--way", "ways", multiple=True, type=click.Choice(list(TITLES)), help="Default: all.")
def main(data: Path, seeds: int, ways: tuple[str, ...]) -> None:
    """DATA holds office31/ and pacs/."""
    ways = ways or tuple(TITLES)
    click.echo(f"| Task | Labels | {' | '.join(TITLES[way] for way in ways)} |\n{'|---' * (2 + len(ways))}|")
    for data_set, source_name, target_name in TASKS:
        source, target = data / data_set / source_name, data / data_set / target_name
        count = 3 * len(subfolders(class_root(source)))
        cells = []
        for way in ways:
            labels = count // 2 if way == "half" else count
            found = [accuracy(source, target, seed, way, labels) for seed in range(seeds)]
            cells.append(f"{statistics.mean(found):.1f} ± {statistics.stdev(found):.1f}")
        click.echo(f"| {source_name}→{target_name} | {count} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
