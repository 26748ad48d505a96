"""bvcr-evaluate."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from bvcr import BvcrError
from bvcr.cli.evaluate import main
from bvcr.cli.predict import main as predict
from bvcr.evaluation import evaluate
from bvcr.evaluation.statistics import fewest_to_prove, find_threshold, paired_difference
from bvcr.scores import Scores
from helpers import COLOURS, HOSTILE_NAME, save_noisy


@pytest.fixture
def new_images():
    """Ten of each colour, and two blue ones filed as red."""
    for label, (colour, rgb) in enumerate(COLOURS.items()):
        for number in range(10):
            save_noisy(Path("new", colour, f"{number}.png"), rgb, (7, label, number), haze=0.3)
    for number, name in enumerate(("wrong", HOSTILE_NAME)):
        save_noisy(Path("new/red", f"{name}.png"), COLOURS["blue"], (8, number), haze=0.3)
    return Path("new")


def renamed(model_file, classes, file):
    model = onnx.load(model_file)
    card = json.loads(model.metadata_props[0].value) | {"classes": classes}
    onnx.helper.set_model_props(model, {"bvcr": json.dumps(card)})
    onnx.save(model, file)
    return file


def test_the_figures_of_one_model(new_images, model_file):
    done = CliRunner().invoke(main, ["new", f"--model={model_file}", "--output=found.json"])
    assert done.exit_code == 0
    assert "accuracy 93.8% on 32 images (95% interval 79.9 to 98.3)" in done.stdout
    (found,) = json.loads(Path("found.json").read_text())["models"]
    assert (found["accuracy"], found["trained_on"]) == (93.75, {"labelled": 0, "unlabelled": 0})
    assert found["confusion"] == [[10, 0, 0], [0, 10, 0], [2, 0, 10]]
    blue, _, red = found["classes"]
    assert blue == {
        "name": "blue",
        "precision": 83.33,
        "recall": 100,
        "right": 10,
        "answers": 12,
        "images": 10,
    }
    assert (red["precision"], red["recall"]) == (100, 83.33)
    assert [(x["label"], x["answer"]) for x in found["mistakes"]] == [("red", "blue")] * 2


def test_the_page_shows_the_mistakes_and_keeps_names_as_text(new_images, model_file, page):
    evaluate(new_images, model_file, output="found.html", quiet=True)
    page.goto(Path("found.html").absolute().as_uri())
    assert (page.title(), page.locator("img").count()) == ("Evaluation on new", 2)
    assert HOSTILE_NAME in page.inner_text("body")


def test_a_label_file_gives_the_same_as_folders(new_images, model_file):
    rows = [f"{path};{path.parent.name.upper()} \r\n" for path in sorted(new_images.glob("*/*"))]
    Path("labels.csv").write_text("File;Class\r\n" + "".join(rows), encoding="utf-8-sig")
    from_file, from_folders = (evaluate(x, model_file, quiet=True).as_dict() for x in ("labels.csv", "new"))
    assert from_file["models"][0]["classes"] == from_folders["models"][0]["classes"]


def test_two_models_are_compared_by_name_on_the_same_images(new_images, model_file):
    respelt = renamed(model_file, ["Blue", "GREEN", "red"], "respelt.onnx")
    swapped = renamed(model_file, ["green", "blue", "red"], "swapped.onnx")
    found = evaluate(new_images, [model_file, respelt, swapped], quiet=True)
    same, worse, _ = found.as_dict()["comparisons"]
    assert (same["difference"], same["real"], worse["difference"], worse["real"]) == (0, False, -62.5, True)
    assert "respelt.onnx does not record what it was trained on" in " ".join(found.warnings())


def test_it_warns_of_images_that_were_trained_on(domains, model_file):
    found = evaluate(domains / "field", model_file, quiet=True)
    assert found.models[0].trained_on == {"labelled": 9, "unlabelled": 81}
    assert "was trained on 90 of these images (9 with" in next(found.warnings())


def test_other_classes_and_unreadable_files_are_left_out_and_named(new_images, model_file):
    save_noisy(Path("new/yellow/0.png"), (220, 220, 0), 0)
    Path("new/red/broken.png").write_text("no picture")
    done = CliRunner().invoke(main, ["new", f"--model={model_file}"])
    assert (done.exit_code, "on 32 images" in done.stdout) == (1, True)
    assert all(part in done.stderr for part in ("no model has: yellow", "broken.png"))


def test_wrong_input_is_named(new_images, model_file):
    CliRunner().invoke(predict, ["new", f"--model={model_file}", "--sort-into=sorted"])
    shutil.copytree("new/red", "flat")
    shutil.copytree("new", "misspelt")
    Path("misspelt/green").rename("misspelt/grean")
    Path("mine.json").write_text("{}")
    for images, options, message in [
        ("absent", {}, "no folder or label file"),
        ("flat", {}, "no image in one of the model's classes"),
        ("misspelt", {}, "Did you mean 'green'"),
        ("sorted", {}, "a model's guess"),
        ("new", {"want_precision": 95}, "between 0 and 1"),
        ("new", {"output": "found.csv"}, ".html or .json"),
        ("new", {"output": "mine.json"}, "exists already"),
    ]:
        with pytest.raises(BvcrError, match=message):
            evaluate(images, model_file, quiet=True, **options)


def test_it_needs_no_torch(new_images, model_file):
    program = "import sys; from bvcr.evaluation import evaluate; evaluate(*sys.argv[1:], output='a.html');"
    check = "assert not [name for name in sys.modules if name.startswith(('torch', 'bvcr.train'))]"
    subprocess.run([sys.executable, "-c", program + check, "new", model_file], check=True)


def calibrated(count, rng):
    confidence = rng.beta(6, 1, count)
    return Scores(np.zeros(count, int), confidence, (rng.random(count) > confidence).astype(int))


def test_a_threshold_holds_on_new_images_and_is_stricter_for_a_small_test_set():
    rng = np.random.default_rng(0)
    new = calibrated(100_000, rng)
    small = [find_threshold(calibrated(400, rng), 0.9) for _ in range(40)]
    reached = [new.right[new.confidence >= x.min_confidence].mean() >= 0.9 for x in small]
    assert np.mean(reached) >= 0.9
    large = find_threshold(new, 0.9)
    assert large.precision == pytest.approx(90.2, abs=0.1)
    assert large.min_confidence < np.median([x.min_confidence for x in small])


def test_too_few_images_prove_no_precision():
    def perfect(count):
        return Scores(np.zeros(count, int), np.full(count, 0.99), np.zeros(count, int))

    assert fewest_to_prove(0.95) == 73
    assert (find_threshold(perfect(72), 0.95), find_threshold(perfect(73), 0.95)) == (None, (0, 100, 100))


@pytest.mark.parametrize(
    ("lost", "won", "p_value"), [(0, 0, 1), (0, 5, 1 / 16), (1, 9, 22 / 1024), (900, 900, 1)]
)
def test_mcnemars_exact_test(lost, won, p_value):
    first, second = (
        np.repeat(right, [lost, won, 50]) for right in ([True, False, True], [False, True, True])
    )
    assert paired_difference(first, second).p_value == pytest.approx(p_value)
