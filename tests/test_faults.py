"""Runs that are killed, interrupted, or short of disk or memory."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from bvcr import BvcrError
from bvcr.console import Reporter
from bvcr.train import Run, train
from bvcr.train.accel.devices import choose_device
from bvcr.train.config.choices import resolve_settings
from bvcr.train.refine.optimizer import _fused
from bvcr_export import export
from helpers import (
    CHECKOUT,
    COLOURS,
    command,
    same_heads_but_for_rounding,
    same_weights,
    save_noisy,
    script,
    stop_at,
    tiny_flags,
    train_tiny,
)


def start_training(domains, out, *flags):
    arguments = [script("bvcr-train"), f"--data={domains}", "--target=field", "--device=cpu", f"--out={out}"]
    return subprocess.Popen([*arguments, *flags], stderr=subprocess.PIPE, text=True)


def test_a_killed_process_resumes_to_the_weights_of_an_unbroken_run(domains):
    Path("often.toml").write_text("checkpoint_seconds = 0\nthreshold = 0.3")
    run = Run(Path("killed"))
    with start_training(domains, run.path, "--config=often.toml", *tiny_flags("paper", steps=40)) as process:
        while not run.checkpoint_file.exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        process.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(BvcrError, match="Another process"):
                train(resume=run.path, device="cpu", quiet=True)
        finally:
            process.kill()
    assert not run.finished
    train(resume=True, device="cpu", quiet=True)
    assert same_weights(run, train_tiny("paper", data=domains, steps=40, threshold=0.3))
    assert not run.checkpoint_file.exists()


@pytest.mark.parametrize("recipe", ["fast", "tune"])
@pytest.mark.parametrize("stop", [0, 3])
def test_ctrl_c_says_how_to_resume_and_loses_nothing(domains, monkeypatch, capsys, recipe, stop):
    options = {"data": domains, "checkpoint_seconds": 0, "quiet": False}
    stop_at(monkeypatch, stop, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        train_tiny(recipe, out="run", **options)
    assert "bvcr-train --resume run" in capsys.readouterr().err
    resumed = train_tiny(recipe, out="run", resume=True, **options)
    assert ("Resuming after step 3" in capsys.readouterr().err) == bool(stop)
    assert same_weights(resumed, train_tiny(recipe, **options))


def test_resume_refuses_other_settings_or_images(own_domains, monkeypatch):
    stop_at(monkeypatch, 2, torch.OutOfMemoryError())
    with pytest.raises(BvcrError, match="Out of memory"):
        train_tiny(data=own_domains)
    with pytest.raises(BvcrError, match="other arguments"):
        train_tiny(data=own_domains, resume=True, seed=1)
    save_noisy(own_domains / "studio/red/red0.png", COLOURS["red"], 77)
    with pytest.raises(BvcrError, match="have changed"):
        train(resume=True, quiet=True)


def test_running_out_of_memory_while_a_graph_is_captured_is_explained(domains, monkeypatch):
    error = torch.AcceleratorError("CUDA error: capturing stream has unjoined work")
    stop_at(monkeypatch, 2, error)
    with pytest.raises(torch.AcceleratorError):
        train_tiny(data=domains)
    error.__context__ = torch.OutOfMemoryError()
    stop_at(monkeypatch, 2, error)
    with pytest.raises(BvcrError, match="Out of memory"):
        train_tiny(data=domains)


def test_a_full_disk_leaves_the_earlier_checkpoint_and_model_whole(domains, run, monkeypatch):
    stop_at(monkeypatch, 3, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        train_tiny(data=domains, out="run", checkpoint_seconds=0)
    Path("model.onnx").write_text("earlier")
    checkpoint = Path("run/checkpoint.safetensors").read_bytes()
    write_bytes = Path.write_bytes

    def half_written(path, content):
        if len(content) > 1000 and b'"images":{"dtype"' not in content[:100]:
            write_bytes(path, content[:1000])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", half_written)
    with pytest.raises(BvcrError, match=r"checkpoint\.safetensors: No space left"):
        train(resume="run", quiet=True)
    with pytest.raises(BvcrError, match=r"model\.onnx: No space left"):
        export("model.onnx", run, quiet=True)
    assert Path("run/checkpoint.safetensors").read_bytes() == checkpoint
    assert Path("model.onnx").read_text() == "earlier"
    assert not list(Path().rglob("*.part"))


def test_a_new_run_never_overwrites_a_folder(domains, run):
    with pytest.raises(BvcrError, match="is in use"):
        train_tiny(data=domains, out=run.path)


def test_two_runs_at_once_fill_one_cache(domains, run, tmp_path, monkeypatch):
    monkeypatch.setenv("BVCR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    processes = [start_training(domains, out, *tiny_flags()) for out in ("a", "b")]
    for process in processes:
        said = process.communicate()[1]
        assert process.returncode == 0, said
    assert same_heads_but_for_rounding(Run(Path("a")), Run(Path("b")))
    assert train_tiny(data=domains).metrics["accuracy"] == run.metrics["accuracy"]


def test_a_card_that_torch_has_no_kernels_for_gives_way_to_the_cpu(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch, "ones", Mock(side_effect=RuntimeError("CUDA error: no kernel image\nAdvice")))
    assert choose_device("auto", Reporter()).type == "cpu"
    assert "no kernel image. Using the CPU" in capsys.readouterr().err
    with pytest.raises(BvcrError, match=r"no kernel image\. Use --device cpu"):
        choose_device("cuda", Reporter())


def test_the_host_programs_settings_stay_as_they_were(domains):
    program = """
import logging, sys, torch, timm, onnxscript, pathlib
from PIL import Image

def state():
    names = ("", "timm", "huggingface_hub", "torch.onnx", "onnxscript", "onnx_ir")
    root = logging.getLogger()
    logs = [logging.getLogger(name).level for name in names], [*root.handlers, *root.filters]
    return logs, root.manager.disable, Image.MAX_IMAGE_PIXELS, "HEIF" in Image.OPEN

logging.disable(logging.INFO)
before = state()
from bvcr import Classifier
from bvcr_export import export
from helpers import CHECKOUT, train_tiny
export("model.onnx", train_tiny(data=sys.argv[1]), precision="int8", quiet=True)
assert Classifier().predict(CHECKOUT / "tests/stored/picture.heic")[0].label
assert state() == before, (state(), before)
"""
    environment = os.environ | {"PYTHONPATH": str(CHECKOUT / "tests")}
    result = subprocess.run([sys.executable, "-c", program, domains], capture_output=True, env=environment)
    assert (result.returncode, result.stderr.decode()) == (0, "")


@pytest.mark.parametrize(
    ("apple", "cuda", "driver", "said"),
    [
        (True, None, False, "not on Apple's"),
        (False, None, True, "built without CUDA"),
        (False, "13.0", True, "driver may be too old"),
        (False, "13.0", False, ""),
    ],
)
def test_a_gpu_that_goes_unused_is_explained(monkeypatch, capsys, apple, cuda, driver, said):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: apple)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr("bvcr.train.accel.devices.has_cuda_device", lambda: driver)
    assert choose_device("auto", Reporter()).type == "cpu"
    message = capsys.readouterr().err
    assert said in message and bool(message) == bool(said)
    with pytest.raises(BvcrError, match=f"Use --device cpu.*{said}"):
        choose_device("cuda", Reporter())


def test_a_first_step_that_overflows_leaves_no_trace(monkeypatch):
    monkeypatch.setattr(
        torch, "empty_like", lambda x, **_: torch.full_like(x, 1e6)
    )  # As stale memory may be.
    weight, settings = (
        torch.nn.Parameter(torch.ones(4)),
        resolve_settings({"recipe": "paper", "weight_decay": 0.0}, "cpu"),
    )
    sgd = _fused([{"params": [weight], "lr": 0.1}], settings, torch.device("cpu"))
    scaler = torch.amp.GradScaler("cpu")
    for slope in (float("inf"), 1):
        sgd.zero_grad()
        scaler.scale(slope * weight.sum()).backward()
        scaler.step(sgd)
        scaler.update()
    assert weight.tolist() == pytest.approx([0.9] * 4)


def test_a_containers_quota_limits_the_threads(domains):
    """loky reads the quota, and takes this variable as one more limit."""
    environment = os.environ | {"LOKY_MAX_CPU_COUNT": "1", "OMP_NUM_THREADS": "2"}
    result = command(
        "bvcr-train", f"--data={domains}", "--target=field", "--device=cpu", *tiny_flags(), env=environment
    )
    assert "cpu (1 threads)" in result.stderr
