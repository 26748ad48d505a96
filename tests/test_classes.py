"""Which classes a run finds in people's folders and label files."""

import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from bvcr import BvcrError
from bvcr.cli.train import main
from bvcr.console import Reporter
from bvcr.sorting import folder_name
from bvcr.train import Run
from bvcr.train.config.choices import resolve_settings
from bvcr.train.data.listing import list_files
from bvcr.train.data.request import resolve_request
from helpers import save_noisy, tiny_flags, touch, train_tiny

PETS = ("cat", "dog", "guitar")


def fill(pattern, classes=PETS):
    """Returns each file with its class."""
    files = {os.path.abspath(f"{pattern.format(name)}/{n}.png"): name for name in classes for n in (1, 2)}
    touch(*files)
    return files


def listing(source="source", target="pile", labeled=None, shots=None, **settings):
    touch("pile/x.png")
    if not Path("source").exists():
        fill("source/{}")
    shots = shots or (None if labeled else 0)
    request = resolve_request(
        data=None, source=source, target=target, labeled=labeled, shots=shots, splits=None, reporter=None
    )
    return list_files(request, resolve_settings(settings, "cpu"), Reporter())


def typed(*labels, **settings):
    """The class that each label gives, or None."""
    paths = [os.path.abspath(f"pile/{number}.png") for number in range(len(labels))]
    touch(*paths)
    Path("labels.csv").write_text(
        "".join(f'{a},"{b}"\n' for a, b in zip(["path", *paths], ["label", *labels], strict=True))
    )
    found = listing(labeled="labels.csv", **settings)
    assert set(paths) <= {*found.labelled, *found.target}
    return [found.labelled.get(path) for path in paths]


@pytest.mark.parametrize("role", ["source", "target", "labelled"])
@pytest.mark.parametrize(
    "patterns",
    [
        ["train/{}", "valid/{}", "test/{}"],
        ["test/{}"],
        ["archive/archive/{}"],
        ["archive/Training Set/{}", "archive/Test Set/{}"],
        ["seg_train/seg_train/{}", "seg_test/seg_test/{}"],
        ["train/images/{}", "val/images/{}", "extra/{}"],
        ["{}", "archive/{}"],
        ["{}", "archive/train/{}", "archive/test/{}"],
        ["TrainImages/{}", "TestImages/{}"],
        ["part1/{}", "part2/{}"],
        ["Batch A/{}", "Batch B/images/{}"],
        ["pets_part_1_of_2/{}", "pets_part_2_of_2/{}"],
        ["2024-03-01/{}", "2024-03-08/{}"],
        ["{}/part1", "{}/part2"],
        ["{}/train", "{}/test"],
        ["{}/front", "{}/side/far"],
    ],
    ids=" ".join,
)
def test_splits_and_wrappers_are_not_classes(role, patterns):
    expected = {path: name for pattern in patterns for path, name in fill(f"given/{pattern}").items()}
    touch("given/README.txt", "given/__MACOSX/cat/1.png")
    assert getattr(listing(**{role.replace("ll", "l"): "given"}), role) == expected


@pytest.mark.parametrize("flat", ["seg_pred/seg_pred", "single_prediction", "samples"])
def test_a_split_with_no_class_folders_is_left_out_of_the_source(flat, capsys):
    expected = fill("given/seg_train/seg_train/{}") | fill("given/seg_test/seg_test/{}")
    touch(f"given/{flat}/1.png")
    assert listing(source="given").source == expected
    assert "Left out 1 image" in capsys.readouterr().err


@pytest.mark.parametrize(
    "classes", [("freight train", "passenger train"), ("positive_test", "negative_test")]
)
@pytest.mark.parametrize("pattern", ["given/{}", "given/{}/day"])
def test_classes_may_share_a_word_with_a_split(classes, pattern):
    expected = fill(pattern, classes)
    assert listing(source="given").source == expected


def test_a_wrapper_may_be_named_like_a_class():
    expected = fill("given/Cat/{}")
    assert listing(labeled="given").labelled == listing(target="given").target == expected


def test_months_are_not_numbered_classes():
    fill("source/{}", ["1", "2", "3"])
    images = fill("field/2024/{}", ["01", "02"])
    assert listing(target="field").target == dict.fromkeys(images)


def test_a_lone_new_class_with_folders_of_its_own_must_be_named():
    expected = fill("given/{}/monday", ["fox"])
    with pytest.raises(BvcrError, match="'fox' or 'monday'"):
        listing(labeled="given")
    assert listing(labeled="given", new_classes=["fox"]).labelled == expected


def test_sorted_folders_read_back_as_their_classes():
    fill("source/{}", classes := ["Acer sp.", "50%", "a:b"])
    fill("sorted/{}", map(folder_name, classes))
    assert set(listing(labeled="sorted").labelled.values()) == set(classes)


def test_a_class_may_be_called_train():
    vehicles = ("car", "train")
    source = fill("source/{}/old", vehicles) | fill("source/{}/new", vehicles)
    target = fill("split/train/{}", vehicles) | fill("split/test/{}", vehicles)
    found = listing(target="split")
    assert (found.source, found.target) == (source, target)


def test_a_lone_class_with_folders_of_its_own_is_no_wrapper():
    fill("source/{}")
    expected = fill("lone/{}/monday", ["cat"]) | fill("lone/{}/friday", ["cat"])
    assert listing(labeled="lone").labelled == listing(target="lone").target == expected
    assert set(listing(source=["lone", "source"]).source.values()) == set(PETS)


def test_splits_with_no_class_folders_point_to_their_label_file():
    touch("rf/train/1.png", "rf/valid/1.png", "rf/train/_classes.csv")
    with pytest.raises(BvcrError, match=r"in no class folder.*_classes\.csv"):
        listing(source="rf")


def test_target_folders_that_match_no_class_are_named(capsys):
    expected = fill("field/2024/march/{}") | dict.fromkeys(fill("field/{}", ["Katze", "unlabelled"]))
    assert listing(target="field").target == expected
    assert "match no class, whose images are not scored: Katze\n" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        (["00", "01", "02"], ["0", "1", "2"]),
        (["0", "1", "2"], ["0.0", "1.0", "2,0"]),
        (["1.10", "7", "007"], ["1.1", "7", "007"]),
        (["1_11", "11_1"], ["1 11", "11_1"]),
    ],
)
def test_numbers_match_however_they_are_written(folders, labels):
    fill("source/{}", folders)
    assert typed(*labels) == folders


@pytest.mark.parametrize(
    "label", ["?", "??", "-", "n/a", "#N/A", "NaN", "Not sure?", "-1", "unknown", "don't know"]
)
def test_a_doubt_leaves_the_image_unlabelled(label, capsys):
    assert typed("cat", label) == ["cat", None]
    assert f"'{label}' is taken as no label, for 1 image" in capsys.readouterr().err


@pytest.mark.parametrize("role", ["source", "labelled", "target"])
@pytest.mark.parametrize("folder", ["no_label", "_uncertain", "Unlabeled/cat"])
def test_a_folder_of_unlabelled_images_is_no_class(role, folder):
    expected = fill("given/{}")
    touch(f"given/{folder}/9.png")
    found = listing(**{role.replace("ll", "l"): "given"}, shots=1 if role == "target" else None)
    assert {path: name for path, name in getattr(found, role).items() if name} == expected


def test_a_doubtful_word_is_a_class_where_the_source_or_the_user_says_so():
    fill("source/{}", ["crack", "none", "uncertain"])
    assert typed("None", "unknown", "_uncertain", new_classes=["unknown"]) == ["none", "unknown", None]


@pytest.mark.parametrize(
    ("folders", "labels", "cause"),
    [
        (PETS, ["0", "1", "2"], "That is a number, but the classes are cat, dog, guitar"),
        (PETS, ["cat", "1"], "That is a number"),
        (["0", "1", "2"], ["1", "2", "3"], "off by one"),
        (["0", "1", "2"], ["cat", "dog"], "None of its names is known"),
        (["7", "007"], ["07"], "could be"),
        (PETS, ["cat", "dgo", "dgo"], "Did you mean 'dog'"),
        (PETS, ["cat", "dig"], "Did you mean 'dog'"),
        (PETS, ["cat", "zebra", "zebra", "zebra", "zerba"], "Did you mean 'zebra'"),
        *(
            (PETS, ["cat", x], "one class")
            for x in ("dog;guitar", "dog guitar", "dog or fox", "maybe dog", "cat copy", "dog (maybe)")
        ),
    ],
)
def test_a_label_that_looks_like_a_mistake_stops_the_run_unless_confirmed(folders, labels, cause):
    fill("source/{}", folders)
    with pytest.raises(BvcrError, match=f"{cause}.*--new-class"):
        typed(*labels)
    assert all(typed(*labels, new_classes=labels))


@pytest.mark.parametrize("new", [["fox"], ["hot dog"], ["bat", "bat"], ["salt & pepper"]])
def test_a_real_new_class_needs_nothing_more(new):
    assert typed("cat", *new) == ["cat", *new]


def test_a_new_class_in_two_unicode_forms_is_one():
    assert typed("cat", "caf\u00e9", "cafe\u0301") == ["cat", "caf\u00e9", "caf\u00e9"]


def test_a_source_file_may_have_like_names_but_no_slip():
    labels = ["house", "mouse", "tench, Tinca tinca", "1", "1.0"] * 3 + ["?"]
    touch(*(f"train/{number}.jpg" for number in range(20)), "test/0.jpg")
    Path("train.csv").write_text("id,label\n" + "".join(f'{n},"{x}"\n' for n, x in enumerate(labels)))
    assert set(listing(source="train.csv").source.values()) == {"house", "mouse", "tench, Tinca tinca", "1"}
    whole = Path("train.csv").read_text()
    for slip, cause in {
        "huose": "Did you mean 'house'",
        "house;mouse": "one class",
        "house mouse": "one class",
        "house?": "one class",
    }.items():
        Path("train.csv").write_text(f"{whole}19,{slip}\n")
        with pytest.raises(BvcrError, match=cause):
            listing(source="train.csv")


def test_the_command_uses_every_target_and_label_file_and_names_its_classes(own_domains):
    rows = [f"{path.stem},{path.parent.name}\n" for path in own_domains.glob("studio/*/*")]
    (own_domains / "studio/list.csv").write_text("".join(["file_name,class\n", *rows]))
    Path("second").mkdir()
    (own_domains / "field/red").rename("second/red")
    save_noisy(Path("second/greeny.png"), (130, 220, 20), 0)
    Path("a.csv").write_text("path,label\nblue0,blue\ngreen0,green\n")
    Path("b.csv").write_text("path,label\nred0,red\ngreeny,greeny\n")
    flags = [
        "--source=domains/studio/list.csv",
        "--target=domains/field",
        "--target=second",
        "--target=second/red",
    ]
    flags += ["--labeled=a.csv", "--labeled=b.csv", "--new-class=greeny", "--out=run", *tiny_flags()]
    said = CliRunner().invoke(main, flags).stderr
    assert (
        "Classes  4: blue, green, greeny, red\nNew      1 that only the labelled target has: greeny" in said
    )
    images = Run(Path("run")).metrics["images"]
    assert [images[part] for part in ("source", "labeled", "pool", "scored")] == [90, 4, 87, 87]
    assert CliRunner().invoke(main, [*flags, "--resume"]).exit_code == 0
    assert "only once" in CliRunner().invoke(main, [*flags, "--data=a", "--data=b"]).stderr


def test_one_picture_in_two_classes_is_named(own_domains, capsys):
    shutil.copy(own_domains / "studio/red/red0.png", own_domains / "studio/blue/twin.png")
    shutil.copy(own_domains / "field/red/red1.png", own_domains / "field/green/twin.png")
    train_tiny(data=own_domains, quiet=False)
    said = capsys.readouterr().err
    assert "2 picture(s) are in two classes" in said
    assert all(part in said for part in ("twin.png (blue)", "red0.png (red)", "twin.png (green)"))


def test_the_parts_of_a_download_may_hold_different_classes():
    expected = fill("source/part1/{}", PETS[:2]) | fill("source/part2/{}", PETS[2:])
    assert listing().source == expected


@pytest.mark.parametrize("outer", [("london", "paris"), ("part1", "part2")])
def test_the_labels_settle_which_level_has_the_classes(outer):
    for name in outer:
        fill(f"source/{name}/{{}}")
    assert typed(*PETS) == list(PETS)
    assert typed(*outer) == list(outer)
    fill("field/{}")
    assert set(listing(target="field", shots=1).source.values()) == set(PETS)


def test_with_no_label_to_settle_it_the_run_says_which_level_it_took(capsys):
    expected = fill("source/london/{}") | fill("source/paris/{}")
    assert set(listing().source.values()) == {"london", "paris"}
    assert (
        "taken to be london, paris. If they are the folders inside those, cat, dog" in capsys.readouterr().err
    )
    assert listing(new_classes=PETS).source == expected
