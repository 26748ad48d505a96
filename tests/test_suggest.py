import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from bvcr import BvcrError
from bvcr.cli.suggest import main
from bvcr.labels.label_file import LabelSheet, read_label_file
from bvcr.train import suggest
from helpers import COLOURS, flat_pile, read_csv, tiny_flags, tiny_settings, train_tiny


def suggest_tiny(**options):
    return suggest(**{"quiet": True, "device": "cpu"} | tiny_settings() | options)


def colour_of(path):
    return Path(path).stem.rstrip("0123456789")


def test_suggest_label_train_and_suggest_again(domains):
    flat_pile(domains / "field", Path("pile"))
    flags = [flag for flag in tiny_flags() if not flag.startswith(("--recipe", "--steps"))]
    result = CliRunner().invoke(
        main, [f"--source={domains / 'studio'}", "--target=pile", "--count=6", *flags]
    )
    assert (result.exit_code, result.stdout) == (0, "")
    assert "Next: bvcr-train" in result.stderr
    first = read_csv("labels.csv")
    assert [row["guess"] for row in first] == [colour_of(row["path"]) for row in first]
    assert {row["guess"] for row in first} == set(COLOURS)
    options = {"source": domains / "studio", "target": "pile", "labeled": "labels.csv"}
    with pytest.raises(BvcrError, match="A guess is not a label"):
        train_tiny(**options)

    LabelSheet(Path("labels.csv")).save({row["path"]: {"label": row["guess"]} for row in first[:4]})
    run = train_tiny(**options)
    assert run.metrics["images"]["labeled"] == 4
    assert CliRunner().invoke(main, [f"--run={run.path}", "--count=5"]).exit_code == 0
    both = read_csv("labels.csv")
    assert len({row["path"] for row in both}) == len(both) == 11
    assert [bool(row["label"]) for row in both] == [True] * 4 + [False] * 7
    elsewhere = suggest(run=run, count=200, output="other.csv", quiet=True)
    assert len(elsewhere) == 86
    assert not {pick.path for pick in elsewhere} & {row["path"] for row in first[:4]}


def test_the_targets_folders_do_not_steer_it_and_no_copy_is_offered(own_domains):
    source = own_domains / "studio"
    flat_pile(own_domains / "field", Path("pile"))
    picks = [
        [Path(pick.path).name for pick in suggest_tiny(source=source, target=target, output=f"{number}.csv")]
        for number, target in enumerate([own_domains / "field", "pile"])
    ]
    assert picks[0] == picks[1]
    assert len(picks[0]) == 9
    shutil.copytree("pile", "copies")
    shutil.move("copies", "pile")
    assert len(suggest_tiny(source=source, target="pile", output="1.csv", count=1000)) == 81
    with pytest.raises(BvcrError, match="listed already"):
        suggest_tiny(source=source, target="pile", output="1.csv")


def test_a_file_from_a_spreadsheet_keeps_its_form_and_all_that_it_holds(domains):
    saved = '\ufeffMy labels\nnote;Label;Path\n"a;b";red;red/red0.png\nlater;;red/gone.png\n'
    Path("mine.csv").write_text(saved)
    suggest_tiny(source=domains / "studio", target=domains / "field", output="mine.csv", count=2)
    lines = Path("mine.csv").read_text().splitlines()
    assert lines[:2] == ["\ufeffMy labels", "note;Label;Path;guess;confidence;guess_2;guess_3"]
    assert lines[2:4] == ['"a;b";"red";"red/red0.png"', "later;;red/gone.png"]
    assert len(lines) == 6
    assert list(read_label_file(Path("mine.csv"), [domains / "field"]).values()) == ["red"]


def test_a_csv_that_is_no_label_file_is_left_alone(domains):
    Path("labels.csv").write_text("price,item\n3,tea\n")
    with pytest.raises(BvcrError, match="no header row"):
        suggest_tiny(source=domains / "studio", target=domains / "field")
    assert Path("labels.csv").read_text() == "price,item\n3,tea\n"
