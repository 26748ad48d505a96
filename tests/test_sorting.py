"""bvcr-predict --sort-into"""

import errno
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from bvcr import BvcrError, Prediction
from bvcr.cli.predict import main
from bvcr.folders import find_images
from bvcr.sorted_copies import guessed_among
from bvcr.sorting import Sorter, folder_name
from helpers import COLOURS, flat_pile, parse_csv, read_csv, save_noisy, train_tiny


def contents(folder):
    return {
        str(file.relative_to(folder)): file.read_bytes()
        for file in Path(folder).rglob("*")
        if file.is_file() and not file.name.startswith(".bvcr-")
    }


def test_images_are_copied_by_class_with_the_uncertain_apart(domains, model_file):
    shutil.copytree(domains / "field", "pile")
    Path("pile/broken.jpg").write_text("no")
    before = contents("pile")
    plain = parse_csv(CliRunner().invoke(main, ["pile", f"--model={model_file}"]).stdout)
    middle = sorted(float(row["confidence"]) for row in plain if row["label"])[45]
    result = CliRunner().invoke(
        main, ["pile", f"--model={model_file}", "--sort-into=out", f"--min-confidence={middle}"]
    )
    assert (result.exit_code, contents("pile")) == (1, before)
    expected = {
        str(Path("_uncertain" * (row["uncertain"] == "true"), row["label"], Path(row["path"]).name)): Path(
            row["path"]
        ).read_bytes()
        for row in parse_csv(result.stdout)
        if row["label"]
    }
    assert contents("out") == expected
    assert 0 < len(contents("out/_uncertain")) < 90


def test_nothing_is_overwritten_and_a_second_sorting_adds_nothing(model_file):
    images = [
        save_noisy(Path(f"pile/{seed}/same.png"), COLOURS["red"], seed).read_bytes() for seed in range(2)
    ]
    Path("pile/sorted/red").mkdir(parents=True)
    Path("pile/sorted/red/same.png").write_text("the user's own")
    for _ in range(2):
        result = CliRunner().invoke(
            main, ["pile", f"--model={model_file}", "--sort-into=pile/sorted", "--min-confidence=0"]
        )
        assert (result.exit_code, len(parse_csv(result.stdout))) == (0, 2)
        assert sorted(contents("pile/sorted").values()) == sorted([*images, b"the user's own"])
        assert Path("pile/sorted/red/same.png").read_text() == "the user's own"


@pytest.mark.parametrize("label", ["..", "../up", "/root", "a/b", "_uncertain", "c:\\d"])
def test_a_class_name_is_one_folder_inside_the_output(label):
    image = save_noisy(Path("image.png"), COLOURS["red"], 0)
    Sorter(Path("a/out"), [label], 0.5).place(Prediction(str(image), ((label, 0.9),)))
    (copy,) = Path("a").rglob("*.png")
    assert copy.parent.parent == Path("a/out")
    assert copy.parent.name != "_uncertain"


def sort(root, answers, confidence=0.9):
    sorter = Sorter(Path(root), list(COLOURS), 0.5, map(str, answers))
    for path, label in answers.items():
        sorter.place(Prediction(str(path), ((label, confidence),)))
    return sorter


def test_sorting_again_moves_its_own_copies_and_none_that_a_person_placed():
    for seed, name in enumerate(["a", "b", "c", "d/a"]):
        save_noisy(Path(f"pile/{name}.png"), COLOURS["red"], seed)
    files = sorted(Path("pile").rglob("*.png"))
    sort("out", dict.fromkeys(files, "red"), confidence=0.1)
    Path("out/green").mkdir()
    Path("out/_uncertain/red/b.png").rename("out/green/b.png")
    Path("out/_uncertain/red/c.png").write_text("retouched")
    assert sort("out", dict.fromkeys(files, "blue")).left_in_place == 1
    found = contents("out")
    assert (found.pop("green/b.png"), found.pop("_uncertain/red/c.png")) == (
        files[1].read_bytes(),
        b"retouched",
    )
    assert {Path(name).parent.name for name in found} == {"blue"}
    assert sorted(found.values()) == sorted(files[index].read_bytes() for index in (0, 2, 3))


@pytest.mark.parametrize("again", ["out", "out/_uncertain"])
def test_sorted_copies_can_themselves_be_sorted_again(model_file, again):
    for seed in range(3):
        save_noisy(Path(f"pile/{seed}/same.png"), COLOURS["red"], seed)
    for searched, threshold in (("pile", 1), (again, 1), (again, 0), ("pile", 0)):
        flags = [f"--model={model_file}", "--sort-into=out", f"--min-confidence={threshold}"]
        assert CliRunner().invoke(main, [searched, *flags]).exit_code == 0
        assert sorted(contents("out").values()) == sorted(contents("pile").values())
        assert {str(Path(name).parent) for name in contents("out")} == {"_uncertain/" * threshold + "red"}


def test_a_backup_in_the_folder_is_not_taken_for_a_sorted_copy():
    files = [save_noisy(Path(f"pile/{day}/a.png"), COLOURS["red"], 0) for day in ("monday", "backup")]
    sort("pile", dict.fromkeys(files, "red"))
    assert sorted(contents("pile")) == ["backup/a.png", "monday/a.png", "red/a.png"]


def test_a_kill_in_mid_copy_leaves_no_half_photo_and_the_next_sorting_finishes(model_file):
    photo = save_noisy(Path("pile/a.png"), COLOURS["red"], 0).read_bytes()
    program = (
        "import os, shutil; from bvcr.cli.predict import main;"
        "shutil.copyfile = lambda a, b: (b.write_bytes(a.read_bytes()[:999]), os._exit(9)); main()"
    )
    arguments = ["pile", f"--model={model_file}", "--sort-into=out", "--min-confidence=0"]
    assert subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True).returncode == 9
    assert not list(find_images("out"))
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert contents("out") == {"red/a.png": photo}


def test_a_failed_copy_costs_neither_the_others_nor_the_table(domains, model_file, monkeypatch):
    copy = shutil.copyfile

    def failing(source, into):
        if source.name == "red3.png":
            raise OSError(errno.EIO, "Input/output error")
        copy(source, into)

    monkeypatch.setattr(shutil, "copyfile", failing)
    flags = [f"--model={model_file}", "--sort-into=out", "--output=all.csv"]
    result = CliRunner().invoke(main, [str(domains / "field"), *flags])
    assert (result.exit_code, len(read_csv("all.csv")), len(contents("out"))) == (1, 90, 89)
    assert "red3.png: Input/output error" in result.stderr


@pytest.mark.parametrize("into", ["pile", "pile/sorted"])
def test_guesses_sorted_into_the_target_are_neither_labels_nor_more_images(domains, model_file, into):
    flat_pile(domains / "field", Path("pile"))
    options = {"source": domains / "studio", "target": "pile"}
    before = train_tiny(**options, shots=0)
    for threshold in (1, 0):
        flags = [f"--model={model_file}", f"--sort-into={into}", f"--min-confidence={threshold}"]
        assert len(parse_csv(CliRunner().invoke(main, ["pile", *flags]).stdout)) == 90
    Path(into, "red/red0.png").rename(Path(into, "blue/red0.png"))
    after = train_tiny(**options, shots=0)
    assert after.metrics["accuracy"] is None
    assert read_csv(after.predictions_file) == read_csv(before.predictions_file)
    with pytest.raises(BvcrError, match="no labels to draw"):
        train_tiny(**options, shots=3)
    for original in Path("pile").glob("*.png"):
        original.unlink()
    images = train_tiny(**options, shots=0).metrics["images"]
    assert (images["pool"], images["scored"]) == (90, 0)


def test_sorting_among_real_class_folders_leaves_their_labels(own_domains):
    field = own_domains / "field"
    before = contents(field)
    assert sort(field, dict.fromkeys(field.glob("red/*"), "blue")).left_in_place == 30
    assert contents(field) == before
    sort(field / "sorted", dict.fromkeys(field.glob("red/*"), "blue"))
    metrics = train_tiny(data=own_domains).metrics
    assert (metrics["images"]["pool"], metrics["images"]["scored"], metrics["accuracy"]) == (81, 81, 100)


def test_a_sorting_with_no_record_is_known_by_its_uncertain_folder(domains):
    flat_pile(domains / "field", Path("pile"))
    shutil.copytree(domains / "field", "pile/sorted")
    Path("pile/sorted/_uncertain").mkdir()
    Path("pile/sorted/red").rename("pile/sorted/_uncertain/red")
    images = train_tiny(source=domains / "studio", target="pile", shots=0).metrics["images"]
    assert (images["pool"], images["scored"]) == (90, 0)


@pytest.mark.parametrize("recorded", [True, False])
def test_guesses_that_were_moved_up_into_the_target_are_no_labels(domains, model_file, recorded):
    flat_pile(domains / "field", Path("pile"))
    CliRunner().invoke(
        main, ["pile", f"--model={model_file}", "--sort-into=pile/sorted", "--min-confidence=0"]
    )
    subprocess.run("rm *.png && mv sorted/* . && rm -r sorted", shell=True, check=True, cwd="pile")
    if not recorded:
        subprocess.run(
            "rm */.bvcr-* && mkdir _uncertain && mv red _uncertain", shell=True, check=True, cwd="pile"
        )
    images = train_tiny(source=domains / "studio", target="pile", shots=0).metrics["images"]
    assert (images["pool"], images["scored"]) == (90, 0)
    with pytest.raises(BvcrError, match="no labels to draw"):
        train_tiny(source=domains / "studio", target="pile", shots=3)


def test_a_sorted_folder_is_no_default_source(own_domains):
    sort(own_domains / "sorted", dict.fromkeys(own_domains.glob("field/red/*"), "blue"))
    assert [x.name for x in train_tiny(data=own_domains).plan.data.sources] == ["studio"]


def test_windows_names_for_devices_are_spelt_otherwise():
    names = ["con", "NUL", "aux.left", "com1", "cone", "com10"]
    assert list(map(folder_name, names)) == ["%63on", "%4EUL", "%61ux.left", "%63om1", "cone", "com10"]


def test_a_record_that_cannot_be_read_is_not_passed_over():
    Path("out/.bvcr-sorted.jsonl").mkdir(parents=True)
    with pytest.raises(OSError, match="bvcr-sorted"):
        guessed_among([str(save_noisy(Path("out/red/a.png"), COLOURS["red"], 0))])
