"""Run with `pytest -m gpu`. They need no network."""

import pytest
import torch

from bvcr import Classifier
from bvcr.train.augment import make_view
from bvcr_export import export
from helpers import read_csv, train_tiny

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("view", ["weak", "strong"])
def test_augmentation_on_the_device_matches_the_cpu(view):
    pixels = torch.randint(256, (64, 32, 32, 3), dtype=torch.uint8)
    on_cpu, on_gpu = (
        make_view(pixels.to(d), view, torch.Generator().manual_seed(0)) for d in ("cpu", "cuda")
    )
    assert on_gpu.is_cuda
    assert (on_gpu.cpu() - on_cpu).abs().mean() < 0.5


@pytest.mark.parametrize(
    ("recipe", "options"),
    [
        ("fast", {}),
        ("tune", {"cached_views": 0}),
        ("tune", {"cached_views": 2}),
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


def test_prediction_on_cuda_matches_the_cpu(domains, model_file):
    classifier = Classifier(model_file, batch_size=16)
    assert classifier.device == "cuda"
    expected = [answer.confidence for answer in Classifier(model_file, device="cpu").predict(domains)]
    assert [answer.confidence for answer in classifier.predict(domains)] == pytest.approx(expected, abs=1e-3)
