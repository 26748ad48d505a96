"""Run with `pytest -m gpu`. They need no network."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from bvcr import Classifier
from bvcr.runtime.cuda import replayed
from bvcr.runtime.sessions import ModelFile, runner
from bvcr.train.accel import cuda_graphs
from bvcr.train.config.methods import METHODS
from bvcr.train.features.augment import POLICIES, make_view
from bvcr.train.models.tensor_files import read_tensors
from bvcr.train.refine import loop
from bvcr.train.refine.methods import find_method
from bvcr_export import export
from helpers import read_csv, stop_at, train_tiny

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("view", ["weak", "strong"])
@pytest.mark.parametrize("policy", POLICIES.values())
def test_augmentation_on_the_device_matches_the_cpu(view, policy):
    pixels = torch.randint(256, (64, 32, 32, 3), dtype=torch.uint8)
    on_cpu, on_gpu = (
        make_view(pixels.to(d), view, torch.Generator().manual_seed(0), policy) for d in ("cpu", "cuda")
    )
    assert on_gpu.is_cuda
    assert (on_gpu.cpu() - on_cpu).abs().mean() < 0.5


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        ("fast", {}),
        ("tune", {"steps": 20, "tuned_blocks": 1}),
        ("tune", {"steps": 20, "tuned_blocks": 1, "train_trunk": False}),
        ("paper", {"steps": 60, "learning_rate": 3e-3, "head_learning_rate": 3e-3}),
    ],
)
def test_training_on_cuda_learns_and_exports(domains, recipe, options):
    run = train_tiny(recipe, data=domains, device="cuda", checkpoint_seconds=0, **options)
    assert run.metrics["device"] == "cuda"
    assert run.metrics["accuracy"] > 90
    expected = read_csv(run.path / "predictions.csv")
    actual = Classifier(export(run=run, quiet=True).path, device="cpu").predict(
        row["path"] for row in expected
    )
    assert [answer.label for answer in actual] == [row["label"] for row in expected]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("recipe", ["tune", "paper"])
def test_replayed_steps_never_wait_for_the_device_and_match_ordinary_ones(
    domains, monkeypatch, method, recipe
):
    # In fp32, so that the comparison can be close.
    monkeypatch.setattr(loop, "training_dtype", lambda device: torch.float32)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    options = {
        "data": domains,
        "device": "cuda",
        "method": method,
        "steps": 10,
        "threshold": 0,
        "optimizer": "sgd",
    }
    graph_counts, step = [], loop.Loop.step

    def watched(self, number):
        torch.cuda.set_sync_debug_mode("error" if number >= 6 else "default")
        try:
            step(self, number)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        graph_counts.append(len(self._run_update._graphs))

    with monkeypatch.context() as patch:
        patch.setattr(loop.Loop, "step", watched)
        graphed = read_tensors(train_tiny(recipe, **options).weights_file)
    assert graph_counts[-1] == 2
    monkeypatch.setattr(cuda_graphs, "_STEPS_BEFORE_CAPTURE", 99)
    torch.testing.assert_close(
        graphed, read_tensors(train_tiny(recipe, **options).weights_file), atol=2e-3, rtol=0.01
    )


def test_a_step_that_waits_for_the_device_is_not_captured(domains, monkeypatch):
    monkeypatch.setattr(find_method("st"), "after_step", lambda self: self.accepted.item())
    assert train_tiny(data=domains, device="cuda", method="st", steps=10).metrics["accuracy"] > 90


@pytest.mark.parametrize("recipe", ["tune", "paper"])
def test_a_run_resumes_on_cuda(domains, monkeypatch, recipe):
    options = {"data": domains, "device": "cuda", "steps": 60, "head_learning_rate": 3e-3, "out": "run"}
    stop_at(monkeypatch, 9, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        train_tiny(recipe, checkpoint_seconds=0, **options)
    assert train_tiny(recipe, resume=True, **options).metrics["accuracy"] > 90


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 0.02), ("int8", 0.05)])
def test_prediction_on_cuda_matches_the_cpu(domains, run, model_file, precision, tolerance):
    # 180 images, so the last batch is padded.
    classifier = Classifier(export(run=run, precision=precision, quiet=True).path, batch_size=16)
    assert classifier.device == "cuda"
    expected = [answer.confidence for answer in Classifier(model_file, device="cpu").predict(domains)]
    assert [answer.confidence for answer in classifier.predict(domains)] == pytest.approx(
        expected, abs=tolerance
    )


@pytest.mark.parametrize("batch_size", [1, 64])
def test_threads_that_share_the_gpu_get_their_own_answers(domains, model_file, batch_size):
    classifier = Classifier(model_file, device="cuda", batch_size=batch_size)
    files = sorted(domains.glob("field/*/*"))
    with ThreadPoolExecutor(16) as threads:
        found = [answers[0].confidence for answers in threads.map(classifier.predict, files)]
    expected = [answer.confidence for answer in Classifier(model_file, device="cpu").predict(files)]
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_single_images_are_replayed_as_a_graph(run, precision):
    file = ModelFile.read(export(run=run, precision=precision, quiet=True).path)
    plain = runner(file.open("cuda", 1)[0])
    assert replayed(plain, file.open_for_replay, 32) is not plain
