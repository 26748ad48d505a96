"""What version 1 wrote must open in every later release. Add cases here; never change these."""

import hashlib
import json
import shutil
from pathlib import Path

import onnx
import pytest

from bvcr import Classifier
from bvcr.model_card import ModelCard
from bvcr.train import Run, train
from bvcr.train.config.choices import resolve_settings
from bvcr.train.models.backbones import load_backbone
from bvcr.train.models.loading import build_model
from bvcr.train.models.tensor_files import read_tensors, write_tensors
from bvcr_export import export
from helpers import CHECKOUT, read_csv, same_weights, stop_at, train_tiny


def test_a_version_1_run_plan():
    plan = Run(CHECKOUT / "tests/stored/run-v1").plan
    assert (plan.settings.recipe, plan.settings.tuned_blocks, plan.settings.image_size) == (
        "paper",
        "all",
        64,
    )
    assert (plan.data.target.name, plan.data.shots, plan.classes[0]) == ("cartoon", 3, "dog")


def test_version_1_model_metadata():
    stored = (
        '{"format_version": 1, "classes": ["a", "b"], "image_size": 224, '
        '"provenance": {}, "resize": "stretch-bicubic"}'
    )
    card = ModelCard.from_metadata({"bvcr": stored}, "model.onnx")
    assert (card.classes, card.image_size) == (["a", "b"], 224)


@pytest.mark.parametrize(
    ("recipe", "backbone", "method", "digest"),
    [
        ("fast", "test_vit", "bvcr", "1b26c8a272cd"),
        ("tune", "test_vit", "bvcr", "ba5f04d9cb14"),
        ("paper", "test_vit", "st", "d0acec81264a"),
        ("paper", "test_resnet", "bvcr", "04492589b036"),
    ],
)
def test_the_names_and_shapes_of_version_1_weights(recipe, backbone, method, digest):
    settings = resolve_settings(
        {"recipe": recipe, "backbone": backbone, "method": method, "image_size": 32}, "cpu"
    )
    tuned_blocks = {"fast": 0, "tune": 3, "paper": "all"}[recipe]  # As version 1 stored them.
    model = build_model(load_backbone(backbone, 32, tuned_blocks, pretrained=False), settings, 3)
    shapes = sorted((name, tuple(tensor.shape)) for name, tensor in model.state_dict().items())
    assert hashlib.sha256(repr(shapes).encode()).hexdigest().startswith(digest)


def test_a_version_1_checkpoint_has_no_history(domains, monkeypatch):
    stop_at(monkeypatch, 3, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        train_tiny(data=domains, out="run", checkpoint_seconds=0)
    tensors = read_tensors(file := Run(Path("run")).checkpoint_file)
    del tensors["history"]
    write_tensors(file, tensors)
    run = train(resume="run", device="cpu", quiet=True)
    assert [bool(row["loss"]) for row in read_csv(run.path / "history.csv")] == [False] * 3 + [True] * 3


def test_a_version_2_run_resumes_and_exports(domains, monkeypatch):
    stop_at(monkeypatch, 3, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        train_tiny(data=domains, out="run", checkpoint_seconds=0)
    run = Run(Path("run"))
    plan, stored = (
        json.loads(run.plan_file.read_text()),
        json.loads((CHECKOUT / "tests/stored/run-v2/run.json").read_text()),
    )
    stored["data"] |= {"sources": plan["data"]["sources"], "target": plan["data"]["targets"][0]}
    stored["settings"]["weights"] = plan["settings"]["weights"]
    run.plan_file.write_text(json.dumps(stored | {"fingerprint": plan["fingerprint"]}))
    tensors = read_tensors(run.checkpoint_file)
    write_tensors(run.checkpoint_file, tensors | {"history": tensors["history"][:, :3]})
    assert same_weights(train(resume="run", device="cpu", quiet=True), train_tiny(data=domains))
    assert export("model.onnx", run, quiet=True).path.exists()


def test_a_version_3_tune_run_keeps_its_frozen_trunk_and_its_own_settings():
    settings = Run(CHECKOUT / "tests/stored/run-v3").plan.settings
    assert (settings.recipe, settings.tuned_blocks, settings.guide_weight) == ("tune", 3, 0.7)
    assert not (settings.train_trunk or settings.soft_labels or settings.safe_views or settings.most_steps)


def test_a_version_4_run_opens_and_exports_with_no_score_for_no_class(run, domains):
    settings = Run(CHECKOUT / "tests/stored/run-v4").plan.settings
    assert (settings.train_trunk, settings.classes, settings.from_run) == (True, (), None)
    shutil.copytree(run.path, "old", ignore=shutil.ignore_patterns("memory.*", "unknown_*", "report.*"))
    weights = read_tensors(file := Run(Path("old")).weights_file)
    write_tensors(file, {name: x for name, x in weights.items() if not name.startswith("unknown.")})
    assert train(resume="old", quiet=True).report_file.exists()
    (answer,) = Classifier(export("model.onnx", "old", quiet=True).path).predict(
        domains / "field/red/red0.png"
    )
    assert (answer.label, answer.unknown) == ("red", None)


def test_a_model_from_0_1_has_one_output(domains, model_file):
    model = onnx.load(model_file)
    del model.graph.output[1:]
    card = json.loads(model.metadata_props[0].value)
    del card["provenance"]["branches"], card["provenance"]["precision"], card["unknown_above"]
    card["format_version"] = 1
    model.metadata_props[0].value = json.dumps(card)
    onnx.save(model, "old.onnx")
    old, new = (
        Classifier(file).predict(domains / "field/red/red0.png")[0] for file in ("old.onnx", model_file)
    )
    assert (old.top, old.opinions) == (new.top, ())


@pytest.mark.parametrize("name", ["unknown", "?", "greem"])
def test_a_version_2_run_resumes_with_a_class_that_is_now_doubted(own_domains, monkeypatch, name):
    rows = [f"field/{x}/{x}{n}.png,{x if n < 3 else name}\n" for x in ("red", "green") for n in range(4)]
    (labels := own_domains / "labels.csv").write_text("".join(["path,label\n", *rows]))
    options = {"data": own_domains, "labeled": labels, "new_classes": [name]}
    stop_at(monkeypatch, 3, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        train_tiny(**options, out="run", checkpoint_seconds=0)
    plan = json.loads((file := Path("run/run.json")).read_text())
    file.write_text(
        json.dumps(plan | {"settings": plan["settings"] | {"new_classes": []}})
    )  # It needed none.
    assert same_weights(train(resume="run", device="cpu", quiet=True), train_tiny(**options))
