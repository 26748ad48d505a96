"""The teacher, its calibration and the estimate, on made-up features whose truth is known."""

import dataclasses

import pytest
import torch
from torch.nn import functional as F

from bvcr.intervals import wilson_interval
from bvcr.train.data.rows import Rows
from bvcr.train.judge.calibration import calibrate
from bvcr.train.judge.estimate import estimate_accuracy
from bvcr.train.judge.outlook import Outlook
from bvcr.train.judge.scoring import accuracy, calibration_error
from bvcr.train.labelling.choosing import choose
from bvcr.train.models.model import mean_probabilities, smoothed
from bvcr.train.refine import warm_start
from bvcr.train.refine.warm_start import fit_head
from bvcr.train.teachers import label_propagation, near_copies
from bvcr.train.teachers.guide import guide
from bvcr.train.teachers.logistic import fit_source_and_target
from bvcr.train.teachers.shrinkage_lda import discriminant_cosines
from helpers import train_tiny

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
    return features, Rows(*parts, labels, CLASSES), truth


def taught(features, rows, truth, names=None):
    return accuracy(guide(features, names, rows).probabilities[rows.pool[: len(truth)]], truth)


def labels_alone(features, rows, truth):
    return accuracy(fit_source_and_target(features, rows).logits(features[rows.pool[: len(truth)]]), truth)


def only(rows, kept):
    return dataclasses.replace(rows, labelled=rows.labelled[kept])


def estimate(features, rows, answers=None):
    teacher = guide(features, None, rows)
    taught = teacher.probabilities[rows.pool]
    model = taught if answers is None else F.one_hot(answers(taught.argmax(dim=1)), CLASSES).float()
    return estimate_accuracy(teacher, rows, Outlook.of(model, taught, kept_back=0))


def random_unit(*shape, seed=1):
    return F.normalize(torch.randn(*shape, generator=torch.Generator().manual_seed(seed)))


@pytest.mark.parametrize(
    ("pool_counts", "strangers"),
    [
        pytest.param([100] * 4, 0, id="even"),
        pytest.param([200, 90, 45, 20], 0, id="long tail"),
        pytest.param([150, 0, 150, 0], 0, id="missing classes"),
        pytest.param([100] * 4, 100, id="unrelated images"),
        pytest.param([320, 30, 30, 20], 0, id="mostly one class"),
        pytest.param([300, 0, 0, 0], 0, id="one class"),
    ],
)
def test_the_teacher_and_its_head_improve_on_the_labels_alone(pool_counts, strangers):
    features, rows, truth = shifted_task(pool_counts, strangers)
    teacher, real = guide(features, None, rows), rows.pool[: len(truth)]
    assert torch.isin(teacher.related, real).all()
    assert len(teacher.related) > 0.95 * len(real)
    head, wanted = (
        fit_head(features, rows, (0, 1), teacher, 1e-6),
        min(99.5, labels_alone(features, rows, truth) + 1),
    )
    assert (
        min(accuracy(x, truth) for x in (teacher.probabilities[real], head.logits(features[real]))) > wanted
    )
    assert calibration_error(teacher.probabilities[real], truth) < 10


@pytest.mark.parametrize("classes", [[0], [1, 2], [0, 1, 3]])
def test_labels_for_some_classes_do_no_worse_than_none(classes):
    features, rows, truth = shifted_task([100] * 4)
    some = only(rows, torch.isin(rows.labels[rows.labelled], torch.tensor(classes)))
    assert taught(features, some, truth) > taught(features, only(rows, []), truth) - 1


def test_clusters_that_are_not_the_classes_are_not_trusted():
    features, rows, _ = shifted_task([100] * 4)
    assert guide(features, None, rows).trust > 0.9
    target = torch.cat([rows.labelled, rows.pool])
    features[target] = F.normalize(
        random_unit(5, WIDTH)[target % 5] + 0.3 * random_unit(len(target), WIDTH, seed=2)
    )
    assert guide(features, None, rows).trust < 0.2


def test_names_count_by_how_well_they_fit_the_labels():
    features, rows, truth = shifted_task([100] * 4)
    means = torch.stack([features[rows.pool[truth == label]].mean(dim=0) for label in range(CLASSES)])
    apt = F.normalize(means - means.mean(dim=0))
    assert guide(features, apt, rows).names_weight == 1
    assert taught(features, only(rows, []), truth, apt) > taught(features, only(rows, []), truth)
    for useless in (apt.roll(1, dims=0), apt[[0] * CLASSES]):
        assert guide(features, useless, rows).names_weight == 0
        assert taught(features, rows, truth, useless) == taught(features, rows, truth)


def test_an_image_does_not_vote_for_itself():
    points, members = random_unit(6, 5), random_unit(6, 3).softmax(dim=1)
    sums = members[1:].T @ points[1:] + (anchors := random_unit(3, 5))
    expected = F.cosine_similarity(points[:1], sums)
    torch.testing.assert_close(discriminant_cosines(points, members, anchors, strength=0)[0], expected)


def test_a_chain_of_near_copies_is_one_group_across_blocks(monkeypatch):
    monkeypatch.setattr(near_copies, "_SAMPLE", 2)
    angles = torch.tensor([0, 1, 0.1, 2, 0.2, 1.1])
    groups = near_copies.copy_groups(torch.stack([angles.cos(), angles.sin()], dim=1), radius=0.01)
    assert groups.tolist() == [0, 1, 0, 3, 0, 1]


def test_the_graph_is_the_same_when_built_in_blocks(monkeypatch):
    features, *_ = shifted_task([20] * 4)
    probabilities = features[:, :3].softmax(dim=1)
    whole = label_propagation.NeighbourGraph(features, 5).propagate(probabilities, 0.8)
    monkeypatch.setattr(label_propagation, "_SIMILARITIES_AT_ONCE", 2000)
    torch.testing.assert_close(
        label_propagation.NeighbourGraph(features, 5).propagate(probabilities, 0.8), whole
    )


def test_the_estimate_holds_the_truth_and_is_the_trained_models_own():
    features, rows, truth = shifted_task([100] * 4)
    found = estimate(features, rows)
    assert found["low"] < taught(features, rows, truth) <= found["high"]
    assert (found["images"], 80 < found["accuracy"] < 100) == (12, True)
    half_wrong = estimate(features, rows, lambda own: (own + torch.arange(400) % 2) % CLASSES)
    assert 40 < half_wrong["accuracy"] < 55


def test_labels_that_can_only_be_memorised_give_no_high_estimate():
    features, rows, _ = shifted_task([100] * 4)
    features[rows.labelled] = random_unit(12, WIDTH)
    assert estimate(features, rows)["accuracy"] < 60


def test_no_figure_is_given_where_the_labels_support_none():
    features, rows, _ = shifted_task([100] * 4)
    assert "no label" in estimate(features, only(rows, rows.labels[rows.labelled] < 2))
    assert "there are 3" in estimate(features, only(rows, slice(3)))
    assert "unlike" in estimate(*shifted_task([30] * 4, strangers=300)[:2])
    frames = features[rows.labelled[:4]].repeat(3, 1) + 0.02 * random_unit(12, WIDTH)
    features[rows.labelled] = F.normalize(frames)
    assert "there are 4" in estimate(features, rows)


def test_suggestions_reach_every_class_and_then_the_missing_ones():
    features, rows, truth = shifted_task([150, 60, 60, 40])
    for kept, count, wanted in (([], 4, {0, 1, 2, 3}), ([0, 1], 2, {2, 3})):
        some = only(rows, kept)
        picks = choose(features, some, guide(features, None, some), range(len(truth)), count, seed=0)
        assert set(truth[picks].tolist()) == wanted
    none = only(rows, [])
    picks = choose(features, none, guide(features, None, none), range(len(truth)), 12, seed=0)
    assert truth[picks].bincount().max() <= 7


def test_wilson_interval():
    assert wilson_interval(0.8, 10) == pytest.approx((0.490, 0.943), abs=1e-3)
    assert wilson_interval(1, 20) == pytest.approx((0.839, 1), abs=1e-3)


def test_calibration_error_weighs_each_bins_gap_by_its_size():
    probabilities = torch.tensor([[0.9, 0.1]] * 3 + [[0.45, 0.55]])
    # 0.9 claimed and 2 of 3 right; 0.55 claimed and right.
    expected = 100 * (3 / 4 * (0.9 - 2 / 3) + 1 / 4 * 0.45)
    assert calibration_error(probabilities, torch.tensor([0, 0, 1, 1])) == pytest.approx(expected)


def test_an_overconfident_model_is_cooled_to_the_expected_accuracy():
    logits = 10 * torch.randn(1, 500, 5, generator=torch.Generator().manual_seed(0))
    temperature, smoothing = calibrate(logits, torch.full((500,), 1 / 500), 0.67)
    confidence = smoothed(mean_probabilities(logits, temperature), smoothing).amax(dim=1)
    assert confidence.mean().item() == pytest.approx(0.67, abs=1e-3)
    assert confidence.max() < 0.9


@pytest.mark.parametrize("count", [1, 2, 60, 61, 62])
def test_a_small_pool_with_no_labels(own_domains, count):
    for path in sorted(own_domains.glob("field/*/*"), key=lambda path: path.stem[-1])[count:]:
        path.unlink()
    metrics = train_tiny(data=own_domains, shots=0).metrics
    assert (metrics["images"]["pool"], metrics["accuracy"]) == (count, 100)


def test_hundreds_of_classes_do_not_flatten_the_linear_fits():
    classes, generator = 400, torch.Generator().manual_seed(0)
    # The pool is uneven, as a flat fit then answers by the classes' sizes.
    truth = torch.cat([torch.arange(classes), torch.arange(20).repeat(20)])
    labels = torch.cat([torch.arange(classes).repeat(3), torch.arange(classes // 2), truth])
    means = torch.randn(classes, WIDTH, generator=generator) + 4
    features = F.normalize(means[labels] + 0.3 * torch.randn(len(labels), WIDTH, generator=generator))
    parts = torch.arange(len(labels)).split([3 * classes, classes // 2, len(truth)])
    rows = Rows(*parts, labels.index_fill(0, parts[2], -1), classes)
    head = fit_head(features, rows, (1, 1), guide(features, None, rows), warm_start._STUDENT_PENALTY)
    assert accuracy(head.logits(features[rows.pool]), truth) > 90
    assert labels_alone(features, rows, truth) > 90
