"""From no labels to a served model, in real Chromium."""

import re
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from playwright.sync_api import expect

from bvcr import Classifier
from helpers import COLOURS, command, flat_pile, read_csv, save_noisy, serving, write_tiny_config


def saved_labels():
    return {Path(row["path"]).name: row["label"] for row in read_csv("labels.csv") if row["label"]}


def act(page, action):
    """Returns the name of the image that was acted on."""
    name = page.locator("#offer .file").inner_text()
    action()
    expect(page.locator("#offer")).not_to_contain_text(name)
    return name


def adapt(page, outcome):
    page.get_by_role("button", name="Adapt", exact=True).click()
    expect(page.locator("#status")).to_contain_text(outcome, timeout=120_000)


def classify_red(page):
    page.get_by_role("tab", name="Classify").click()
    page.locator("#upload input[type=file]").set_input_files(save_noisy(Path("new.png"), COLOURS["red"], 9))


def test_the_whole_journey(page, domains, tmp_path):
    flat_pile(domains / "field", Path("pile"))
    flags = [f"--source={domains / 'studio'}", "--target=pile", f"--config={write_tiny_config()}"]
    with serving(tmp_path, *flags) as url:
        page.goto(url)
        expect(page.locator("#offer")).to_contain_text("0 labelled, in 0 of 3 classes. 9 to go")
        assert saved_labels() == {}
        classify_red(page)
        expect(page.get_by_text("There is no model yet. Label some images")).to_be_visible()
        page.get_by_role("tab", name="Label and adapt").click()

        expected = {}
        second_guess = page.locator("#key-2").inner_text()
        mistaken = act(page, lambda: page.keyboard.press("2"))
        assert saved_labels() == {mistaken: second_guess}
        act(page, lambda: page.keyboard.press("u"))
        assert saved_labels() == {}
        assert act(page, lambda: page.keyboard.press("s")) == mistaken

        page.get_by_label("Another class").click()
        colour = re.match("[a-z]+", page.locator("#offer .file").inner_text())[0]
        expected[act(page, page.get_by_role("option", name=colour).click)] = colour
        skipped = act(page, lambda: page.keyboard.press("s"))  # The keys work again at once.
        act(page, lambda: page.keyboard.press("u"))
        expect(page.locator("#offer .file")).to_have_text(skipped)
        page.reload()  # Closing the tab loses nothing.
        expect(page.locator("#offer")).to_contain_text("1 labelled, in 1 of 3 classes. 7 to go")
        for _ in range(7):
            colour = re.match("[a-z]+", page.locator("#offer .file").inner_text())[0]
            expected[act(page, page.get_by_role("button", name=colour).click)] = colour
        assert saved_labels() == expected

        Path("model.onnx").write_text("an earlier model")
        adapt(page, "Adapted with 8 labels")
        expect(page.locator(".model summary")).to_contain_text("3 classes, estimated accuracy")
        assert Classifier().card.provenance["images"]["labeled"] == 8
        assert [file.read_text() for file in Path().glob("runs/*/replaced.onnx")] == ["an earlier model"]

        good = Path("model.onnx").read_bytes()
        settings = Path("tiny.toml").read_text()
        Path("tiny.toml").write_text(f"{settings}\nhead_learning_rate = 1e9")
        adapt(page, re.compile("diverged.*earlier model is still in use"))
        assert Path("model.onnx").read_bytes() == good
        page.reload()
        classify_red(page)
        expect(page.locator(".card .name").first).to_have_text("red")

        # A row that points outside the target is never shown.
        with open("labels.csv", "a") as file:
            file.write(f"{Path('new.png').absolute()},\n")
        page.reload()
        page.get_by_role("button", name="Suggest more").click()
        expect(page.locator("#offer")).to_contain_text("8 labelled, in 3 of 3 classes. 9 to go")
        for path in ("labels.csv", "pile/red0.png"):
            with pytest.raises(urllib.error.HTTPError, match="403"):
                urllib.request.urlopen(f"{url}gradio_api/file={Path(path).absolute()}")
        with pytest.raises(urllib.error.HTTPError, match="400"):
            urllib.request.urlopen(urllib.request.Request(url, headers={"Host": "other.invalid"}))


def test_labelling_needs_both_folders():
    result = command("bvcr-app", "--target=pile")
    assert result.returncode == 2
    assert "both --source and --target" in result.stderr
