"""The app, in real Chromium."""

import base64
import json
import os
import re
import shutil
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from bvcr import Classifier
from bvcr.train.models.tensor_files import read_tensors, write_tensors
from bvcr_export import export
from helpers import (
    CHECKOUT,
    COLOURS,
    HOSTILE_NAME,
    command,
    free_port,
    parse_csv,
    read_csv,
    save_noisy,
    serving,
    train_tiny,
)


@pytest.fixture(scope="module")
def hostile_model(domains, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    shutil.copytree(domains, folder / "data")
    for domain in (folder / "data").iterdir():
        (domain / "green").rename(domain / HOSTILE_NAME)
    run = train_tiny(data=folder / "data", out=folder / "run")
    weights = read_tensors(run.weights_file)
    weights["temperature"] *= 0.4  # A random backbone is sure of nothing, and the page should see both kinds.
    write_tensors(run.weights_file, weights)
    return export(folder / "model.onnx", run, quiet=True).path


@pytest.fixture(scope="module")
def url(hostile_model):
    with serving(hostile_model.parent, f"--model={hostile_model}") as address:
        yield address


def upload(page, url, files):
    page.goto(url)
    page.locator("#upload input[type=file]").set_input_files(files)
    expect(page.locator(".card")).to_have_count(len(files))


def post(url, body, **headers):
    try:
        reply = urllib.request.urlopen(urllib.request.Request(f"{url}api/classify", body, headers))
    except urllib.error.HTTPError as error:
        reply = error
    with reply:
        return reply.status, json.load(reply)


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
    with serving(scratch, f"--model={model_file}", BVCR_PASSWORD="secret") as url:
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(f"{url}config")
        image = save_noisy(Path("sent.png"), COLOURS["red"], 0).read_bytes()
        for credentials, status in ((b"", 401), (b"me:wrong", 401), (b"me:secret", 200)):
            assert (
                post(url, image, Authorization=f"Basic {base64.b64encode(credentials).decode()}")[0] == status
            )
        assert page.request.post(f"{url}login", form={"username": "me", "password": "secret"}).ok
        upload(page, url, [save_noisy(Path("private.png"), COLOURS["red"], 0)])
        assert list(scratch.rglob("private.png"))
    assert not list(scratch.rglob("private.png"))


def test_listening_beyond_loopback_needs_a_password():
    result = command("bvcr-app", "--host=0.0.0.0", "--model=absent.onnx")
    assert result.returncode == 2
    assert "BVCR_PASSWORD" in result.stderr


def test_the_gallery_marks_and_filters(page, url, hostile_model):
    # Colours between red and blue, to have some on which the model is unsure.
    files = [save_noisy(Path(f"{x}.png"), (40 + x, 55, 200 - x), x, haze=0.3) for x in range(0, 160, 4)]
    answers = Classifier(hostile_model).predict(files)
    upload(page, url, files)
    first = page.locator(".card").first
    expect(first.locator(".opinion")).to_have_text(
        [f"{name} model: {label}, {share:.0%}" for name, label, share in answers[0].opinions]
    )
    assert [opinion.model for opinion in answers[0].opinions] == ["source", "target"]

    uncertain = [answer for answer in answers if answer.confidence < 0.7]
    disputed = [answer for answer in answers if answer.opinions[0].label != answer.opinions[1].label]
    assert 0 < len(uncertain) < len(answers)
    for mark, marked in (("Models disagree", disputed), ("Uncertain", uncertain)):
        page.get_by_role("radio", name=mark).check()
        expect(page.locator(".card .file")).to_have_text([answer.path for answer in marked])
        expect(page.locator(".mark", has_text=mark)).to_have_count(len(marked))
    page.get_by_label("Class", exact=True).click()
    page.get_by_role("option", name="red (").click()
    expect(page.locator(".card .file")).to_have_text(
        [answer.path for answer in uncertain if answer.label == "red"]
    )


def test_pasting_and_the_webcam(page, url):
    page.goto(url)
    expect(page.locator("#upload input[type=file]")).to_be_attached()
    for colour in ("red", "blue"):
        page.evaluate(
            """bytes => {
                const clipboardData = new DataTransfer();
                clipboardData.items.add(new File([new Uint8Array(bytes)], "image.png", {type: "image/png"}));
                document.dispatchEvent(new ClipboardEvent("paste", {clipboardData}));
            }""",
            list(save_noisy(Path("copied.png"), COLOURS[colour], 0).read_bytes()),
        )
        expect(page.locator(".card").last.locator(".name").first).to_have_text(colour)
    page.get_by_role("button", name="Use the webcam").click()
    page.get_by_role("button", name="Click to Access Webcam").click()
    page.wait_for_function("document.querySelector('video')?.currentTime > 0")
    page.get_by_role("button", name="capture photo").click()
    expect(page.locator(".card .name").first).to_have_text(HOSTILE_NAME)  # Chromium's fake camera is green.


def test_the_documented_curl_example(url):
    (example,) = re.findall(r"^curl .*", (CHECKOUT / "docs/app.md").read_text(), re.MULTILINE)
    save_noisy(Path("photo.jpg"), COLOURS["red"], 0)
    reply = subprocess.check_output(example.replace("http://127.0.0.1:7860/", url), shell=True)
    assert json.loads(reply)["label"] == "red"


def test_sixteen_clients_get_their_own_answers_and_bad_bodies_a_message(url, hostile_model, domains):
    files = sorted(domains.glob("*/*/*"))
    bodies = [
        b"not a picture" if number % 10 == 0 else file.read_bytes() for number, file in enumerate(files)
    ]
    with ThreadPoolExecutor(16) as clients:
        replies = list(clients.map(lambda body: post(url, body), bodies))
    for number, ((status, reply), expected) in enumerate(
        zip(replies, Classifier(hostile_model).predict(files), strict=True)
    ):
        if number % 10:
            assert (status, reply["label"], reply["confidence"]) == (200, expected.label, expected.confidence)
        else:
            assert (status, "not an image" in reply["error"]) == (422, True)
    assert post(url, b"", **{"Content-Length": str(2**30)})[0] == 413
    assert not list(hostile_model.parent.rglob("image"))


@pytest.mark.parametrize(("variable", "scheme"), [("http_proxy", "http"), ("ALL_PROXY", "socks5")])
def test_it_starts_behind_a_proxy(model_file, tmp_path, variable, scheme):
    proxy = {variable: f"{scheme}://127.0.0.1:{free_port()}", "no_proxy": "example.test", "NO_PROXY": ""}
    with serving(tmp_path, f"--model={model_file}", **proxy) as url:
        assert urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).status == 200
