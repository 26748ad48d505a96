import json
import runpy
import sys
from pathlib import Path

import pytest

from bvcr import Classifier
from helpers import CHECKOUT, COLOURS, tiny_settings


def run_example(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(CHECKOUT / "examples" / name), run_name="__main__")


def test_own_folders(domains, monkeypatch, capsys):
    settings = [f"{name} = {json.dumps(value, default=str)}" for name, value in tiny_settings().items()]
    Path("tiny.toml").write_text("\n".join(settings))
    Path("few.csv").write_text("path,label\n" + "".join(f"{c}/{c}0.png,{c}\n" for c in COLOURS))
    run_example("own_folders.py", monkeypatch, domains / "studio", domains / "field", "few.csv", "tiny.toml")
    answers = dict(line.split("\t") for line in capsys.readouterr().out.splitlines())
    assert answers == {str(path): path.parent.name for path in domains.glob("field/*/*")}


def test_bare_onnxruntime_agrees_with_the_classifier(domains, model_file, monkeypatch, capsys):
    image = domains / "field/green/green4.png"
    run_example("bare_onnxruntime.py", monkeypatch, model_file, image)
    label, confidence = capsys.readouterr().out.split()
    assert label == "green"
    assert float(confidence) == pytest.approx(Classifier(model_file).predict(image)[0].confidence, abs=1e-3)
