import shutil
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bvcr import BvcrError
from bvcr.train.data.listing import Listing
from bvcr.train.data.request import resolve_request
from bvcr.train.data.sample import draw_sample
from bvcr.train.data.task import split
from helpers import COLOURS, PER_CLASS, read_csv, save_noisy, train_tiny


def request(**arguments):
    return resolve_request(
        **dict.fromkeys(["data", "shots", "labeled", "splits", "reporter"]) | {"source": []} | arguments
    )


def names(run, table):
    return {Path(row["path"]).name for row in read_csv(run.path / table)}


@settings(derandomize=True, database=None, deadline=None)
@given(
    counts=st.lists(st.integers(4, 9), min_size=2, max_size=5),
    shots=st.integers(1, 3),
    seed=st.integers(0, 99),
)
def test_a_split_partitions_the_target_and_never_scores_a_copy_of_a_labelled_image(counts, shots, seed):
    source = {f"s/{label}": f"c{label}" for label in range(len(counts))}
    target = {
        f"t/{label}/{number}/{copy}": f"c{label}"
        for label, count in enumerate(counts)
        for number in range(count)
        for copy in range(1 + number % 2)
    }
    digests = {path: path for path in source} | {path: path.rpartition("/")[0] for path in target}

    def draw(shots):
        return split(Listing(source=source, labelled={}, target=target, shots_to_draw=shots), digests, seed)

    task, held_out = draw(shots)
    assert Counter(task.labelled.values()) == dict.fromkeys(range(len(counts)), shots)
    assert sorted([*task.labelled, *task.pool]) == sorted(target)
    seen = {digests[path] for path in task.labelled}
    assert len(seen) == len(task.labelled)
    assert set(held_out) == {path for path in task.pool if digests[path] not in seen}
    assert all(task.classes[label] == target[path] for path, label in (task.labelled | held_out).items())
    assert set(task.labelled) < set(draw(shots + 1)[0].labelled)


def test_default_sources_are_the_other_domains_but_benchmarks_start_from_real(tmp_path):
    for name in ("Art", "Clipart", "Real World", "__MACOSX"):
        (tmp_path / "data" / name).mkdir(parents=True)
    assert [source.name for source in request(target="clipart").sources] == ["Art", "Real World"]
    (tmp_path / "data/Product").mkdir()
    assert [source.name for source in request(target="clipart").sources] == ["Real World"]
    assert request(target="real_world").target.name == "Real World"


def test_the_sample_never_stands_in_for_a_mistyped_folder():
    Path("catalogue").mkdir()
    for arguments in ({"target": "feild"}, {"target": "clipart", "source": ["catalogue"]}):
        with pytest.raises(BvcrError, match="no folder"):
            request(**arguments)
    assert not Path("bvcr-sample").exists()


def test_the_sample_is_drawn_from_a_seed():
    def drawn(name, seed):
        draw_sample(Path(name), per_class=1, seed=seed)
        return {path.relative_to(name): path.read_bytes() for path in Path(name).glob("*/*/*.png")}

    first = drawn("first", 0)
    assert len(set(first.values())) == 3 * 8
    assert first == drawn("again", 0) != drawn("other", 1)


def test_own_folders_with_a_flat_target_and_class_names_spelt_otherwise(own_domains):
    for colour, spelling in {"blue": "BLUE", "green": "gr_een", "red": "Red "}.items():
        Path("few", spelling).mkdir(parents=True)
        for number, path in enumerate(sorted((own_domains / "field" / colour).iterdir())):
            Path("pile").mkdir(exist_ok=True)
            path.rename(Path("few", spelling, path.name) if number < 2 else Path("pile", path.name))
    run = train_tiny(source=own_domains / "studio", target="pile", labeled="few")
    assert run.plan.classes == list(COLOURS)
    assert run.metrics["accuracy"] is None
    assert run.metrics["estimate"]["images"] == 6
    assert all(
        Path(row["path"]).name.startswith(row["label"]) for row in read_csv(run.path / "predictions.csv")
    )


def test_several_sources_and_a_class_that_only_the_target_has(own_domains):
    for number in range(PER_CLASS):
        save_noisy(own_domains / "field/yellow" / f"yellow{number}.png", (230, 220, 20), number, haze=0.3)
    (own_domains / "second").mkdir()
    (own_domains / "studio/red").rename(own_domains / "second/red")
    run = train_tiny(data=own_domains)
    assert run.plan.classes == [*COLOURS, "yellow"]
    assert run.metrics["images"]["source"] == 3 * PER_CLASS
    assert run.metrics["accuracy"] == 100


def test_standard_lists_take_validation_out_of_the_pool(own_domains):
    def write(name, domain, numbers):
        ids = {"red": 0, "blue": 1, "green": 2}
        lines = [f"{domain}/images/{c}/{c}{number}.png {ids[c]}" for c in COLOURS for number in numbers]
        Path(f"{name}.txt").write_text("\n".join(lines) + "\n")

    for domain in ("studio", "field"):
        (own_domains / domain).rename("images")
        (own_domains / domain).mkdir()
        Path("images").rename(own_domains / domain / "images")
    write("labeled_source_images_Studio", "Studio", range(10))
    write("labeled_target_images_Field_3", "Field", range(3))
    write("validation_target_images_Field_3", "Field", range(3, 6))
    write("unlabeled_target_images_Field_3", "Field", range(3, 12))
    run = train_tiny(data=own_domains, splits=".", shots=3)
    assert names(run, "labeled.csv") == {f"{c}{number}.png" for c in COLOURS for number in range(3)}
    assert names(run, "predictions.csv") == {f"{c}{number}.png" for c in COLOURS for number in range(6, 12)}
    assert (run.metrics["images"]["source"], run.metrics["accuracy"]) == (30, 100)
    with pytest.raises(BvcrError, match=r"has no labeled_target_images_field_1\.txt"):
        train_tiny(data=own_domains, splits=".", shots=2)


def test_unreadable_files_are_listed_and_copies_are_not_scored(own_domains, capsys):
    (own_domains / "studio/red/empty.jpg").touch()
    (own_domains / "field/red/logo.svg").write_text("<svg/>")
    shutil.copy(own_domains / "studio/red/red0.png", own_domains / "field/red/copy.png")
    Path("labels.csv").write_text("path,label\nred/red0.png,red\nblue/blue0.png,blue")
    run = train_tiny(data=own_domains, labeled="labels.csv", quiet=False)
    assert names(run, "skipped.csv") == {"empty.jpg", "logo.svg"}
    assert names(run, "predictions.csv") - names(run, "held_out.csv") == {"copy.png"}
    said = capsys.readouterr().err
    assert said.index("empty.jpg: empty file") < said.index("Recipe")


def remove(root, *folders):
    for folder in folders:
        shutil.rmtree(root / folder)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda root: None, {"target": "feild"}, "Did you mean 'field'"),
        (lambda root: None, {"source": "field"}, "both a source and the target"),
        (lambda root: None, {"shots": 31}, "30 distinct.*--shots 31. Lower it"),
        (lambda root: None, {"shots": 1, "labeled": "."}, "does not go with --shots"),
        (lambda root: (root / "studio/pink").mkdir(), {}, "pink has no images"),
        (lambda root: (root / "field/green").rename(root / "field/gren"), {}, "Did you mean 'green'"),
        (lambda root: (root / "studio/red/red0.png").rename(root / "studio/x.png"), {}, "in no class folder"),
        (lambda root: remove(root, "studio/red", "studio/blue"), {"shots": 0}, "only one class"),
        (lambda root: remove(root, "field/red", "field/blue", "field/green"), {}, "No images in"),
        (lambda root: None, {"target": "domains/field/red"}, "--labeled, or.*--shots 0"),
    ],
)
def test_wrong_data_gets_a_message_and_leaves_no_run(own_domains, change, options, message):
    change(own_domains)
    with pytest.raises(BvcrError, match=message):
        train_tiny(data=own_domains, **options)
    assert not Path("runs").exists()


def test_a_near_miss_can_be_confirmed_as_a_new_class(own_domains):
    (own_domains / "field/green").rename(own_domains / "field/greeny")
    assert "greeny" in train_tiny(data=own_domains, new_classes=["greeny"]).plan.classes


def test_a_target_that_is_all_labelled_spares_some_to_be_judged_on(domains):
    images = train_tiny(data=domains, labeled=domains / "field").metrics["images"]
    assert (images["labeled"], images["pool"]) == (66, 24)
