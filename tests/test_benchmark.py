import shutil
import statistics
from pathlib import Path

import pytest
from click.testing import CliRunner

import bvcr
from bvcr.cli.benchmark import main
from bvcr.train import Run
from bvcr.train.benchmark.published import published
from bvcr.train.benchmark.variants import VARIANTS
from bvcr.train.config.choices import resolve_settings
from bvcr.train.data.public import DATA_SETS
from helpers import read_csv, tiny_flags


def invoke(data, *arguments):
    return CliRunner().invoke(main, [f"--data={data}", "--device=cpu", *tiny_flags(), *arguments])


def test_a_grid_is_run_once_and_set_beside_the_paper(own_domains):
    (own_domains / "studio").rename(own_domains / "webcam")
    (own_domains / "field").rename(own_domains / "amazon")
    grid = [
        "--task=webcam:amazon",
        "--method=mme",
        "--method=bvcr-no-inter",
        "--shots=1",
        "--shots=2",
        "--seeds=2",
    ]
    first = invoke(own_domains, *grid)
    assert first.exit_code == 0, first.stderr
    assert first.stdout == Path("benchmark/results.md").read_text()
    assert "| 57.2 (BVCR Table 3, alexnet) | backbone test_vit, recipe fast, another split |" in first.stdout
    runs = [Run(folder) for folder in Path("benchmark/runs").iterdir()]
    rows = read_csv("benchmark/results.csv")
    assert (len(runs), [row["published"] for row in rows]) == (8, ["57.2", "", "", ""])
    own = [run for run in runs if run.plan.settings.inter_weight == 0 and run.plan.data.shots == 2]
    assert sorted(run.plan.settings.seed for run in own) == [0, 1]
    assert float(rows[3]["mean"]) == pytest.approx(
        statistics.mean(run.metrics["accuracy"] for run in own), abs=0.01
    )

    shutil.rmtree(own[0].path)
    again = invoke(own_domains, *grid)
    assert (again.stderr.count("done before"), again.stdout) == (7, first.stdout)
    assert "done before" not in invoke(own_domains, *grid[:2], "--shots=1", "--seeds=1", "--steps=7").stderr


def test_runs_that_other_code_made_are_not_reused(domains, monkeypatch):
    shutil.copytree(Path(bvcr.__file__).parent, "code")
    monkeypatch.setattr(bvcr, "__file__", "code/__init__.py")
    grid = ["--task=studio:field", "--method=st", "--seeds=1"]
    assert ["done before" in invoke(domains, *grid).stderr for _ in range(2)] == [False, True]
    Path("code/train/refine/loop.py").write_text("another loop")
    assert "done before" not in invoke(domains, *grid).stderr


def test_a_failed_run_is_counted_and_stops_no_other(domains):
    result = invoke(domains, "--task=studio:field", "--method=st", "--shots=31", "--shots=1", "--seeds=1")
    assert result.exit_code == 1
    assert "too few for --shots 31" in result.stderr
    assert [(row["seeds"], row["failed"]) for row in read_csv("benchmark/results.csv")] == [
        ("0", "1"),
        ("1", "0"),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name a task"),
        (["--task=studio:field", "--method=dann"], "Unknown method 'dann'"),
        (["--task=studio:field", "--task=studio:feild"], "Did you mean 'field'"),
    ],
)
def test_mistakes_show_before_any_run(domains, arguments, message):
    result = invoke(domains, *arguments)
    assert (result.exit_code, Path("benchmark").exists()) == (2, False)
    assert message in result.stderr


def test_every_variant_is_a_distinct_set_of_settings():
    assert len({resolve_settings({"recipe": "paper", **own}, "cpu") for own in VARIANTS.values()}) == len(
        VARIANTS
    )


@pytest.mark.parametrize(
    ("name", "shots", "backbone", "means"),
    [
        ("office31", 1, "alexnet", [50.2, 50.4, 56.5, 60.5]),
        ("office31", 3, "alexnet", [61.8, 65.1, 67.6, 68.1]),
        ("office-home", 1, "vgg16.tv_in1k", [57.4, 51.6, 62.7, 65.3]),
        ("office-home", 3, "vgg16.tv_in1k", [62.9, 64.8, 67.6, 70.3]),
        ("domainnet", 1, "alexnet", [40.0, 29.1, 44.2, 54.3]),
        ("domainnet", 3, "alexnet", [43.4, 39.8, 48.2, 56.0]),
        ("domainnet", 3, "resnet34.tv_in1k", [60.0, 67.6, 68.9, 72.9]),
    ],
)
def test_the_published_figures_add_up_to_the_papers_means(name, shots, backbone, means):
    tasks = [[*sources, target] for sources, target in DATA_SETS[name].default_tasks()]
    found = [
        statistics.mean(published(name, task, shots, method, backbone).accuracy for task in tasks)
        for method in ("st", "ent", "mme", "bvcr")
    ]
    assert found == pytest.approx(means, abs=0.1)
