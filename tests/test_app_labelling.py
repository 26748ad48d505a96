"""From no labels to a served model, in real Chromium."""

import re
import shutil
import threading
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect

from bvcr import BvcrError, Classifier
from bvcr.train.refine.loop import Loop
from bvcr_app.labelling import training
from bvcr_app.labelling.jobs import Job
from helpers import (
    COLOURS,
    HOSTILE_NAME,
    app_in_a_thread,
    command,
    flat_pile,
    held_open,
    read_csv,
    save_noisy,
    serving,
    write_tiny_config,
)


@pytest.fixture
def project(domains, tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    shutil.copytree(domains / "studio", "studio")
    flat_pile(domains / "field", Path("pile"))
    write_tiny_config()
    return folder


@contextmanager
def labelling(page, **changes):
    arguments = {
        "source": ["studio"],
        "target": ["pile"],
        "labeled": Path("labels.csv"),
        "config": "tiny.toml",
    }
    with app_in_a_thread(**arguments | changes) as url:
        page.goto(url)
        expect(page.locator("#status")).to_contain_text("Adapted to")
        yield url


@pytest.fixture
def url(page, project):
    with labelling(page) as address:
        yield address


def write_labels(labels):
    Path("labels.csv").write_text("path,label\n" + "".join(f"pile/{x},{y}\n" for x, y in labels.items()))


def some_of_each(count):
    return {f"{colour}{number}.png": colour for colour in COLOURS for number in range(count)}


def saved():
    return {Path(row["path"]).name: row["label"] for row in read_csv("labels.csv") if row["label"]}


def shown(page):
    return page.locator(".offer .file").first.inner_text()


def colour_of(name):
    return re.match("[a-z]+", name)[0]


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def expect_tally(page, count):
    expect(page.locator("#tally b")).to_have_text(f"{count} labelled")


def label_rightly(page):
    name = shown(page)
    press(page, colour_of(name))
    expect(page.locator("#saved")).to_have_text(f"Saved: {name} is {colour_of(name)}")
    return {name: colour_of(name)}


def another_tab(page, url):
    other = page.context.new_page()
    other.goto(url)
    return other


def download(page, name):
    with page.expect_download() as started:
        page.get_by_role("link", name=name).click()
    return started.value.path()


def test_the_whole_journey(page, project):
    with serving(project, "--source=studio", "--target=pile", "--config=tiny.toml") as url:
        page.goto(url)
        expect(page.locator("#tally")).to_contain_text(
            "0 labelled of 90, in 0 of 3 classes. 9 suggested to go"
        )
        expected = {}
        for count in (7, 12):
            while len(expected) < count:
                expected |= label_rightly(page)
            press(page, "Adapt")
            expect(page.locator("#status")).to_contain_text(f"Adapted to {count} labels")
            expect(page.locator("#rounds")).to_contain_text(f"by cross-validation on {count} labels")
        expect(page.locator("#rounds td:first-child")).to_have_text(["7", "12"])
        expect(page.locator("#rounds td").last).to_have_text(re.compile(r"[+-]\d+"))
        assert saved() == expected

        Path("model.onnx").write_text("an earlier model")
        press(page, "Train the model")
        expect(page.locator("#status")).to_contain_text("Trained with 12 labels", timeout=120_000)
        assert Classifier().card.provenance["images"]["labeled"] == 12
        assert [file.read_text() for file in Path().glob("runs/*/replaced.onnx")] == ["an earlier model"]
        assert download(page, "Download the model").read_bytes() == (good := Path("model.onnx").read_bytes())
        assert "The least certain images" in download(page, "Report").read_text()
        answers = [(row["path"], row["label"]) for row in read_csv(download(page, "All answers"))]
        assert answers == [(x.path, x.label) for x in Classifier().predict("pile")]

        Path("tiny.toml").write_text(f"{Path('tiny.toml').read_text()}\nhead_learning_rate = 1e9")
        press(page, "Train the model")
        expect(page.locator("#status")).to_contain_text(re.compile("diverged.*earlier model is still in use"))
        assert Path("model.onnx").read_bytes() == good

        for path in ("labels.csv", "pile/red0.png"):
            with pytest.raises(urllib.error.HTTPError, match="403"):
                urllib.request.urlopen(f"{url}gradio_api/file={Path(path).absolute()}")
        with pytest.raises(urllib.error.HTTPError, match="400"):
            urllib.request.urlopen(urllib.request.Request(url, headers={"Host": "other.invalid"}))


def test_each_tab_has_its_own_images_and_its_own_undo(page, url):
    other = another_tab(page, url)
    ours, theirs = {}, {}
    for _ in range(6):
        assert shown(page) != shown(other)
        ours |= label_rightly(page)
        theirs |= label_rightly(other)
    assert (len(saved()), saved()) == (12, ours | theirs)
    press(page, "Undo")
    name, _ = ours.popitem()
    expect(page.locator(".offer .file").first).to_have_text(name)
    assert saved() == ours | theirs

    # An undo does not take back what someone else has corrected since.
    press(other, "Labelled")
    other.locator(".tile", has_text=(name := list(ours)[-1])).get_by_role("button").click()
    other.locator("#picker").get_by_role("button", name="None of these").click()
    expect(other.locator("#saved")).to_contain_text("none of these")
    page.keyboard.press("Control+z")
    expect(page.locator("#label-problem")).to_contain_text("Not undone")
    assert saved()[name] == "_unknown"


def test_a_spreadsheets_older_copy_loses_no_label(page, project):
    with labelling(page):
        first = label_rightly(page)
        opened = Path("labels.csv").read_text()
        since = {name: label for _ in range(4) for name, label in label_rightly(page).items()}
        Path("labels.csv").write_text(f"{opened}pile/red29.png,blue\n")
        expect(page.locator("#notices")).to_contain_text("without 4 answers given here since")
        assert saved() == first | since | {"red29.png": "blue"}

        # From a current copy, a cleared label is meant.
        name, label = since.popitem()
        Path("labels.csv").write_text(Path("labels.csv").read_text().replace(f"{name},{label}", f"{name},"))
        expect_tally(page, 5)
    Path("labels.csv").write_text(opened.replace(f"{name},", f"{name},_unknown"))
    with labelling(page):
        expect(page.locator("#notices")).to_contain_text(f"It was kept: {name}")
        assert saved() == first | since | {name: "_unknown"}


def test_a_double_click_counts_once_and_every_quick_key_counts(page, url):
    name = shown(page)
    page.locator(".offer [data-key='1']").first.dblclick()
    expect(page.locator("#label-problem")).to_have_text("A double click counts once.")
    expect_tally(page, 1)
    assert list(saved()) == [name]

    expected, unsent = saved(), []
    page.route("**/labels/act*", lambda route: unsent.append(route))
    for key in "123":
        expected[shown(page)] = page.locator(f".offer [data-key='{key}']").first.inner_text()
        page.keyboard.press(key)
    page.wait_for_timeout(100)
    assert len(unsent) == 1
    page.unroute("**/labels/act*")
    expect_tally(page, 4)
    assert saved() == expected


def test_labels_given_while_the_network_is_down_outlast_a_reload(page, url):
    page.on("dialog", lambda dialog: dialog.accept())
    name = shown(page)
    # The first request arrives, and only its reply is lost.
    page.route("**/labels/act*", lambda route: (route.fetch(), route.abort()))
    page.keyboard.press("0")
    expect(page.locator("#label-problem")).to_contain_text("1 not saved yet")
    second = shown(page)
    page.keyboard.press("ArrowRight")
    page.reload()
    page.unroute_all(behavior="ignoreErrors")
    expect(page.locator("#saved")).to_have_text(f"Saved: {second} is skipped")
    assert saved() == {name: "_unknown"}
    for undone in (second, name):
        page.keyboard.press("ArrowLeft")
        expect(page.locator("#saved")).to_have_text(f"Undone: {undone} is not labelled")


def test_typing_a_class_saves_that_class_or_nothing(page, project):
    for seed, name in enumerate(("elephant", "headphones", "phone", "back_pack", "umbrella", HOSTILE_NAME)):
        save_noisy(Path("studio", name, "1.png"), (40 * seed, 0, 0), seed)
    with labelling(page):
        expected = label_rightly(page)
        page.keyboard.type("ant\n")
        expect(page.locator("#picker-hint")).to_contain_text("Type more")
        page.keyboard.press("Escape")
        for typed, meant in {
            "phone": "phone",
            "back pack": "back_pack",
            "u": "umbrella",
            "<img": HOSTILE_NAME,
        }.items():
            expected[name := shown(page)] = meant
            page.keyboard.type(f"{typed}\n")
            expect(page.locator("#saved")).to_have_text(f"Saved: {name} is {meant}")
        page.keyboard.type("s")
        page.keyboard.press("Escape")
        expected[shown(page)] = page.locator(".offer [data-key='1']").first.inner_text()
        page.keyboard.press("1")
        expect_tally(page, 6)
        assert (saved(), page.title()) == (expected, "bvcr")


def test_a_deleted_image_and_a_renamed_folder_stop_nothing(page, project):
    write_labels(some_of_each(3))
    with labelling(page):
        Path("pile/red0.png").unlink()
        expect(page.locator("#notices")).to_contain_text("1 labelled image cannot be found")
        moved = project.rename(project.with_name("renamed"))
        page.reload()
        more = label_rightly(page)
        press(page, "Adapt")
        expect(page.locator("#status")).to_contain_text("Adapted to 9 labels")
    moved.rename(project.with_name("again"))
    with labelling(page):
        expect_tally(page, 9)
        assert saved() == some_of_each(3) | more


def test_a_label_file_that_cannot_be_read_holds_the_answer_until_it_can(page, url):
    name, good = shown(page), Path("labels.csv").read_bytes()
    Path("labels.csv").write_text("half a file")
    page.keyboard.press("0")
    expect(page.locator("#label-problem")).to_contain_text(re.compile("1 not saved yet.*no header row"))
    Path("labels.csv").write_bytes(good)
    expect_tally(page, 1)
    assert saved() == {name: "_unknown"}


def test_any_label_can_be_seen_and_changed_and_a_wrong_one_is_doubted(page, project):
    write_labels(some_of_each(5) | {"red0.png": "blue", "green9.png": "?"})
    with open("labels.csv", "a") as file:
        file.write(f"{save_noisy(Path('private.png').absolute(), COLOURS['red'], 0)},red\n")
    with labelling(page):
        press(page, "Labels that may be wrong: 1")
        expect(page.locator(".tile")).to_contain_text("red0.pngblue, but looks like red")
        press(page, "It is red")
        expect(page.locator(".tile")).to_have_count(0)
        page.get_by_label("Labels to show").select_option(
            label="red (5)"
        )  # The one outside the target is not.
        expect(page.locator(".tile .file")).to_have_text([f"red{number}.png" for number in range(5)])
        page.get_by_label("Labels to show").select_option(label="skipped (1)")
        expect(page.locator(".tile .file")).to_have_text(["green9.png"])
        press(page, "Change…")
        page.keyboard.type("green\n")
        expect_tally(page, 17)
        assert saved() == some_of_each(5) | {"green9.png": "green", "private.png": "red"}


def test_a_class_like_another_can_be_added_and_given_candidates(page, project):
    write_labels(some_of_each(3))
    with labelling(page):
        new = [save_noisy(Path(f"pile/new{x}.png"), (220, 210, 40), x, 0.3).name for x in range(12)]
        expect(page.locator("#tally")).to_contain_text("of 102")
        press(page, "Classes")
        page.get_by_label("A new class").fill("greed")
        press(page, "Add the class")
        expect(page.locator("#class-table tr").nth(1)).to_contain_text("greedNo label yet")
        expect(page.get_by_role("button", name="Adapt", exact=True)).to_be_visible()
        press(page, "Candidates")
        expect(page.locator("fieldset")).to_have_count(12)
        assert sorted(page.locator("fieldset .file").all_inner_texts()) == sorted(new)
        for card in page.locator("fieldset").all()[:3]:
            card.get_by_label("greed").check()
        press(page, "Confirm these")
        expect_tally(page, 12)
        press(page, "Adapt")
        expect(page.locator("#status")).to_contain_text("Adapted to 12 labels")
    with labelling(page):
        expect(page.locator("#tally")).to_contain_text("in 4 of 4 classes")


def test_a_page_of_like_images_is_confirmed_and_undone_in_one_go(page, url):
    press(page, "Many at once")
    expect(page.locator("fieldset")).to_have_count(12)
    later, corrected, *names = page.locator("fieldset .file").all_inner_texts()
    page.locator("fieldset").first.get_by_label("Later").check()
    page.locator("fieldset").nth(1).get_by_label("red").check()
    page.wait_for_timeout(1500)  # The page asks again meanwhile, and must keep the ticks.
    page.get_by_role("button", name="Confirm these").dblclick()
    expect(page.locator("#saved")).to_have_text("Saved: 11 labels")
    assert saved() == {name: colour_of(name) for name in names} | {corrected: "red"}
    assert later not in page.locator("fieldset .file").all_inner_texts()
    press(page, "Undo")
    expect_tally(page, 0)


def test_training_shows_its_progress_can_be_cancelled_and_renews_every_tab(
    page, project, model_file, monkeypatch
):
    write_labels({name: label.replace("red", "ruby") for name, label in some_of_each(30).items()})
    Path("studio/red").rename("studio/ruby")
    shutil.copy(model_file, "model.onnx")
    go_on, step = threading.Event(), Loop.step
    monkeypatch.setattr(
        Loop, "step", lambda self, number: (number < 2 or go_on.wait(60)) and step(self, number)
    )
    with labelling(page) as url:
        expect(page.locator("#hand")).to_contain_text("Every image is labelled")
        other = another_tab(page, url)
        other.get_by_role("tab", name="Classify").click()
        expect(other.locator("#model")).to_contain_text("blue, green, red")
        other.get_by_label("Choose images").set_input_files("pile/red0.png")
        expect(other.locator(".card .name").first).to_have_text("red")

        press(page, "Train the model")
        expect(page.locator("#status")).to_contain_text(re.compile(r"Training… \d+ s left"))
        press(page, "Cancel")
        expect(page.locator("#status")).to_contain_text("Cancelling")
        go_on.set()
        expect(page.locator("#status")).to_have_text("Cancelled. The earlier model is still in use.")
        assert not list(Path("runs").iterdir())

        press(page, "Train the model")
        expect(other.locator("#model")).to_contain_text("blue, green, ruby", timeout=120_000)
        expect(other.locator(".card .name").first).to_have_text("ruby")
        other.reload()
        with other.expect_download() as table:
            press(other, "Download CSV")
        assert [row["label"] for row in read_csv(table.value.path())] == ["ruby"]


def test_a_phone_shows_every_choice_at_once_and_no_small_target(browser, project):
    for seed in range(3):
        save_noisy(Path("studio", f"a rather long name {seed}", "1.png"), (40 * seed, 0, 0), seed)
    phone = {"viewport": {"width": 375, "height": 667}, "is_mobile": True, "has_touch": True}
    with browser.new_context(**phone) as context, labelling(page := context.new_page()):
        label_rightly(page)
        for name in ("Skip", "Undo", "None of these"):
            expect(page.get_by_role("button", name=name).first).to_be_in_viewport(ratio=1)
        expect(page.locator(".offer [data-key='5']").first).to_be_in_viewport(ratio=1)
        views = {
            "One by one": ".offer",
            "Many at once": "fieldset",
            "Labelled": ".tile",
            "Classes": "#class-table td",
        }
        for view, part in views.items():
            press(page, view)
            expect(page.locator(part).first).to_be_visible()
            targets = page.locator(
                "#label :is(button, select, summary, a, label):visible, [role=tab]:visible"
            )
            assert (
                min(min(x.bounding_box()["width"], x.bounding_box()["height"]) for x in targets.all()) >= 44
            )
            assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_labelling_can_start_with_no_source_and_no_class(page, project):
    with app_in_a_thread(source=[], target=["pile"], labeled=Path("labels.csv"), config="tiny.toml") as url:
        page.goto(url)
        for name in ("one", "two"):
            image = shown(page)
            page.keyboard.type(name)
            press(page, f"Add “{name}” as a new class")
            expect(page.locator("#saved")).to_have_text(f"Saved: {image} is {name}")
        expect(page.locator("#status")).to_contain_text("Adapted to 2 labels")


def test_domains_can_be_named_as_for_training(page, project, domains):
    shutil.copytree(domains, "data")
    with labelling(page, source=[], target=["Field"]):
        expect(page.locator("#tally")).to_contain_text("0 labelled of 90, in 0 of 3 classes")


def test_two_apps_cannot_share_a_label_file(page, url):
    with pytest.raises(BvcrError, match="Another bvcr-app"), labelling(page):
        pass


def test_labelling_needs_a_target():
    result = command("bvcr-app", "--source=studio")
    assert result.returncode == 2
    assert "needs a --target" in result.stderr


def add_class(page, name):
    press(page, "Classes")
    page.get_by_label("A new class").fill(name)
    press(page, "Add the class")
    expect(page.locator("#saved")).to_have_text(f"{name} is a class")


def test_classes_outlast_a_restart_until_the_label_file_is_deleted(page, project):
    @contextmanager
    def started():
        with app_in_a_thread(
            source=[], target=["pile"], labeled=Path("labels.csv"), config="tiny.toml"
        ) as url:
            page.goto(url)
            expect(page.locator("#tally")).to_contain_text("labelled")
            yield

    with started():
        for name in ("one", "two", "tow"):
            add_class(page, name)
        press(page, "Undo")
        expect(page.locator("#tally")).to_contain_text("of 2 classes")
    with started():
        press(page, "Classes")
        expect(page.locator("#class-table tr > th:first-child")).to_have_text(["Class", "one", "two"])
        press(page, "One by one")
        shown(page)
        page.keyboard.type("one\n")
        expect_tally(page, 1)
    Path("labels.csv").unlink()
    with started():
        expect(page.locator("#tally")).to_contain_text("of 0 classes")


def test_undo_takes_back_an_added_class_and_no_earlier_label(page, url):
    good, image = label_rightly(page), shown(page)
    page.keyboard.type("typo")
    press(page, "Add “typo” as a new class")
    expect_tally(page, 2)
    for name in ("slip", "red"):
        add_class(page, name)
    for undone in (
        "your last action, which had changed nothing",
        "slip is no longer a class",
        f"{image} is not labelled, and typo is no longer a class",
    ):
        press(page, "Undo")
        expect(page.locator("#saved")).to_have_text(f"Undone: {undone}")
    expect(page.locator("#tally")).to_contain_text("in 1 of 3 classes")
    assert saved() == good


def test_a_training_that_fails_or_is_stopped_goes_on_from_its_checkpoint(page, project, monkeypatch):
    write_labels(some_of_each(3))
    Path("tiny.toml").write_text(f"{Path('tiny.toml').read_text()}\ncheckpoint_seconds = 0")
    steps, step, closing, close = [], Loop.step, threading.Event(), Job.close

    def troubled(self, number):
        steps.append(number)
        if steps == [0, 1, 2]:
            raise MemoryError
        if steps[3:] == [2, 3]:
            closing.wait(60)
        step(self, number)

    monkeypatch.setattr(Loop, "step", troubled)
    monkeypatch.setattr(Job, "close", lambda self: (threading.Timer(0.2, closing.set).start(), close(self)))
    with labelling(page):
        press(page, "Train the model")
        expect(page.locator("#status")).to_contain_text(re.compile(r"Out of memory.*kept in ./runs/.* MB"))
        press(page, "Train the model")
        expect(page.locator("#status")).to_contain_text(re.compile(r"Training… \d+ s left"))
    with labelling(page):
        expect(page.locator("#status")).to_contain_text("kept in")
        press(page, "Train the model")
        expect(page.locator("#status")).to_have_text(
            re.compile(r"Trained with 9 labels.*onnx\.$"), timeout=120_000
        )
    assert (steps, len(list(Path().glob("runs/*/run.json")))) == ([0, 1, 2, 2, 3, 4, 5], 1)


def test_a_training_that_is_cancelled_as_it_exports_leaves_nothing(page, project, monkeypatch):
    write_labels(some_of_each(3))
    go_on, export = threading.Event(), training.export
    monkeypatch.setattr(training, "export", lambda *given, **more: go_on.wait(60) and export(*given, **more))
    with labelling(page):
        press(page, "Train the model")
        expect(page.locator("#status")).to_contain_text("Exporting")
        press(page, "Cancel")
        expect(page.locator("#status")).to_contain_text("Cancelling")
        go_on.set()
        expect(page.locator("#status")).to_have_text("Cancelled.")
    assert not list(Path("runs").iterdir())


def test_a_label_file_that_excel_holds_stops_no_round_and_loses_no_answer(page, project):
    write_labels({"red0.png": "red"})
    with ExitStack() as excel:
        excel.enter_context(held_open("labels.csv"))
        with labelling(page):
            name = shown(page)
            page.keyboard.press("0")
            expect(page.locator("#label-problem")).to_contain_text(re.compile("1 not saved yet.*Excel"))
            excel.close()
            expect_tally(page, 2)
    assert saved() == {"red0.png": "red", name: "_unknown"}
    assert sum(bool(row["guess"]) for row in read_csv("labels.csv")) == 9
