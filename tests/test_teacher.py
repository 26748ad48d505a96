"""The warm start and calibration, on made-up features whose truth is known."""

import pytest
import torch
from torch.nn import functional as F

from bvcr.train.data.rows import Rows
from bvcr.train.features.bank import Features
from bvcr.train.judge import estimate as estimating
from bvcr.train.judge.calibration import fit_temperature
from bvcr.train.judge.estimate import cross_validate, pool_error, wilson_estimate
from bvcr.train.judge.scoring import accuracy, calibration_error
from bvcr.train.models.model import mean_probabilities
from bvcr.train.models.tensor_files import read_tensors
from bvcr.train.refine.warm_start import fit_head
from bvcr.train.teachers import label_propagation
from bvcr.train.teachers.guide import guide
from bvcr.train.teachers.logistic import fit_source_and_target
from helpers import read_csv, train_tiny

CLASSES, WIDTH = 4, 64


def shifted_task(pool_counts, strangers=0):
    """Classes that sit elsewhere in the target, where they also vary along directions that they share."""
    generator = torch.Generator().manual_seed(0)

    def noise(*shape):
        return torch.randn(*shape, generator=generator)

    source_labels, shot_labels = torch.arange(CLASSES).repeat(50), torch.arange(CLASSES).repeat(3)
    truth = torch.arange(CLASSES).repeat_interleave(torch.tensor(pool_counts))
    target_labels = torch.cat([shot_labels, truth])
    means = noise(CLASSES, WIDTH)
    target_means = 0.5 * means + 0.4 * noise(CLASSES, WIDTH) + 2 * noise(WIDTH)
    source = means[source_labels] + noise(len(source_labels), WIDTH)
    target = target_means[target_labels] + 0.7 * noise(len(target_labels), WIDTH)
    target += 0.4 * noise(len(target_labels), 3) @ noise(3, WIDTH)
    features = F.normalize(torch.cat([source, target, 3 * noise(WIDTH) + noise(strangers, WIDTH)]), dim=1)
    labels = torch.cat([source_labels, shot_labels, torch.full((len(truth) + strangers,), -1)])
    parts = torch.arange(len(labels)).split([len(source_labels), len(shot_labels), len(truth) + strangers])
    return features, features + 0.02 * noise(*features.shape), Rows(*parts, labels, CLASSES), truth


@pytest.mark.parametrize(
    ("pool_counts", "strangers"),
    [([100] * 4, 0), ([200, 90, 45, 20], 0), ([150, 0, 150, 0], 0), ([100] * 4, 100)],
    ids=["even", "long tail", "missing classes", "unrelated images"],
)
def test_the_pool_improves_on_source_and_target(pool_counts, strangers):
    features, strong, rows, truth = shifted_task(pool_counts, strangers)
    baseline = fit_source_and_target(features, rows)
    teacher = guide(Features(features, strong[None]), rows)
    head = fit_head(features, rows, rows.labelled, baseline, teacher)
    real = rows.pool[: len(truth)]
    assert teacher.related.tolist() == real.tolist()
    assert accuracy(head.logits(features[real]), truth) > accuracy(baseline.logits(features[real]), truth) + 1


def test_a_tiny_pool_gives_exactly_source_and_target(own_domains, capsys):
    for path in own_domains.glob("field/*/*[12]?.png"):
        path.unlink()
    run = train_tiny(data=own_domains, quiet=False)
    assert "too small to adapt" in capsys.readouterr().err
    assert len(read_csv(run.path / "predictions.csv")) == 21
    weights = read_tensors(run.weights_file)
    assert torch.equal(*(weights[f"branches.{name}.head.linear.weight"] for name in ("source", "target")))


def test_the_graph_is_the_same_when_built_in_blocks(monkeypatch):
    features, *_ = shifted_task([20] * 4)
    probabilities = features[:, :3].softmax(dim=1)
    whole = label_propagation.LabelPropagation(features, 5)(probabilities)
    monkeypatch.setattr(label_propagation, "_SIMILARITIES_AT_ONCE", 2000)
    torch.testing.assert_close(label_propagation.LabelPropagation(features, 5)(probabilities), whole)


def test_cross_validation_is_not_fooled_by_labels_that_a_model_can_only_memorise(monkeypatch):
    monkeypatch.setattr(estimating, "pool_error", lambda error, *_: error)  # The hidden labels' own score.
    features, strong, rows, _ = shifted_task([100] * 4)
    assert cross_validate(guide, Features(features, strong[None]), rows, seed=0)["accuracy"] > 75
    features[rows.labelled] = F.normalize(torch.randn(12, WIDTH, generator=torch.Generator().manual_seed(1)))
    assert cross_validate(guide, Features(features, strong[None]), rows, seed=0)["accuracy"] < 60


def test_wilson_interval():
    assert wilson_estimate(8, 10) == {"accuracy": 80.0, "low": 49.0, "high": 94.3, "images": 10}
    assert wilson_estimate(20, 20) == {"accuracy": 100.0, "low": 83.9, "high": 100.0, "images": 20}


def test_calibration_error_weighs_each_bins_gap_by_its_size():
    probabilities = torch.tensor([[0.9, 0.1]] * 3 + [[0.45, 0.55]])
    # 0.9 claimed and 2 of 3 right; 0.55 claimed and right.
    expected = 100 * (3 / 4 * (0.9 - 2 / 3) + 1 / 4 * 0.45)
    assert calibration_error(probabilities, torch.tensor([0, 0, 1, 1])) == pytest.approx(expected)


@pytest.mark.parametrize(("estimate", "expected"), [(None, 0.77), ({"accuracy": 57, "images": 150}, 0.67)])
def test_an_overconfident_model_is_cooled_to_the_expected_accuracy(estimate, expected):
    logits = 10 * torch.randn(1, 500, 5, generator=torch.Generator().manual_seed(0))
    temperature = fit_temperature(logits, steadiness=0.7, trust=1, estimate=estimate)
    assert mean_probabilities(logits, temperature).amax(dim=1).mean().item() == pytest.approx(
        expected, abs=1e-3
    )


def test_errors_are_discounted_only_for_labels_that_are_harder_than_chance_allows():
    pool = torch.linspace(0, 0.2, 1000)
    assert pool_error(0.6, pool[::50] + 0.01, pool) == pool_error(0.6, pool[:20], pool) == 0.6
    assert pool_error(0.6, torch.full((20,), 0.4), pool) == pytest.approx(0.15)
    assert pool_error(0.9, torch.full((20,), 0.2), pool) == pytest.approx(0.7)


@pytest.mark.parametrize("count", [1, 2, 60, 61, 62])
def test_a_small_pool_with_no_labels(own_domains, count):
    for path in sorted(own_domains.glob("field/*/*"), key=lambda path: path.stem[-1])[count:]:
        path.unlink()
    metrics = train_tiny(data=own_domains, shots=0).metrics
    assert (metrics["images"]["pool"], metrics["accuracy"]) == (count, 100)
