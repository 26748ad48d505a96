import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner

from bvcr import BvcrError, Classifier
from bvcr.train import Run
from bvcr.train.models.tensor_files import read_tensors, write_tensors
from bvcr_export import cli, export, exporter
from helpers import CHECKOUT, read_csv, stop_at, train_tiny


@pytest.mark.parametrize("recipe", ["fast", "tune", "paper"])
def test_the_file_gives_the_runs_own_predictions_after_the_data_has_moved(own_domains, recipe):
    run = train_tiny(recipe, data=own_domains)
    own_domains.rename("elsewhere")
    exported = export("out/model.onnx", quiet=True)
    assert exported.run == run
    assert os.listdir("out") == ["model.onnx"]
    Path("elsewhere").rename(own_domains)
    expected = read_csv(run.path / "predictions.csv")
    actual = Classifier(exported.path, batch_size=5).predict(row["path"] for row in expected)
    assert [answer.label for answer in actual] == [row["label"] for row in expected]
    confidences = [float(row["confidence"]) for row in expected]
    assert [answer.confidence for answer in actual] == pytest.approx(confidences, abs=2e-4)


def test_the_file_keeps_the_runs_smoothing(run, domains):
    copy = Run(Path(shutil.copytree(run.path, "run")))
    write_tensors(copy.weights_file, read_tensors(copy.weights_file) | {"smoothing": torch.tensor(0.3)})
    answers = Classifier(export("model.onnx", copy, quiet=True).path).predict(domains / "field")
    assert max(answer.confidence for answer in answers) == pytest.approx(0.8, abs=0.01)


def test_the_trunk_is_stored_once_and_the_batch_size_is_free(run, model_file):
    graph = onnx.load(model_file).graph
    stored = sum(np.prod(tensor.dims) for tensor in graph.initializer)
    assert stored < 1.05 * sum(tensor.numel() for tensor in read_tensors(run.weights_file).values())
    assert graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    assert graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8


def test_the_file_holds_no_local_path(run, domains, model_file):
    content = model_file.read_bytes()
    for path in (run.path, domains, CHECKOUT, sys.prefix, os.environ["TINY_WEIGHTS"]):
        assert os.fsencode(path) not in content


def test_a_graph_that_differs_from_torch_never_takes_the_name(run, model_file, monkeypatch):
    load_model = exporter.load_model

    def other_model(*arguments):
        model = load_model(*arguments)
        model.temperature *= 1.5
        return model

    monkeypatch.setattr(exporter, "load_model", other_model)
    monkeypatch.setattr(exporter, "to_onnx", lambda *_: onnx.load(model_file))
    Path("model.onnx").write_text("earlier")
    with pytest.raises(BvcrError, match="differs from torch"):
        export("model.onnx", run, quiet=True)
    assert os.listdir() == ["model.onnx"]
    assert Path("model.onnx").read_text() == "earlier"


def test_the_command_takes_the_newest_finished_run_and_names_it(run):
    for age, name in enumerate(["unfinished", "newer", "older"]):
        shutil.copytree(run.path, f"runs/{name}")
        os.utime(f"runs/{name}/metrics.json", (1000 - age, 1000 - age))
    os.remove("runs/unfinished/metrics.json")
    assert "Exporting runs/newer" in CliRunner().invoke(cli.main, ["model.onnx"]).stderr
    refused = CliRunner().invoke(cli.main, ["model.onnx", "--run", "runs/unfinished"])
    assert refused.exit_code == 1
    assert "is unfinished" in refused.stderr


def test_the_newest_run_is_found_wherever_it_lies_and_an_unfinished_one_is_named(
    domains, monkeypatch, capsys
):
    train_tiny(data=domains)
    newer = train_tiny(data=domains, out="far/away/run")
    train_tiny(data=domains, out="far/away/benchmark", remember=False)
    stop_at(monkeypatch, 0, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        train_tiny(data=domains, out="far/away/stopped")
    assert export().run.path.samefile(newer.path)
    assert "far/away/stopped is newer, but unfinished" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run.json", json.dumps({"format_version": 99}), "format version 99"),
        ("run.json", "{", "damaged"),
        ("run.json", json.dumps({"format_version": 1}), "damaged"),
        ("model.safetensors", "rubbish", r"model\.safetensors is missing or damaged"),
    ],
)
def test_a_damaged_or_newer_run_is_refused(run, name, content, message):
    shutil.copytree(run.path, "copy")
    Path("copy", name).write_text(content)
    with pytest.raises(BvcrError, match=message):
        export("model.onnx", "copy", quiet=True)


def test_with_no_run_it_says_what_to_do():
    with pytest.raises(BvcrError, match="Run bvcr-train"):
        export()


def test_names_that_are_not_utf_8_survive_training_export_and_prediction(own_domains):
    odd = os.fsdecode(b"caf\xe9")
    for domain in own_domains.iterdir():
        (domain / "red").rename(domain / odd)
    root = own_domains.rename(odd)
    run = train_tiny(data=root, out=f"run {odd}")
    assert odd in {row["label"] for row in read_csv(run.path / "predictions.csv")}
    model = export(f"{odd}.onnx", run, quiet=True).path
    assert Classifier(model).predict(root / "field" / odd)[0].label == odd
