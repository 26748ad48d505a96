"""What Windows does otherwise, simulated."""

import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from bvcr import BvcrError
from bvcr.cli.predict import main as predict
from bvcr.shell import command_line
from bvcr.train import Run, suggest
from helpers import held_open, read_csv, tiny_settings


def test_commands_are_quoted_for_its_shells(monkeypatch):
    assert Run(Path("my run")).resume_command == "bvcr-train --resume 'my run'"
    monkeypatch.setattr(sys, "platform", "win32")
    assert Run(Path("my run")).resume_command == 'bvcr-train --resume "my run"'
    words = [r"runs\2027-field", "R&D", "<5mm", "a,b", "it's", "C:\\my files\\", '5" nail', ".[train]"]
    assert (
        command_line(*words)
        == r"""runs\2027-field "R&D" "<5mm" "a,b" "it's" "C:\my files\\" "5"" nail" ".[train]" """.strip()
    )


def test_suggestions_and_predictions_outlast_a_file_that_excel_holds(domains, model_file):
    shutil.copytree(domains / "field", "field")
    Path("labels.csv").write_text(before := "path,label\nfield/red/red0.png,red\n")
    with held_open("labels.csv"), pytest.raises(BvcrError, match=r"such as Excel.*labels-2\.csv"):
        suggest(
            source=domains / "studio", target="field", count=4, device="cpu", quiet=True, **tiny_settings()
        )
    assert Path("labels.csv").read_text() == before
    assert [row["label"] for row in read_csv("labels-2.csv")] == ["red", "", "", "", ""]

    with held_open("all.csv"):
        result = CliRunner().invoke(predict, ["field", f"--model={model_file}", "--output=all.csv"])
    assert (result.exit_code, len(read_csv("all-2.csv"))) == (1, 90)
