import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import onnx
import pytest
from click.testing import CliRunner
from PIL import Image

from bvcr import BvcrError, Classifier
from bvcr.cli import predict
from bvcr.runtime import sessions
from helpers import COLOURS, command, parse_csv, save_noisy, script


@pytest.fixture(autouse=True)
def _default_model(model_file, _work_in_an_empty_folder):
    shutil.copy(model_file, "model.onnx")


def invoke(*arguments):
    return CliRunner().invoke(predict.main, list(map(str, arguments)), catch_exceptions=False)


def test_every_file_gets_a_row_and_a_bad_one_does_not_stop_the_rest():
    odd_name = os.fsdecode(b"in/\xff.png")
    for seed, (name, colour) in enumerate(
        {"in/a.png": "red", "in/c/d.png": "blue", odd_name: "green"}.items()
    ):
        save_noisy(Path(name), COLOURS[colour], seed)
    Path("in/b.jpg").touch()
    result = command("bvcr-predict", "in", "absent.png", "--device=cpu")
    assert result.returncode == 1
    assert "on cpu" in result.stderr
    assert [(row["path"], row["label"], row["error"]) for row in parse_csv(result.stdout)] == [
        ("in/a.png", "red", ""),
        ("in/b.jpg", "", "empty file"),
        ("in/c/d.png", "blue", ""),
        (odd_name, "green", ""),
        ("absent.png", "", "No such file or directory"),
    ]


def test_top_k_and_min_confidence_in_json_lines(domains):
    expected = Classifier().predict(domains / "field")
    threshold = sorted(answer.confidence for answer in expected)[10]
    result = invoke(domains / "field", "--top-k=9", f"--min-confidence={threshold}", "--output=out/all.jsonl")
    assert (result.exit_code, result.stdout) == (0, "")
    rows = [json.loads(line) for line in Path("out/all.jsonl").read_text().splitlines()]
    assert [row["uncertain"] for row in rows] == [answer.confidence < threshold for answer in expected]
    assert [(row["label"], row["label_2"], row["label_3"]) for row in rows] == [
        tuple(label for label, _ in answer.top) for answer in expected
    ]
    assert "label_4" not in rows[0]


def test_answers_do_not_depend_on_the_batch_or_on_how_the_image_is_given(domains):
    paths = sorted(domains.glob("field/*/*1.png"))
    alone = [Classifier(batch_size=1).predict(path)[0].confidence for path in paths]
    together = Classifier(batch_size=4).predict(map(Image.open, paths))
    assert [answer.confidence for answer in together] == pytest.approx(alone, abs=1e-5)


def test_names_stay_text_in_a_spreadsheet():
    save_noisy(Path("=cmd.png"), COLOURS["red"], 0)
    save_noisy(Path("a;=1.png"), COLOURS["red"], 0)
    lines = invoke("=cmd.png", "a;=1.png").stdout.splitlines()
    assert lines[1].startswith("'=cmd.png,red,")
    assert lines[2].startswith('"a;=1.png","red"')


def test_a_terminal_gets_a_table_with_names_as_text():
    save_noisy(Path("[bold]\x1bc.png"), COLOURS["red"], 0)
    reader, writer = os.openpty()
    subprocess.run([script("bvcr-predict"), "."], stdout=writer, stderr=subprocess.DEVNULL, check=True)
    shown = os.read(reader, 4096).decode()
    os.close(reader)
    os.close(writer)
    assert "./[bold]\\x1bc.png" in shown
    assert "path,label" not in shown


def test_a_closed_pipe_ends_quietly(domains):
    arguments = [script("bvcr-predict"), *[domains] * 20]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.close()
        assert [line.split()[0] for line in process.stderr] == ["Classifying"]


def test_prediction_and_help_import_no_torch(domains):
    program = (
        "import sys, bvcr.cli.train, bvcr.cli.suggest, bvcr.cli.benchmark, bvcr_export.cli, bvcr_app.cli;"
        "import bvcr.cli.predict as predict;"
        "assert not {'onnxruntime', 'numpy', 'gradio'} & set(sys.modules);"
        "predict.main(sys.argv[1:], standalone_mode=False);"
        "import bvcr_app.application;"
        "assert not {'torch', 'timm', 'onnx'} & set(sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", program, domains], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_a_cuda_session_that_falls_back_is_reported_as_the_cpu(monkeypatch):
    create = sessions._create
    monkeypatch.setattr(sessions, "has_cuda_device", lambda: True)
    monkeypatch.setattr(sessions, "_create", lambda path, use_cuda, threads: create(path, False, threads))
    assert Classifier().device == "cpu"
    result = invoke(".", "--device=cuda")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "CUDA was asked for" in result.stderr


@pytest.mark.skipif(sessions._CUDA not in sessions.ort.get_available_providers(), reason="a CPU-only runtime")
def test_a_full_gpu_is_not_taken_for_a_damaged_model(monkeypatch):
    create = sessions.ort.InferenceSession

    def full(content, options, providers):
        if len(providers) > 1:
            raise Exception("[with THRW = true] CUBLAS failure 3: the resource allocation failed ; GPU=0")
        return create(content, options, providers=providers)

    monkeypatch.setattr(sessions, "has_cuda_device", lambda: True)
    monkeypatch.setattr(sessions.ort, "preload_dlls", lambda: None)
    monkeypatch.setattr(sessions.ort, "InferenceSession", full)
    assert Classifier().device == "cpu"
    with pytest.raises(BvcrError, match=r"memory full\? It failed with: CUBLAS failure 3"):
        Classifier(device="cuda")
    Path("model.onnx").write_text("junk")
    with pytest.raises(BvcrError, match="damaged"):
        Classifier(device="cuda")


def test_a_gpu_whose_first_batch_fails_gives_way_to_the_cpu(domains, monkeypatch):
    expected, create = invoke(domains, "--device=cpu").stdout, sessions._create

    def without_cudnn(path, use_cuda, threads):
        session = create(path, False, threads)
        if use_cuda:
            session.get_providers = lambda: [sessions._CUDA]
            session.run = Mock(side_effect=Exception("libcudnn.so.9 is missing"))
        return session

    monkeypatch.setattr(sessions, "has_cuda_device", lambda: True)
    monkeypatch.setattr(sessions, "_create", without_cudnn)
    monkeypatch.setattr(sessions.ort, "get_available_providers", lambda: [sessions._CUDA])
    result = invoke(domains)
    assert (result.exit_code, result.stdout) == (0, expected)
    assert all(said in result.stderr for said in ("Using the CPU", "libcudnn.so.9", "on cpu"))
    with pytest.raises(BvcrError, match=r"CUDA was asked for.*libcudnn"):
        Classifier(device="cuda")


def test_a_model_whose_answers_are_not_numbers_is_an_error(domains):
    model = onnx.load("model.onnx")
    weights = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    weights.raw_data = b"\xff" * len(weights.raw_data)
    onnx.save(model, "model.onnx")
    result = invoke(domains, "--min-confidence=0.5", "--output=out.csv", "--sort-into=sorted")
    assert result.exit_code == 1
    assert "model.onnx is damaged" in result.stderr
    assert not [*Path().glob("*.csv"), *Path("sorted").iterdir()]


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_output_replaces_only_what_it_wrote_itself(domains, name):
    output, flags = Path(name), [domains / "field/red", f"--output={name}"]
    output.touch()
    assert [invoke(*flags, f"--top-k={k}").exit_code for k in (1, 2, 3)] == [0, 0, 0]
    assert "label_3" in output.read_text()
    corrected = output.read_text().replace(",red,", ",blue,", 1).replace('"red"', '"blue"', 1)
    for labels in (corrected, "path,label\na.png,cat\n", "a.png cat\n"):
        output.write_text(labels)
        result = invoke(*flags)
        assert (result.exit_code, output.read_text()) == (1, labels)
        assert "may hold your labels" in result.stderr
        assert "Classifying" not in result.stderr


def test_labels_that_are_saved_while_it_runs_are_kept(domains, monkeypatch):
    monkeypatch.setattr(Classifier, "stream", lambda *_, **__: Path("out.csv").write_text("mine") * [])
    assert invoke(domains, "--output=out.csv").exit_code == 1
    assert Path("out.csv").read_text() == "mine"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_stop_leaves_no_draft(domains, number):
    arguments = [script("bvcr-predict"), *[domains] * 200, "--output=out.csv"]
    default = functools.partial(signal.signal, number, signal.SIG_DFL)
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, preexec_fn=default) as process:
        while not list(Path().glob(".*.part")):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(number)
        assert "Traceback" not in process.stderr.read()
    assert (process.returncode, os.listdir()) == (128 + number, ["model.onnx"])


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({}, "not one that bvcr-export wrote"),
        ({"bvcr": '{"format_version": 3}'}, "version 3"),
        ({"bvcr": "["}, "damaged"),
        ({"bvcr": '{"format_version": 1, "classes": "abc", "image_size": 32, "provenance": {}}'}, "damaged"),
    ],
)
def test_a_foreign_or_newer_model_is_refused_by_name(metadata, message):
    model = onnx.load("model.onnx")
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, "other.onnx")
    with pytest.raises(BvcrError, match=f"other.onnx.*{message}"):
        Classifier("other.onnx")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "Missing argument"),
        ([".", "--output=model.onnx"], 2, "must end in .csv or .jsonl"),
        ([".", "--min-confidence=90"], 2, "not in the range"),
        (["."], 1, "No images in"),
        ([".", "--model=absent.onnx"], 1, "No model at absent.onnx"),
        ([".", "--model=cut.onnx"], 1, "cut.onnx is damaged"),
    ],
)
def test_failures_have_a_message_and_a_status(arguments, status, message):
    Path("cut.onnx").write_bytes(Path("model.onnx").read_bytes()[:5000])
    result = invoke(*arguments)
    assert result.exit_code == status
    assert message in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's ulimit -d")
def test_input_past_the_limits_is_refused_within_a_cap_on_memory():
    save_noisy(Path("in/good.png"), COLOURS["red"], 0)
    Image.new("1", (20_000, 20_000)).save("in/bomb.png")
    with open("in/vast.jpg", "wb") as vast:
        vast.truncate(50 * 1024**3)
    capped = [
        "sh",
        "-c",
        'ulimit -d 1000000 && exec "$0" in --device=cpu --batch-size=1',
        script("bvcr-predict"),
    ]
    rows = parse_csv(subprocess.run(capped, capture_output=True, text=True).stdout)
    assert [row["label"] or row["error"] for row in rows] == [
        "larger than the limit of 300 megapixels",
        "red",
        "larger than the limit of 2 GiB",
    ]
