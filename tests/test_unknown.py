"""Images that belong to no class."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from bvcr import BvcrError, Classifier
from bvcr.train.data.rows import Rows
from bvcr.train.judge.unknown import fit_unknown, unknown_groups
from bvcr.train.runs import messages
from bvcr.train.teachers.guide import guide
from bvcr_export import export
from helpers import COLOURS, command, flat_pile, parse_csv, read_csv, save_noisy, train_tiny

CLASSES, WIDTH = 6, 64
CENTRES = F.normalize(
    torch.randn(CLASSES + 2, WIDTH, generator=torch.Generator().manual_seed(0)) + 0.7, dim=1
)
YELLOW = (220, 210, 40)


def draw(labels, seed):
    noise = torch.randn(len(labels), WIDTH, generator=torch.Generator().manual_seed(seed))
    return F.normalize(CENTRES[labels] + 0.05 * noise, dim=1)


def fitted(pool, no_class=None, seed=3):
    """The classes past CLASSES have no name."""
    no_class = torch.zeros(0, WIDTH) if no_class is None else no_class
    source, shots = torch.arange(CLASSES).repeat(10), torch.arange(CLASSES).repeat(3)
    features = torch.cat([draw(source, 1), draw(shots, 2), no_class, draw(pool, seed)])
    parts = torch.arange(len(features)).split([len(source), len(shots), len(no_class), len(pool)])
    labels = torch.cat([source, shots, torch.full((len(no_class) + len(pool),), -1)])
    rows = Rows(parts[0], parts[1], parts[3], labels, CLASSES, no_class=parts[2])
    teacher = guide(features, None, rows)
    return rows, teacher, fit_unknown(features, -CENTRES[:1], rows, teacher, None)


def marked(score, features):
    return float((score(features) > score.threshold).float().mean())


@pytest.mark.parametrize("in_pool", [CLASSES, CLASSES + 2])
def test_other_classes_are_marked_and_not_learnt_from_whether_or_not_the_pool_has_them(in_pool):
    pool = torch.arange(960) % in_pool
    rows, teacher, score = fitted(pool)
    learnt = torch.isin(rows.pool, teacher.related)
    assert not learnt[pool >= CLASSES].any()
    assert learnt[pool < CLASSES].float().mean() > 0.97
    assert marked(score, draw(torch.arange(200) % 2 + CLASSES, 5)) == 1


def test_a_twentieth_of_known_images_is_marked():
    scores = [fitted(torch.arange(600) % CLASSES, seed=seed)[2] for seed in range(10, 20)]
    assert 0.035 < np.mean([marked(score, draw(torch.arange(3000) % CLASSES, 4)) for score in scores]) < 0.065


def test_each_missing_class_is_a_group():
    pool = torch.arange(960) % (CLASSES + 2)
    rows, teacher, score = fitted(pool)
    groups = unknown_groups(teacher, rows.pool[score(teacher.features[rows.pool]) > score.threshold])
    assert sorted(pool[group - rows.pool[0]].unique().tolist() for group in groups[:2]) == [[6], [7]]
    assert min(map(len, groups[:2])) > 60


def test_a_class_that_fills_the_pool_is_not_taken_for_strays():
    rows, teacher, _ = fitted(torch.cat([torch.zeros(400, dtype=torch.long), torch.arange(30) % CLASSES]))
    assert teacher.related.tolist() == rows.pool.tolist()


@pytest.mark.parametrize("size", [12, 30, 70])
def test_a_small_pool_marks_few_known_images(size):
    *_, score = fitted(torch.arange(size) % CLASSES)
    assert marked(score, draw(torch.arange(600) % CLASSES, 4)) < 0.07


def test_a_pool_that_can_set_no_threshold_gives_no_score():
    assert fitted(torch.arange(6))[2] is None


def test_labels_of_no_class_sharpen_the_score():
    def lookalikes(count, seed):
        noise = torch.randn(count, WIDTH, generator=torch.Generator().manual_seed(seed))
        return F.normalize(CENTRES[0] + 0.3 * torch.eye(WIDTH)[0] + 0.035 * noise, dim=1)

    pool = torch.arange(600) % CLASSES
    without, taught = fitted(pool)[2], fitted(pool, lookalikes(5, 6))[2]
    assert marked(taught, lookalikes(300, 7)) > marked(without, lookalikes(300, 7)) + 0.3
    known = draw(torch.arange(3000) % CLASSES, 4)
    assert marked(taught, known) < marked(without, known) + 0.01


@pytest.fixture
def strangers():
    os.mkdir("new")
    Image.new("RGB", (64, 48)).save("new/black.png")
    Image.new("RGB", (64, 48), "white").save("new/white.jpg")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)).save("new/noise.png")
    names = sorted(os.listdir("new"))
    for seed, (name, rgb) in enumerate(COLOURS.items()):
        save_noisy(Path(f"new/{name}.png"), rgb, seed, haze=0.3)
    return names


def test_the_command_and_python_give_one_verdict(model_file, strangers):
    result = command("bvcr-predict", "new", f"--model={model_file}", "--sort-into=sorted", "--top-k=2")
    rows, answers = parse_csv(result.stdout), Classifier(model_file).predict("new")
    assert list(rows[0])[-1] == "unknown"
    assert [Path(row["path"]).name for row in rows if row["unknown"] == "true"] == strangers
    assert [json.loads(row["unknown"]) for row in rows] == [x.verdict() == "unknown" for x in answers]
    assert all(row["label"] in COLOURS for row in rows)
    assert sorted(os.listdir("sorted/_unknown")) == [".bvcr-guesses.jsonl", *strangers]
    command("bvcr-predict", "new", f"--model={model_file}", "--sort-into=sorted")
    assert len(list(Path("sorted").rglob("*.*g"))) == len(rows)


def test_a_version_1_model_leaves_the_column_empty(model_file, strangers):
    model = onnx.load(model_file)
    del model.graph.output[2]
    card = json.loads(model.metadata_props[0].value)
    del card["unknown_above"]
    model.metadata_props[0].value = json.dumps(card | {"format_version": 1})
    onnx.save(model, "old.onnx")
    rows = parse_csv(command("bvcr-predict", "new", "--model=old.onnx", "--sort-into=sorted").stdout)
    assert [row["unknown"] for row in rows] == [""] * (len(strangers) + len(COLOURS))
    assert not Path("sorted/_unknown").exists()


@pytest.mark.parametrize("recipe", ["fast", "tune"])
def test_a_missing_class_is_reported_and_can_be_labelled_as_none(domains, recipe):
    flat_pile(domains / "field", Path("pile"))
    for number in range(30):
        save_noisy(Path(f"pile/yellow{number}.png"), YELLOW, number, haze=0.3)
    labels = "".join(f"{x}{n}.png,{x}\n" for x in COLOURS for n in range(3))
    Path("few.csv").write_text(f"path,label\n{labels}yellow0.png,None of these\nyellow1.png,_unknown\n")
    run = train_tiny(recipe, source=domains / "studio", target="pile", labeled="few.csv")
    assert (run.plan.classes, run.metrics["images"]["no_class"]) == (list(COLOURS), 2)
    assert [row["label"] for row in read_csv(run.labels_file)][-2:] == ["_unknown"] * 2
    group = [Path(row["path"]).name for row in read_csv(run.unknown_groups_file) if row["group"] == "1"]
    assert len(group) > 14
    assert all(name.startswith("yellow") for name in group)
    assert "may be a missing class" in " ".join(messages.remarks(run.metrics))
    assert f"<b>{len(group)} images</b>" in run.report_file.read_text()
    stored = {row["path"]: row["unknown"] == "true" for row in read_csv(run.predictions_file)}
    answers = Classifier(export("model.onnx", run, quiet=True).path).predict(stored)
    assert sum(x.unknown != stored[x.path] for x in answers) <= 1  # The one that set the threshold.


def test_a_checked_sorted_folder_gives_labels_of_no_class(domains):
    for name in COLOURS:
        shutil.copytree(
            domains / "field" / name, Path("checked", name), ignore=shutil.ignore_patterns("*[0-8].png")
        )
    save_noisy(Path("checked/_unknown/odd.png"), YELLOW, 0)
    run = train_tiny(data=domains, labeled="checked")
    assert (run.plan.classes, run.metrics["images"]["no_class"]) == (list(COLOURS), 1)
    assert "_unknown" in train_tiny(data=domains, labeled="checked", new_classes=["_unknown"]).plan.classes


def test_an_image_cannot_be_of_a_class_and_of_none(domains):
    for name, label in (("a", "red"), ("b", "_unknown")):
        Path(f"{name}.csv").write_text(f"path,label\nred0.png,{label}\n")
    with pytest.raises(BvcrError, match="both 'red' and _unknown"):
        train_tiny(data=domains, labeled=["a.csv", "b.csv"])
