import re
import runpy
import sys
from pathlib import Path

import pytest

from bvcr import Classifier
from helpers import CHECKOUT, flat_pile, write_tiny_config


def run_example(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(CHECKOUT / "examples" / name), run_name="__main__")


def test_own_folders(domains, monkeypatch, capsys):
    flat_pile(domains / "field", Path("pile"))
    # The user types the colour that each file is named after.
    monkeypatch.setattr("builtins.input", lambda prompt: re.search(r"pile/([a-z]+)", prompt)[1])
    run_example("own_folders.py", monkeypatch, domains / "studio", "pile", write_tiny_config())
    answers = dict(line.split("\t") for line in capsys.readouterr().out.splitlines())
    assert answers == {f"pile/{path.name}": path.parent.name for path in domains.glob("field/*/*")}
    assert Classifier().card.provenance["images"]["labeled"] == 9


def test_bare_onnxruntime_agrees_with_the_classifier(domains, model_file, monkeypatch, capsys):
    image = domains / "field/green/green4.png"
    run_example("bare_onnxruntime.py", monkeypatch, model_file, image)
    label, confidence = capsys.readouterr().out.split()
    assert label == "green"
    assert float(confidence) == pytest.approx(Classifier(model_file).predict(image)[0].confidence, abs=1e-3)
