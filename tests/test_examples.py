import re
import runpy
import sys
from pathlib import Path

import pytest

from bvcr import Classifier
from helpers import CHECKOUT, COLOURS, flat_pile, save_noisy, write_tiny_config


def run_example(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(CHECKOUT / "examples" / name), run_name="__main__")


def test_own_folders(domains, monkeypatch, capsys):
    flat_pile(domains / "field", Path("pile"))
    for label, (colour, rgb) in enumerate(COLOURS.items()):
        for number in range(15):
            save_noisy(Path("test", colour, f"{number}.png"), rgb, (9, label, number), haze=0.3)
    # The user types the colour that each file is named after.
    monkeypatch.setattr("builtins.input", lambda prompt: re.search(r"pile/([a-z]+)", prompt)[1])
    run_example("own_folders.py", monkeypatch, domains / "studio", "pile", "test", write_tiny_config())
    said = capsys.readouterr()
    assert "for a precision of 90%, use --min-confidence 0." in said.err
    assert "was trained on" not in said.err
    answers = dict(line.split("\t") for line in said.out.splitlines())
    assert answers == {f"pile/{path.name}": path.parent.name for path in domains.glob("field/*/*")}
    assert Classifier().card.provenance["images"]["labeled"] == 9


def test_bare_onnxruntime_agrees_with_the_classifier(domains, model_file, monkeypatch, capsys):
    image = domains / "field/green/green4.png"
    run_example("bare_onnxruntime.py", monkeypatch, model_file, image)
    label, confidence = capsys.readouterr().out.split()
    assert label == "green"
    assert float(confidence) == pytest.approx(Classifier(model_file).predict(image)[0].confidence, abs=1e-3)
