"""bvcr-serve, as a real process."""

import asyncio
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from unittest.mock import Mock

import httpx
import jsonschema
import onnx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.exceptions import HTTPException
from starlette.requests import Request

from bvcr import BvcrError, Classifier
from bvcr.files import file_digest
from bvcr.parallel import worker_count
from bvcr.serving import intake, served
from bvcr.serving.batcher import Batcher
from bvcr.serving.served import Loaded
from helpers import CHECKOUT, COLOURS, app_in_a_thread, command, free_port, save_noisy, server_process


def client_of(url, **options):
    """It checks each reply against the server's own description."""

    def check(response):
        operation = description["paths"][response.url.path][response.request.method.lower()]
        kind = response.headers["content-type"].partition(";")[0]
        schema = operation["responses"][str(response.status_code)]["content"][kind]["schema"]
        body = json.loads(response.read()) if kind == "application/json" else response.read().decode()
        jsonschema.Draft202012Validator(schema | {"components": description["components"]}).validate(body)

    options |= {"trust_env": False, "verify": False}  # Loading certificates is slow, and this is plain HTTP.
    description = httpx.get(f"{url}openapi.json", **options).json()
    return httpx.Client(base_url=url, timeout=60, event_hooks={"response": [check]}, **options)


def started(folder, model, *flags, **environment):
    return server_process("bvcr-serve", folder, f"--model={model}", *flags, **environment)


@pytest.fixture(scope="module")
def client(model_file, tmp_path_factory):
    with started(tmp_path_factory.mktemp("serve"), model_file) as (_, url), client_of(url) as opened:
        yield opened


@pytest.fixture
def red():
    return save_noisy(Path("photo.jpg"), COLOURS["red"], 0, 0.3).read_bytes()


def metric(client, name, **labels):
    families = text_string_to_metric_families(client.get("metrics").text)
    return sum(x.value for family in families for x in family.samples if (x.name, x.labels) == (name, labels))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def half_sent(url, body):
    """A request whose last byte is still to come."""
    connection = socket.create_connection(("127.0.0.1", httpx.URL(url).port))
    head = f"POST /api/classify HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    connection.sendall(head.encode() + body[:-1])
    return connection


def test_the_probes_the_card_and_the_page(client, model_file):
    assert [client.get(path).json() for path in ("health", "ready")] == [
        {"status": "ok"},
        {"status": "ready"},
    ]
    card = client.get("api/model").json()
    assert (card["sha256"], card["classes"]) == (file_digest(model_file), list(COLOURS))
    page = httpx.get(client.base_url, follow_redirects=True, trust_env=False).text
    assert "POST /api/classify" in page and "min_confidence" in page
    assert "http" not in page.replace("http-equiv", "")


def test_64_clients_get_their_own_answers_and_bad_bodies_a_message(client, model_file, domains):
    files = sorted(domains.glob("*/*/*")) * 2
    bodies = [file.read_bytes() if number % 10 else b"not a picture" for number, file in enumerate(files)]
    before = metric(client, "bvcr_requests_total", status="422")
    replies = [None] * len(bodies)

    def ask(first):
        with client_of(client.base_url) as own:
            replies[first::64] = [own.post("api/classify", content=body) for body in bodies[first::64]]

    with ThreadPoolExecutor(64) as clients:
        list(clients.map(ask, range(64)))
    for reply, expected in zip(replies, Classifier(model_file).predict(bodies), strict=True):
        if expected.error:
            assert (reply.status_code, reply.json()) == (422, {"error": expected.error})
        else:
            assert reply.json()["label"] == expected.label
            assert reply.json()["confidence"] == pytest.approx(expected.confidence, abs=1e-5)
    assert metric(client, "bvcr_requests_total", status="422") - before == len(files) // 10
    assert metric(client, "bvcr_queue_images") == 0


def test_a_bad_image_in_a_form_fails_only_its_own_entry(client, red):
    files = [("image", ("é.jpg", red)), ("image", ("bad.jpg", b"junk")), ("other", ("é.jpg", red))]
    results = client.post("api/classify?top_k=2&min_confidence=1", files=files).json()["results"]
    assert [(x["name"], x.get("label")) for x in results] == [
        ("é.jpg", "red"),
        ("bad.jpg", None),
        ("é.jpg", "red"),
    ]
    assert (len(results[0]["top"]), results[0]["verdict"]) == (2, "uncertain")
    assert client.post("api/classify?top_k=99&min_confidence=0", content=red).json()["verdict"] == "sure"


@pytest.mark.parametrize(
    ("query", "form", "message"),
    [
        ("topk=2", None, "no parameter 'topk'"),
        ("top_k=0", None, "top_k"),
        ("min_confidence=70", None, "min_confidence"),
        ("min_confidence=nan", None, "min_confidence"),
        ("", {"top_k": "2"}, "Parameters go in the URL"),
    ],
)
def test_a_wrong_parameter_is_refused(client, red, query, form, message):
    reply = client.post(f"api/classify?{query}", files={"image": red}, data=form)
    assert (reply.status_code, message in reply.json()["error"]) == (400, True)


def test_the_documented_examples(client, red):
    shutil.copy("photo.jpg", "other.png")
    examples = re.findall(r"^curl .*", (CHECKOUT / "docs/serving.md").read_text(), re.MULTILINE)
    one, many = (
        json.loads(
            subprocess.check_output(x.replace("http://127.0.0.1:8000/", str(client.base_url)), shell=True)
        )
        for x in examples
    )
    assert [x["label"] for x in (one, *many["results"])] == ["red"] * 3


def test_a_full_queue_refuses_and_sigterm_finishes_what_it_has(model_file, tmp_path, red):
    with (
        started(tmp_path, model_file, "--queue=3") as (process, url),
        client_of(url) as client,
        ExitStack() as sockets,
    ):
        assert client.post("api/classify", files=[("image", red)] * 4).status_code == 400
        waiting = [sockets.enter_context(half_sent(url, red)) for _ in range(3)]
        wait_until(lambda: metric(client, "bvcr_queue_images") == 3)
        refused = client.post("api/classify", content=red)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        waiting.pop().close()
        wait_until(lambda: client.post("api/classify", content=red).status_code == 200)

        process.terminate()
        with pytest.raises(httpx.TransportError):
            wait_until(lambda: not client.get("health"))
        for connection in waiting:
            connection.sendall(red[-1:])
            assert b'"label": "red"' in connection.makefile("rb").read()
        assert process.wait(60) == 0
        assert "Traceback" not in process.stderr.read()


def test_a_replaced_model_takes_over_and_a_damaged_one_does_not(model_file, tmp_path, red):
    renamed = onnx.load(model_file)
    renamed.metadata_props[0].value = renamed.metadata_props[0].value.replace('"red"', '"ruby"')
    shutil.copy(model_file, "model.onnx")
    with (
        started(tmp_path, "model.onnx") as (process, url),
        ThreadPoolExecutor(8) as pool,
    ):

        def ask_until_renamed(_):
            seen = {}
            with client_of(url) as client:
                while "ruby" not in seen:
                    reply = client.post("api/classify", content=red).raise_for_status()
                    seen[reply.json()["label"]] = reply.headers["x-model-sha256"]
            return seen

        clients = pool.map(ask_until_renamed, range(8), timeout=60)
        try:
            Path("model.onnx").write_bytes(model_file.read_bytes()[:1000])
            assert "The earlier model is still in use" in process.stderr.readline()
        finally:
            onnx.save(renamed, "model.onnx")
        assert list(clients) == [{"red": file_digest(model_file), "ruby": file_digest("model.onnx")}] * 8


def test_the_password_guards_all_but_the_probes(model_file, tmp_path, red):
    assert "BVCR_PASSWORD" in command("bvcr-serve", "--host=0.0.0.0", "--model=absent.onnx").stderr
    with (
        started(tmp_path, model_file, BVCR_PASSWORD="sécret") as (_, url),
        client_of(url, auth=("", "sécret")) as client,
    ):
        assert client.post("api/classify", content=red).status_code == 200
        for auth in (None, ("", "wrong")):
            paths = ("health", "ready", "metrics", "api/model")
            assert [client.get(path, auth=auth).status_code for path in paths] == [200, 200, 401, 401]
            assert client.post("api/classify", content=red, auth=auth).status_code == 401


def test_a_port_in_use_and_a_missing_model_are_explained(client, model_file):
    assert (
        "already in use"
        in command("bvcr-serve", f"--port={client.base_url.port}", f"--model={model_file}").stderr
    )
    assert "No model at model.onnx" in command("bvcr-serve").stderr


@pytest.mark.parametrize(
    ("limit", "value", "status"),
    [("MAX_UPLOAD_BYTES", 250, 413), ("QUEUE_BYTES", 250, 503), ("SILENT_SECONDS", 0, 408)],
)
def test_a_body_of_no_stated_length_is_held_to_the_limits(monkeypatch, limit, value, status):
    async def endless():
        await asyncio.sleep(0.001)
        return {"type": "http.request", "body": bytes(100), "more_body": True}

    monkeypatch.setattr(intake, limit, value)
    door = intake.Intake(4)
    with pytest.raises(HTTPException) as refusal, door.place() as share:
        asyncio.run(door.read(Request({"type": "http", "headers": []}, endless), share))
    assert (refusal.value.status_code, door.held) == (status, intake.Held())


def test_images_that_wait_share_a_batch():
    go_on, sizes = threading.Event(), []
    model = Loaded(Mock(batch_size=4, predict_batch=lambda images, _: go_on.wait(60) and images), "")
    with closing(Batcher(sizes.append)) as batcher:
        for count in range(1, worker_count() + 1):
            batcher.submit(model, b"keeps a thread busy", 1)
            wait_until(lambda count=count: len(sizes) == count)
        answers = [batcher.submit(model, bytes([number]), 1) for number in range(40)]
        go_on.set()
        assert [answer.result(60) for answer in answers] == [bytes([number]) for number in range(40)]
    assert max(sizes) == 4


def test_a_cut_form_is_refused_and_every_refusal_is_counted(model_file, tmp_path, red):
    form = httpx.Request("POST", "/", files=[("image", red)] * 2)
    whole, kind = form.read(), {"content-type": form.headers["content-type"]}
    with (
        started(tmp_path, model_file, "--workers=1", BVCR_PASSWORD="a") as (_, url),
        client_of(url, auth=("", "a")) as client,
    ):
        assert len(client.post("api/classify", content=whole, headers=kind).json()["results"]) == 2
        for lost in (10, 1000):
            assert (
                "cut short"
                in client.post("api/classify", content=whole[:-lost], headers=kind).json()["error"]
            )
        assert client.post("api/classify", content=b"junk", headers=kind).status_code == 400
        client.post("api/classify?topk=1", content=red)
        client.post("api/classify", content=red, auth=None)
        assert [metric(client, "bvcr_requests_total", status=x) for x in ("200", "400", "401")] == [1, 4, 1]


def test_a_large_form_needs_no_temporary_folder_and_a_crash_is_counted(model_file, red, monkeypatch):
    with app_in_a_thread(model_file) as url, client_of(url) as client:
        monkeypatch.setattr(tempfile, "tempdir", "/absent")
        reply = client.post("api/classify", files={"image": red + bytes(3_000_000)})
        assert reply.json()["results"][0]["label"] == "red"
        monkeypatch.setattr(Classifier, "predict_batch", Mock(side_effect=RuntimeError))
        assert client.post("api/classify", content=red, headers={"Connection": "close"}).status_code == 500
        assert metric(client, "bvcr_requests_total", status="500") == 1


def test_the_watcher_outlasts_any_failure_and_says_what_has_changed(model_file, monkeypatch, capsys):
    monkeypatch.setattr(served, "_SECONDS_BETWEEN_LOOKS", 0.01)
    renamed, model = onnx.load(model_file), served.Served(Path(shutil.copy(model_file, "model.onnx")), "cpu")
    renamed.metadata_props[0].value = renamed.metadata_props[0].value.replace('"red"', '"ruby"')
    on_the_cpu = Classifier(renamed.SerializeToString())
    on_the_cpu.fallback = "Using the CPU, as the GPU is full."
    monkeypatch.setattr(
        served, "Classifier", opening := Mock(side_effect=[KeyError(), MemoryError(), on_the_cpu])
    )
    with model.watched():
        os.utime("model.onnx", (1, 1))
        wait_until(lambda: opening.called)
        os.utime("model.onnx", (2, 2))
        wait_until(lambda: model.classifier is on_the_cpu)
    failed, short, new = capsys.readouterr().err.splitlines()
    assert "earlier model is still in use" in failed and "not enough memory" in short
    assert re.search("the GPU is full.*adds ruby.*lacks red", new)


def test_a_model_that_opens_and_gives_no_numbers_does_not_take_over(model_file):
    broken, model = onnx.load(model_file), served.Served(Path(shutil.copy(model_file, "model.onnx")), "cpu")
    largest = max((x for x in broken.graph.initializer if x.data_type == 1), key=lambda x: len(x.raw_data))
    largest.raw_data = b"\xff" * len(largest.raw_data)
    onnx.save(broken, "model.onnx")
    with pytest.raises(BvcrError, match="not numbers"):
        model.refresh()
    assert model.loaded.digest == file_digest(model_file)


def test_memory_is_given_back_once_the_old_model_has_no_user(model_file, monkeypatch):
    monkeypatch.setattr(served, "_SECONDS_BETWEEN_LOOKS", 0.01)
    model = served.Served(Path(shutil.copy(model_file, "model.onnx")), "cpu")
    old, gone = weakref.ref(model.classifier), []
    monkeypatch.setattr(served, "_give_back_memory", lambda: gone.append(old() is None))
    with model.watched():
        os.utime("model.onnx", (1, 1))
        wait_until(lambda: True in gone)


def test_the_dockerfiles_health_check_passes_a_proxy_by(client):
    lines = (CHECKOUT / "Dockerfile").read_text()
    assert re.search(r"^USER \d+:\d+$", lines, re.MULTILINE)
    _, *arguments = json.loads(re.search(r"^HEALTHCHECK .*CMD (.*)", lines, re.MULTILINE)[1])
    environment = {"http_proxy": f"http://127.0.0.1:{free_port()}"}
    for port, status in ((client.base_url.port, 0), (free_port(), 1)):
        check = [sys.executable, *(x.replace("8000", str(port)) for x in arguments)]
        assert subprocess.run(check, env=environment, capture_output=True).returncode == status
