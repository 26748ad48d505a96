"""--from, --classes, and labels alone."""

import os
import shutil
from pathlib import Path

import pytest
import torch

from bvcr import BvcrError, Classifier
from bvcr.labels.class_list import read_class_list
from bvcr.train import Run, suggest, train
from bvcr.train.data.rows import Rows
from bvcr.train.models import siglip
from bvcr.train.models.tensor_files import read_tensors
from bvcr.train.teachers.guide import guide
from bvcr_export import export
from helpers import (
    COLOURS,
    command,
    flat_pile,
    read_csv,
    same_heads_but_for_rounding,
    same_weights,
    save_noisy,
    stop_at,
    tiny_flags,
    tiny_settings,
    train_tiny,
)

YELLOW = (220, 210, 40)


def month(folder, colours, count=20):
    for label, (name, rgb) in enumerate(colours.items()):
        for number in range(count):
            save_noisy(Path(folder, f"{name}{number}.png"), rgb, (len(folder), label, number, 7), haze=0.3)
    return folder


def share_right(run):
    rows = read_csv(run.predictions_file)
    return sum(Path(row["path"]).name.startswith(row["label"]) for row in rows) / len(rows)


def go_on(run, **options):
    return train(from_run=run.path, **{"device": "cpu", "quiet": True, "steps": 6} | options)


@pytest.mark.parametrize("recipe", ["fast", "tune"])
def test_next_month_adds_a_class_and_keeps_one_that_it_lacks(own_domains, recipe):
    first = train_tiny(recipe, data=own_domains, out="first")
    shutil.rmtree(own_domains)
    month("new", {"red": COLOURS["red"], "green": COLOURS["green"], "yellow": YELLOW})
    Path("labels.csv").write_text("path,label\n" + "".join(f"yellow{n}.png,yellow\n" for n in range(3)))
    second = go_on(first, target="new", labeled="labels.csv", out="second")
    assert second.plan.classes == ["blue", "green", "red", "yellow"]
    assert second.plan.settings.recipe == recipe
    assert share_right(second) > 0.95
    assert (second.metrics["images"]["source"], second.metrics["images"]["remembered"]) == (0, 99)

    # The third month has neither blue nor yellow, and the first run is gone too.
    shutil.rmtree(first.path)
    third = go_on(
        second, target=month("newer", {"red": COLOURS["red"], "green": COLOURS["green"]}), out="third"
    )
    assert third.report_file.exists()
    classifier = Classifier(export("model.onnx", third, quiet=True).path)
    answers = classifier.predict(month("unseen", COLOURS | {"yellow": YELLOW}, 5))
    assert all(Path(answer.path).name.startswith(answer.label) for answer in answers)
    assert len(classifier.seen.labelled) == 102


def test_a_run_keeps_features_and_no_picture_of_its_source(run):
    kept = read_tensors(run.memory_file)
    assert {name: tensor.ndim for name, tensor in kept.items()} == {
        "digests": 2,
        "labels": 1,
        "in_target": 1,
        "teacher_features": 2,
        "model_features": 2,
    }


def test_the_earlier_labels_count_as_the_targets_only_while_it_is_alike(run):
    alike = go_on(run, target=month("new", COLOURS))
    assert (alike.metrics["images"]["labeled"], bool(alike.metrics["estimate"])) == (9, True)
    assert read_csv(alike.labels_file) == []
    moved = go_on(run, target=month("dusk", {name: [x * 0.6 for x in rgb] for name, rgb in COLOURS.items()}))
    assert (moved.metrics["images"]["labeled"], moved.metrics["estimate"]) == (0, None)
    assert (moved.metrics["images"]["unrelated"], share_right(moved)) == (0, 1)


def test_a_corrected_label_replaces_the_remembered_one(run):
    old = read_csv(run.labels_file)[0]
    Path("labels.csv").write_text(f"path,label\n{old['path']},_unknown\n")
    second = go_on(run, target=month("new", COLOURS), labeled="labels.csv")
    labels = read_tensors(second.memory_file)["labels"]
    assert (len(labels), int((labels < 0).sum())) == (99, 1)


def test_going_on_can_be_resumed_and_suggested_for(domains, monkeypatch):
    first = train_tiny("tune", data=domains, out="first")
    stop_at(monkeypatch, 3, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        go_on(first, target=month("new", COLOURS), out="broken", checkpoint_seconds=0)
    resumed = go_on(first, target="new", resume="broken")
    assert same_weights(resumed, go_on(first, target="new"))
    assert len(suggest(run=resumed, count=4, device="cpu", quiet=True)) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"source": "new"}, "do not go with --source"),
        ({"classes": "a,b"}, "--from gives the classes"),
        ({"image_size": 64}, "keeps the image_size"),
        ({"model_size": "small"}, "keeps the backbone"),
        ({"recipe": "paper"}, "keeps the recipe"),
    ],
)
def test_what_does_not_go_with_from(run, options, message):
    with pytest.raises(BvcrError, match=message):
        go_on(run, target=month("new", COLOURS, 1), **options)


def test_a_run_that_remembers_nothing_says_so(run):
    shutil.copytree(run.path, "old", ignore=shutil.ignore_patterns("memory.*"))
    for folder, message in (("old", "Train once more with --source"), ("absent", "not a run folder")):
        with pytest.raises(BvcrError, match=message):
            go_on(Run(Path(folder)), target=month("new", COLOURS, 1))


@pytest.mark.parametrize(
    ("recipe", "method"), [("fast", "bvcr"), ("tune", "bvcr"), ("tune", "st"), ("fast", "cmsda")]
)
def test_labels_alone_give_a_model(domains, recipe, method):
    flat_pile(domains / "field", Path("pile"))
    Path("few.csv").write_text(
        "path,label\n" + "".join(f"{x}{n}.png,{x}\n" for x in COLOURS for n in range(3))
    )
    run = train_tiny(recipe, target="pile", labeled="few.csv", method=method)
    assert (run.plan.classes, run.report_file.exists()) == (list(COLOURS), True)
    assert share_right(run) > 0.95


def test_shots_can_be_drawn_with_no_source(domains):
    result = command("bvcr-train", f"--target={domains / 'field'}", "--shots=2", *tiny_flags())
    assert "Source   none" in result.stderr
    assert "Accuracy 100.0%" in result.stderr


@pytest.fixture
def names_that_are_read(monkeypatch):
    """Stands in for SigLIP2's text side: a name's features are those of a flat picture of its colour."""

    def name_features(prepared):
        flat = torch.tensor([COLOURS[name] for name in prepared.task.classes], dtype=torch.uint8)
        return prepared.bank.features_of(prepared.teacher_key, flat[:, None, None].repeat(1, 32, 32, 1))

    monkeypatch.setattr("bvcr.train.prepared.Prepared.name_features", property(name_features))


@pytest.mark.parametrize("recipe", ["fast", "tune"])
@pytest.mark.usefixtures("names_that_are_read")
def test_names_alone_give_a_model_to_go_on_from(domains, recipe):
    run = train_tiny(recipe, target=domains / "field", classes="red, green,blue")
    assert (run.metrics["images"]["labeled"], run.metrics["baseline_accuracy"]) == (0, None)
    assert run.metrics["accuracy"] > 95
    assert run.report_file.exists()
    assert share_right(go_on(run, target=month("new", COLOURS))) > 0.95


def test_names_need_a_teacher_that_reads_them(domains):
    with pytest.raises(BvcrError, match="No image is labelled blue, green, red"):
        train_tiny(target=domains / "field", classes=list(COLOURS))


def test_the_pool_corrects_a_name_that_draws_every_image():
    generator = torch.Generator().manual_seed(0)
    centres, truth = torch.eye(32)[:4], torch.arange(400) % 4
    shared = torch.eye(32)[4]
    features = centres[truth] + 2 * shared + 0.15 * torch.randn(400, 32, generator=generator)
    names = centres + torch.tensor([0.5, 0, 0, 0])[:, None] * shared
    features, names = (torch.nn.functional.normalize(x, dim=1) for x in (features, names))
    rows = Rows(torch.arange(0), torch.arange(0), torch.arange(400), torch.full((400,), -1), 4)
    assert ((features @ names.T).argmax(dim=1) == truth).float().mean() < 0.9
    assert (guide(features, names, rows).probabilities.argmax(dim=1) == truth).float().mean() > 0.99


@pytest.mark.parametrize(
    "content",
    ["mug\ndesk lamp\n", "\ufeffmug\r\n\r\n desk  lamp ", "mug, desk lamp", '"mug",\n"desk lamp",\n'],
)
def test_a_list_of_classes_as_people_save_it(content):
    Path("classes.txt").write_bytes(content.encode())
    assert read_class_list("classes.txt") == ("mug", "desk lamp")


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"0,mug\n1,lamp", "one name on each line"), ("a\nb".encode("utf-16"), "UTF-8"), (None, "no file")],
)
def test_a_list_that_is_in_doubt(content, message):
    if content:
        Path("classes.txt").write_bytes(content)
    with pytest.raises(BvcrError, match=message):
        read_class_list("classes.txt")


def test_signs_in_a_name_reach_the_teacher():
    names = ["A+", "A-", "A", "<5mm", ">5mm", "1.5 l", "-5", "t-shirt", "DeskLamp", "C#", "C", "Acer_sp."]
    assert [x.removeprefix("a picture of ") for x in siglip.prompts(names)] == [
        *("a plus", "a minus", "a", "less than 5mm", "more than 5mm", "1 point 5 l", "minus 5"),
        *("t shirt", "desk lamp", "c#", "c", "acer sp"),
    ]


@pytest.mark.usefixtures("names_that_are_read")
def test_names_that_the_teacher_reads_alike_are_refused(domains, monkeypatch):
    monkeypatch.setitem(COLOURS, "ruby", COLOURS["red"])
    with pytest.raises(BvcrError, match="reads 'red' and 'ruby' alike"):
        train_tiny(target=domains / "field", classes=list(COLOURS))


def test_classes_may_be_typed_as_a_list():
    assert read_class_list('["mug", "desk, oak"]') == ("mug", "desk, oak")


def test_three_new_labels_with_a_wrong_one_among_them(run):
    month("new", COLOURS)
    Path("labels.csv").write_text("path,label\nred0.png,red\nred1.png,red\nred2.png,blue\n")
    second = go_on(run, target="new", labeled="labels.csv")
    assert [(Path(x["path"]).name, x["nearest_3"]) for x in second.doubts] == [("red2.png", "")]
    assert "Labels that may be wrong" in second.report_file.read_text()
    second.doubts_file.write_text(second.doubts_file.read_text().replace(",,\n", "\n"))  # As 0.6.0 wrote it.
    second.report_file.unlink()
    assert train(resume=second.path, quiet=True).report_file.exists()


@pytest.mark.parametrize("recipe", ["fast", "tune"])
@pytest.mark.parametrize("has_teacher", [False, True])
def test_going_on_needs_nothing_but_the_folder(domains, recipe, has_teacher):
    files = Path(shutil.copytree(os.environ["TINY_WEIGHTS"], "files"))
    teacher = {
        "teacher": "test_resnet",
        "teacher_weights": files / "test_resnet.safetensors",
        "teacher_image_size": 32,
    }
    first = train_tiny(
        recipe,
        data=domains,
        out="first",
        weights=files / "test_vit.safetensors",
        **teacher if has_teacher else {},
    )
    expected = go_on(first, target=month("new", COLOURS))
    shutil.rmtree(files)
    second = go_on(Run(first.path.rename("moved")), target="new")
    assert same_heads_but_for_rounding(second, expected)
    assert len(suggest(run="moved", count=2, device="cpu", quiet=True)) == 2
    shutil.rmtree("moved")
    assert go_on(second, target="new").finished


def test_a_run_that_kept_no_weights_takes_their_new_place(domains):
    weights = shutil.copy(tiny_settings()["weights"], "old.safetensors")
    first = train_tiny(data=domains, weights=weights)
    shutil.rmtree(first.pretrained_folder)
    os.rename(weights, "new.safetensors")
    with pytest.raises(BvcrError, match="Give its new place as --weights"):
        go_on(first, target=month("new", COLOURS))
    assert share_right(go_on(first, target="new", weights="new.safetensors")) == 1
