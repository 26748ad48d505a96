"""The app, in real Chromium."""

import os
import re
import shutil
import socket
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from bvcr_export import export
from helpers import COLOURS, command, parse_csv, read_csv, save_noisy, script, train_tiny

HOSTILE_CLASS = "<img src=x onerror=document.title=1>${document.title=2}{{3}}"


@contextmanager
def serving(model, scratch, **environment):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    arguments = [script("bvcr-app"), f"--model={model}", f"--port={port}"]
    environment = os.environ | {"TMPDIR": str(scratch)} | environment
    with subprocess.Popen(
        arguments, stderr=subprocess.PIPE, text=True, env=environment, cwd=scratch
    ) as process:
        try:
            yield next(re.search(r"http\S+", line)[0] for line in process.stderr if "Serving" in line)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def hostile_model(domains, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    shutil.copytree(domains, folder / "data")
    for domain in (folder / "data").iterdir():
        (domain / "green").rename(domain / HOSTILE_CLASS)
    return export(
        folder / "model.onnx", train_tiny(data=folder / "data", out=folder / "run"), quiet=True
    ).path


@pytest.fixture(scope="module")
def url(hostile_model):
    with serving(hostile_model, hostile_model.parent) as address:
        yield address


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        installed = (
            shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
        )
        if not installed and not Path(playwright.chromium.executable_path).exists():
            assert not os.environ.get("CI"), "CI must install Chromium"
            pytest.skip("no Chromium: install it, or run `playwright install chromium`")
        browser = playwright.chromium.launch(executable_path=installed)
        expect.set_options(timeout=30_000)
        yield browser.new_page()
        browser.close()


def upload(page, url, files):
    page.goto(url)
    page.locator("input[type=file]").set_input_files(files)
    expect(page.locator(".card")).to_have_count(len(files))


def test_many_uploads_get_the_commands_answers_and_nothing_leaves_the_machine(page, url, hostile_model):
    for seed, (name, rgb) in enumerate(COLOURS.items()):
        save_noisy(Path(f"{name}.png"), rgb, seed)
    Image.new("RGBA", (30, 30), (200, 50, 40, 180)).save("see-through.png")
    Path("broken.jpg").write_text("not a picture")
    files = sorted(os.listdir())
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    upload(page, url, files)

    expected = parse_csv(command("bvcr-predict", *files, f"--model={hostile_model}", "--top-k=3").stdout)
    for row in expected:
        card = page.locator(".card", has_text=row["path"])
        if row["error"]:
            expect(card).to_contain_text(row["error"])
        else:
            expect(card.locator(".name")).to_have_text([row["label"], row["label_2"], row["label_3"]])
            bar, full = (card.locator(part).first.bounding_box()["width"] for part in (".bar", ".guess"))
            assert bar / full == pytest.approx(float(row["confidence"]), abs=0.01)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    assert read_csv(download.value.path()) == expected
    assert page.title() == "bvcr"
    assert url.startswith("http://127.0.0.1:")
    assert [request for request in requests if not request.startswith((url, "data:", "blob:"))] == []


def test_one_upload_then_clearing_it(page, url):
    upload(page, url, [save_noisy(Path("one.png"), COLOURS["red"], 0)])
    expect(page.locator(".card .name").first).to_have_text("red")
    page.get_by_role("button", name="Clear").click()
    expect(page.locator(".card")).to_have_count(0)
    expect(page.get_by_role("button", name="Download CSV")).to_be_hidden()


def test_it_serves_no_file_from_its_folder(url, hostile_model):
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(f"{url}gradio_api/file={hostile_model}")


def test_a_password_guards_the_page_and_uploads_go_when_it_stops(page, model_file, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    with serving(model_file, scratch, BVCR_PASSWORD="secret") as url:
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(f"{url}config")
        assert page.request.post(f"{url}login", form={"username": "me", "password": "secret"}).ok
        upload(page, url, [save_noisy(Path("private.png"), COLOURS["red"], 0)])
        assert list(scratch.rglob("private.png"))
    assert not list(scratch.rglob("private.png"))


def test_listening_beyond_loopback_needs_a_password():
    result = command("bvcr-app", "--host=0.0.0.0", "--model=absent.onnx")
    assert result.returncode == 2
    assert "BVCR_PASSWORD" in result.stderr
