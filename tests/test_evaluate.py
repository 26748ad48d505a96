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
from PIL import Image

from bvcr import BvcrError, Classifier
from bvcr.cli.evaluate import main
from bvcr.cli.predict import main as predict
from bvcr.evaluation import evaluate
from bvcr.evaluation.copies import near_copy_groups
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


def renamed(model_file, classes, file, **changes):
    model = onnx.load(model_file)
    card = json.loads(model.metadata_props[0].value) | {"classes": classes, **changes}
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


def threshold_of(scores, precision):
    count = len(scores.truth)
    return find_threshold(scores, precision, np.ones(count, bool), np.arange(count))


def calibrated(count, rng):
    confidence = rng.beta(6, 1, count)
    return Scores(np.zeros(count, int), confidence, (rng.random(count) > confidence).astype(int))


def test_a_threshold_holds_on_new_images_and_is_stricter_for_a_small_test_set():
    rng = np.random.default_rng(0)
    new = calibrated(100_000, rng)
    small = [threshold_of(calibrated(400, rng), 0.9) for _ in range(40)]
    reached = [new.right[new.confidence >= x.min_confidence].mean() >= 0.9 for x in small]
    assert np.mean(reached) >= 0.9
    large = threshold_of(new, 0.9)
    assert large.precision == pytest.approx(90.2, abs=0.1)
    assert large.min_confidence < np.median([x.min_confidence for x in small])


def test_too_few_images_prove_no_precision():
    def perfect(count):
        return Scores(np.zeros(count, int), np.full(count, 0.99), np.zeros(count, int))

    assert fewest_to_prove(0.95) == 73
    assert (threshold_of(perfect(72), 0.95), threshold_of(perfect(73), 0.95)) == (None, (0, 100, 100))


@pytest.mark.parametrize(
    ("lost", "won", "p_value"), [(0, 0, 1), (0, 5, 1 / 16), (1, 9, 22 / 1024), (900, 900, 1)]
)
def test_mcnemars_exact_test(lost, won, p_value):
    first, second = (
        np.repeat(right, [lost, won, 50]) for right in ([True, False, True], [False, True, True])
    )
    assert paired_difference(first, second, np.arange(len(first))).p_value == pytest.approx(p_value)


def rejecting(model_file, images, share):
    """The same model, marking that share of the images as of no class."""
    scores = [x.unknown_score for x in Classifier(model_file).predict(images)]
    return renamed(
        model_file, list(COLOURS), "picky.onnx", unknown_above=float(np.quantile(scores, 1 - share))
    )


def test_the_figures_are_those_of_sorting(new_images, model_file):
    for number in range(4):
        save_noisy(Path(f"new/_unknown/odd{number}.png"), (60 * number, 200, 220), number)
    for file in list(new_images.glob("*/*")):
        file.rename(file.with_name(f"{file.parent.name}-{file.name}"))
    model = rejecting(model_file, new_images, 0.5)
    (found,) = evaluate(new_images, model, want_precision=0.6, quiet=True).as_dict()["models"]

    def sorted_pairs(into, threshold):
        CliRunner().invoke(
            predict, ["new", f"--model={model}", f"--sort-into={into}", f"--min-confidence={threshold}"]
        )
        return [(x.name.partition("-")[0], x.parent.name) for x in Path(into).glob("*/*.png")]

    pairs, names = sorted_pairs("all", 0), [*COLOURS, "_unknown"]
    assert found["confusion"] == [[pairs.count((a, b)) for b in names] for a in names]
    assert found["accuracy"] == round(100 * np.mean([a == b for a, b in pairs]), 2) < 70
    assert [x["right"] for x in found["classes"]] == [pairs.count((name, name)) for name in names]
    kept = [a == b for a, b in sorted_pairs("sure", found["threshold"]["min_confidence"]) if b != "_unknown"]
    assert found["threshold"]["kept"] == pytest.approx(100 * len(kept) / 36)
    assert found["threshold"]["precision"] == pytest.approx(100 * np.mean(kept))


def test_a_model_that_rejects_everything_has_no_recall(new_images, model_file):
    model = renamed(model_file, list(COLOURS), "picky.onnx", unknown_above=0.0)
    found = evaluate(new_images, model, want_precision=0.5, output="found.html", quiet=True)
    (figures,) = found.as_dict()["models"]
    assert [x["recall"] for x in figures["classes"]] == [0, 0, 0, None]
    assert (figures["accuracy"], figures["threshold"], figures["calibration_error"]) == (0, None, None)
    assert "no class for 32 of the 32 image(s) that have one" in " ".join(found.verdicts())


def test_a_table_of_guesses_is_scored_only_once_it_is_corrected_or_checked(new_images, model_file):
    table = CliRunner().invoke(predict, ["new", f"--model={model_file}"]).stdout
    CliRunner().invoke(predict, ["new", f"--model={model_file}", "--output=written.csv"])
    Path("saved.csv").write_text(table.replace(",", ";"), encoding="utf-8-sig")
    other = renamed(model_file, ["green", "blue", "red"], "other.onnx")
    for file, model in (("saved.csv", model_file), ("written.csv", model_file), ("written.csv", other)):
        with pytest.raises(BvcrError, match="still a model's guess"):
            evaluate(file, model, quiet=True)
    assert CliRunner().invoke(main, ["saved.csv", f"--model={model_file}", "--checked"]).exit_code == 0
    Path("saved.csv").write_text(table.replace("wrong.png,blue", "wrong.png,red"))
    assert "began as a model's guesses" in " ".join(evaluate("saved.csv", model_file, quiet=True).warnings())


@pytest.mark.parametrize(
    "then",
    [
        "cp -r sorted/* given",
        "mv sorted/* given",
        "cp -r sorted/red sorted/blue given && mv given/red/* given/blue",
        # As 0.6.0 left it, and as 0.2.0 did.
        "rm sorted/*/.bvcr-* && sed -i.old 's/marked/other/' sorted/.bvcr-* && mv sorted/* sorted given",
        "rm sorted/*/.bvcr-* && mv sorted/* given && mkdir given/_uncertain && mv given/red given/_uncertain",
    ],
)
def test_sorted_folders_are_guesses_wherever_they_go(new_images, model_file, then):
    CliRunner().invoke(predict, ["new", f"--model={model_file}", "--sort-into=sorted", "--min-confidence=0"])
    subprocess.run(f"mkdir given && {then}", shell=True, check=True)
    with pytest.raises(BvcrError, match="a model's guess and no label"):
        evaluate("given", model_file, quiet=True)
    assert evaluate("given", model_file, checked=True, quiet=True).paths


def test_true_labels_stay_true_after_their_images_were_sorted(new_images, model_file):
    before = evaluate(new_images, model_file, quiet=True).as_dict()
    CliRunner().invoke(predict, ["new", f"--model={model_file}", "--sort-into=new/sorted"])
    subprocess.run("rm -r new/sorted/*", shell=True, check=True)
    assert evaluate(new_images, model_file, quiet=True).as_dict() == before


def test_copies_prove_nothing(model_file):
    model = renamed(model_file, list(COLOURS), "plain.onnx", unknown_above=None)
    picture = (
        Image.open(save_noisy(Path("one.png"), COLOURS["red"], 0, 0.3))
        .crop((0, 0, 12, 10))
        .resize((480, 400))
    )
    for kind in ("copied", "resaved"):
        Path(kind, "red").mkdir(parents=True)
    for number in range(80):
        shutil.copy("one.png", f"copied/red/{number}.png")
        picture.resize((480 - number, 400)).save(f"resaved/red/{number}.jpg", quality=90)
        save_noisy(Path(f"distinct/red/{number}.png"), COLOURS["red"], number, 0.3)
    copied, resaved, distinct = (
        evaluate(x, model, want_precision=0.95, quiet=True).as_dict()
        for x in ("copied", "resaved", "distinct")
    )
    assert [(x["images"], x["copies"], x["near_copies"]) for x in (copied, resaved, distinct)] == [
        (1, 79, 0),
        (80, 0, 79),
        (80, 0, 0),
    ]
    assert [
        (x["models"][0]["low"], bool(x["models"][0]["threshold"])) for x in (copied, resaved, distinct)
    ] == [(20.65, False), (20.65, False), (95.42, True)]


def test_near_copies_are_found_across_blocks_and_make_no_difference_real():
    rng = np.random.default_rng(0)
    scenes = rng.integers(20, 120, (300, 1024)) + rng.integers(0, 100, (300, 1))
    frames = np.tile(scenes, (3, 1)) + rng.integers(-1, 2, (900, 1024))
    groups = near_copy_groups(frames.astype(np.uint8), np.zeros(900, int)).reshape(3, 300)
    assert (groups == groups[0]).all() and len(set(groups[0])) == 300
    first, second = np.arange(200) >= 20, np.ones(200, bool)
    assert paired_difference(first, second, np.arange(200)).real
    assert not paired_difference(first, second, np.arange(200) * first).real


def test_rows_with_no_label_are_counted(new_images, model_file):
    labels = ["red", "?", "?", "none", "skip", "", "None of these"]
    Path("labels.csv").write_text(
        "path,label\n" + "".join(f"new/red/{n}.png,{x}\n" for n, x in enumerate(labels))
    )
    found = evaluate("labels.csv", model_file, quiet=True).as_dict()
    assert (found["images"], found["unlabelled"]) == (2, {"": 1, "?": 2, "none": 1, "skip": 1})
    assert "Left out 5 image(s) that have no label: 1 blank, 2 '?'" in found["warnings"][0]
