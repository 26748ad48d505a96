"""The app, in real Chromium."""

import base64
import codecs
import itertools
import json
import os
import re
import shutil
import threading
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect

from bvcr import Classifier
from bvcr_export import export
from helpers import (
    COLOURS,
    HOSTILE_NAME,
    app_in_a_thread,
    command,
    free_port,
    parse_csv,
    read_csv,
    save_noisy,
    server_process,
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
    return export(folder / "model.onnx", run, quiet=True).path


@pytest.fixture(scope="module")
def url(hostile_model):
    with serving(hostile_model.parent, f"--model={hostile_model}") as address:
        yield address


def visit(page, url):
    page.goto(url)
    expect(page.locator("#model")).to_contain_text("classes")


def choose(page, files):
    page.get_by_label("Choose images").set_input_files(files)


def upload(page, url, files, unreadable=0):
    visit(page, url)
    choose(page, files)
    expect(page.locator("#count")).to_have_text(f"{len(files) - unreadable} of {len(files)} classified.")


def reds(count):
    return [save_noisy(Path(f"red{number:03}.png"), COLOURS["red"], number, 0.3) for number in range(count)]


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    return download.value.path()


def drop(page, *paths):
    """As the desktop does it, so that a folder arrives as one."""
    data = {"items": [], "files": [str(Path(path).absolute()) for path in paths], "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 300, "y": 200, "data": data})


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
    Image.new("RGB", (30, 30)).save("blank.png")
    files = sorted(os.listdir())
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    upload(page, url, files, unreadable=1)

    expected = parse_csv(command("bvcr-predict", *files, f"--model={hostile_model}", "--top-k=3").stdout)
    for row in expected:
        card = page.locator(".card", has_text=row["path"])
        if row["error"]:
            expect(card).to_have_count(0)
            expect(page.locator("#failures")).to_contain_text(f"{row['path']}: {row['error']}")
        else:
            expect(card.locator(".mark", has_text="None of these")).to_have_count(
                int(row["unknown"] == "true")
            )
            expect(card.locator(".name")).to_have_text([row["label"], row["label_2"], row["label_3"]])
            bar, full = (card.locator(part).first.bounding_box()["width"] for part in (".bar", ".guess"))
            assert bar / full == pytest.approx(float(row["confidence"]), abs=0.01)
    assert read_csv(downloaded(page)) == expected
    assert (expected[0]["path"], expected[0]["unknown"]) == ("blank.png", "true")
    reply = post(url, Path("blank.png").read_bytes())[1]
    assert (reply["unknown"], reply["verdict"]) == (True, "unknown")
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
        page.goto(url)
        for typed in ("wrong", "secret"):
            page.get_by_label("password").fill(typed)
            page.keyboard.press("Enter")
            expect(page.locator("body")).to_contain_text(
                "3 classes" if typed == "secret" else "not the password"
            )
        upload(page, url, [save_noisy(Path("private.png"), COLOURS["red"], 0)])
        assert Path("private.png").read_bytes() in [
            x.read_bytes() for x in scratch.glob("*/*") if x.is_file()
        ]

        page.context.add_cookies([cookie | {"value": "stale"} for cookie in page.context.cookies()])
        page.get_by_label("Your session has ended").fill("secret")
        page.keyboard.press("Enter")
        expect(page.locator(".card .file")).to_have_text("private.png")
    assert not list(scratch.glob("bvcr-app-*"))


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

    marked = {
        "None of these": [answer for answer in answers if answer.unknown],
        "Models disagree": [
            answer for answer in answers if answer.opinions[0].label != answer.opinions[1].label
        ],
        "Uncertain": [answer for answer in answers if answer.verdict() == "uncertain"],
    }
    assert 0 < len(marked["None of these"]) < len(answers)
    for mark, expected in marked.items():
        page.get_by_label("Show").select_option(mark)
        expect(page.locator(".card .file")).to_have_text([answer.path for answer in expected])
        expect(page.locator(".mark", has_text=mark)).to_have_count(len(expected))
    page.get_by_label("Show").select_option("None of these")
    page.locator("#class-filter").select_option(label="red")
    red = [answer.path for answer in marked["None of these"] if answer.label == "red"]
    expect(page.locator(".card .file")).to_have_text(red)

    drop(page, save_noisy(Path("more.png"), COLOURS["blue"], 0, 0.3))  # The filters stay.
    expect(page.locator("#count")).to_have_text(f"41 of 41 classified. {len(red)} match the filters.")


def test_pasting_dropping_and_the_webcam_add_to_one_batch(page, url):
    visit(page, url)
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
    for name in ("shots/a.png", "shots/deeper/a.png", "shots/.DS_Store", "shots/Thumbs.db"):
        save_noisy(Path(name), COLOURS["red"], 0)
    drop(page, "shots")
    expect(page.locator(".card")).to_have_count(4)
    page.get_by_role("button", name="Use the webcam").click()
    page.get_by_role("button", name="Click to Access Webcam").click()
    page.wait_for_function("document.querySelector('video')?.currentTime > 0")
    page.get_by_role("button", name="capture photo").click()
    names = ["image.png", "image (2).png", "shots/a.png", "shots/deeper/a.png", "webcam.png"]
    expect(page.locator(".card .file")).to_have_text(names)
    expect(page.locator(".card").last.locator(".name").first).to_have_text(HOSTILE_NAME)  # The fake is green.


def test_names_are_kept_and_one_oversized_file_costs_no_other(page, url):
    names = ["Screenshot 9.41.02\u202fAM.png", "wow!.jpg", "=cmd().png", "café 👩\u200d🔬.png", "<b>&#.png"]
    with open("huge.png", "wb") as huge:
        huge.truncate(201 * 1024**2)
    upload(
        page, url, ["huge.png", *(save_noisy(Path(name), COLOURS["red"], 0) for name in names)], unreadable=1
    )
    assert page.locator(".card .file").all_text_contents() == names
    expect(page.locator("#failures")).to_contain_text("huge.png: larger than the limit of 200 MB")
    table = downloaded(page)
    assert table.read_bytes().startswith(codecs.BOM_UTF8)
    assert [row["path"] for row in read_csv(table)] == ["huge.png", *(x.replace("=", "'=") for x in names)]


def test_a_batch_outlasts_a_network_cut_and_a_reload(page, url):
    visit(page, url)
    page.context.set_offline(True)
    choose(page, reds(70))
    expect(page.locator("#classify-problem")).to_contain_text("cannot be reached")
    page.context.set_offline(False)
    expect(page.locator("#count")).to_have_text("70 of 70 classified.")
    expect(page.locator("#classify-problem")).to_be_hidden()
    page.reload()
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".card .file")).to_have_text([file.name for file in reds(70)])


def test_answers_come_as_they_are_ready_and_only_a_whole_batch_is_downloaded(page, model_file, monkeypatch):
    go_on, predict, calls = threading.Event(), Classifier.predict, []

    def slow(self, files, **options):
        assert not calls or go_on.wait(60)
        calls.extend(files)
        return predict(self, files, **options)

    monkeypatch.setattr(Classifier, "predict", slow)
    with app_in_a_thread(model=model_file) as url:
        upload(page, url, reds(1))
        choose(page, reds(3))
        expect(page.locator("#count")).to_have_text("1 of 4 classified.")
        expect(page.get_by_role("button", name="Download CSV")).to_be_disabled()
        go_on.set()
        assert len(read_csv(downloaded(page))) == len(calls) == 4

        monkeypatch.setattr("bvcr_app.classifying.batches.IDLE_SECONDS", 0)
        expect(page.locator("#classify-problem")).to_contain_text("no longer here")
        expect(page.get_by_role("button", name="Download CSV")).to_be_hidden()


def test_failures_keep_their_colour_in_the_dark(page, url):
    Path("broken.jpg").write_text("not a picture")
    page.emulate_media(color_scheme="dark")
    upload(page, url, ["broken.jpg"], unreadable=1)
    expect(page.locator("body")).to_have_class(re.compile("dark"))
    colour = page.locator("#failures summary").evaluate("summary => getComputedStyle(summary).color")
    red, green, blue = map(int, re.findall(r"\d+", colour))
    assert red > 200 and red - max(green, blue) > 60


@pytest.mark.parametrize(("variable", "scheme"), [("http_proxy", "http"), ("ALL_PROXY", "socks5")])
def test_it_starts_behind_a_proxy(model_file, tmp_path, variable, scheme):
    proxy = {variable: f"{scheme}://127.0.0.1:{free_port()}", "no_proxy": "example.test", "NO_PROXY": ""}
    with serving(tmp_path, f"--model={model_file}", **proxy) as url:
        assert urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).status == 200


def test_files_that_are_still_being_sent_are_counted_and_hold_back_the_download(page, url):
    visit(page, url)
    held, numbers = [], itertools.count()
    page.route(
        "**/batch/files/*", lambda route: route.continue_() if next(numbers) < 4 else held.append(route)
    )
    choose(page, reds(32))
    expect(page.locator("#count")).to_have_text("4 of 32 classified.")
    expect(page.get_by_role("button", name="Download CSV")).to_be_disabled()
    page.unroute("**/batch/files/*")
    expect(page.locator("#count")).to_have_text("32 of 32 classified.")
    assert len(read_csv(downloaded(page))) == 32


def test_signing_in_leads_back_to_the_page_that_was_asked_for(page, model_file, tmp_path):
    with server_process("bvcr-serve", tmp_path, f"--model={model_file}", BVCR_PASSWORD="secret") as (_, url):
        page.goto(f"{url}api/model")
        for typed, shown in (("wrong", "not the password"), ("secret", '"classes"')):
            page.get_by_label("password").fill(typed)
            page.keyboard.press("Enter")
            expect(page.locator("body")).to_contain_text(shown)
        assert page.url == f"{url}api/model"
