"""bvcr-predict --sort-into"""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from bvcr import Prediction
from bvcr.cli.predict import main
from bvcr.sorting import copy_to_class
from helpers import COLOURS, parse_csv, save_noisy


def contents(folder):
    return {
        str(file.relative_to(folder)): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()
    }


def test_images_are_copied_by_class_with_the_uncertain_apart(domains, model_file):
    shutil.copytree(domains / "field", "pile")
    Path("pile/broken.jpg").write_text("no")
    before = contents("pile")
    plain = parse_csv(CliRunner().invoke(main, ["pile", f"--model={model_file}"]).stdout)
    middle = sorted(float(row["confidence"]) for row in plain if row["label"])[45]
    result = CliRunner().invoke(
        main, ["pile", f"--model={model_file}", "--sort-into=out", f"--min-confidence={middle}"]
    )
    assert (result.exit_code, contents("pile")) == (1, before)
    expected = {
        str(Path("_uncertain" * (row["uncertain"] == "true"), row["label"], Path(row["path"]).name)): Path(
            row["path"]
        ).read_bytes()
        for row in parse_csv(result.stdout)
        if row["label"]
    }
    assert contents("out") == expected
    assert 0 < len(contents("out/_uncertain")) < 90


def test_nothing_is_overwritten_and_a_second_sorting_adds_nothing(model_file):
    images = [
        save_noisy(Path(f"pile/{seed}/same.png"), COLOURS["red"], seed).read_bytes() for seed in range(2)
    ]
    Path("pile/sorted/red").mkdir(parents=True)
    Path("pile/sorted/red/same.png").write_text("the user's own")
    for _ in range(2):
        result = CliRunner().invoke(
            main, ["pile", f"--model={model_file}", "--sort-into=pile/sorted", "--min-confidence=0"]
        )
        assert (result.exit_code, len(parse_csv(result.stdout))) == (0, 2)
        assert sorted(contents("pile/sorted").values()) == sorted([*images, b"the user's own"])
        assert Path("pile/sorted/red/same.png").read_text() == "the user's own"


@pytest.mark.parametrize("label", ["..", "../up", "/root", "a/b", "_uncertain", "c:\\d"])
def test_a_class_name_is_one_folder_inside_the_output(label):
    image = save_noisy(Path("image.png"), COLOURS["red"], 0)
    copy_to_class(Prediction(str(image), ((label, 0.9),)), Path("a/out"), 0.5)
    (copy,) = Path("a").rglob("*.png")
    assert copy.parent.parent == Path("a/out")
    assert copy.parent.name != "_uncertain"
