"""BVCR against values worked out by hand, or in plain Python."""

import copy
import dataclasses
import math

import pytest
import torch
from torch import nn

from bvcr.train.config.recipes import paper
from bvcr.train.data.rows import Rows
from bvcr.train.models.backbones import Backbone
from bvcr.train.models.heads import mlp_head
from bvcr.train.models.model import Model, mean_probabilities
from bvcr.train.refine.loop import Loop
from bvcr.train.refine.methods.base import consistency
from bvcr.train.refine.methods.bvcr import Bvcr, align
from bvcr.train.refine.sampler import Batch, Sampler, Step, all_views, schedule, take
from bvcr.train.teachers.teacher import Teacher

ROWS = Rows(
    torch.arange(4), torch.arange(4, 6), torch.arange(6, 10), torch.tensor([0, 0, 0, 1, 0, 1, *[-1] * 4]), 2
)
SOURCE_GAIN, TARGET_GAIN = 1.0, -2.0
SOURCE_BATCH = [(0.5, 0), (1.0, 0), (-0.3, 1)]
LABELLED_BATCH = [(0.2, 1), (-1.0, 0), (0.7, 0)]
# (weak, strong). Both models are sure of the first, only the target's of the second, neither of the third.
POOL_BATCHES = {1: [(3.0, 0.4), (-1.5, 0.9), (0.1, -2.0)], 2: [(-4.0, 1.1), (1.8, -0.6), (0.3, 0.8)]}


def settings(**changes):
    return dataclasses.replace(paper("cpu"), **{"distribution_alignment": False, "ramp_share": 0} | changes)


def method(teacher=None, **changes):
    """Each model's logits for the number x are (gain * x, 0)."""
    branches = nn.ModuleDict({name: nn.Linear(1, 2, bias=False) for name in ("source", "target")})
    for branch, gain in zip(branches.values(), (SOURCE_GAIN, TARGET_GAIN), strict=True):
        branch.weight.data = torch.tensor([[gain], [0.0]])
    return Bvcr(branches, settings(**changes), ROWS, teacher)


def losses(bvcr, epoch=1, progress=0.0):
    def labelled(batch):
        return Batch((torch.tensor([[x] for x, _ in batch]),), None, torch.tensor([y for _, y in batch]))

    pools = [
        Batch(tuple(torch.tensor(pool).T[..., None]), ROWS.pool[:3], None) for pool in POOL_BATCHES.values()
    ]
    step = Step(
        labelled(SOURCE_BATCH), labelled(LABELLED_BATCH), pools, torch.tensor(progress), epoch % 2 == 1
    )
    return [sum(bvcr(step, stage).values()).item() for stage in range(bvcr.stages)]


def first_class(logit):
    return 1 / (1 + math.exp(-logit))


def cross_entropy(logit, label):
    return -math.log(first_class(-logit if label else logit))


def supervised(gain, batch):
    return sum(cross_entropy(gain * x, y) for x, y in batch) / len(batch)


def taught(teacher_gain, student_gain, stage, temperature=1.0):
    total = 0
    for weak, strong in POOL_BATCHES[stage]:
        share = first_class(teacher_gain * weak / temperature)
        if max(share, 1 - share) >= 0.9:
            total += cross_entropy(student_gain * strong, label=share < 0.5)
    return total / 3


SUPERVISED = supervised(SOURCE_GAIN, SOURCE_BATCH) + supervised(TARGET_GAIN, LABELLED_BATCH)


def test_eq_1_and_2_are_all_that_is_left_without_consistency():
    assert losses(method(intra_weight=0, inter_weight=0)) == pytest.approx([SUPERVISED])


def test_eq_4_and_5_mask_by_threshold_and_average_over_the_whole_batch():
    weak = torch.tensor([[0.25, 0.75], [0.6, 0.4], [0.95, 0.05]])
    strong = torch.tensor([[0.5, 0.5], [0.1, 0.9], [0.25, 0.75]]).log()
    assert consistency(strong, weak, 0.75).item() == pytest.approx((math.log(2) + math.log(4)) / 3)
    assert consistency(strong, weak, 0.99).item() == 0


@pytest.mark.parametrize("weight", [1, 0.5])
def test_eq_6_7_and_10_add_both_intra_losses(weight):
    intra = taught(SOURCE_GAIN, SOURCE_GAIN, 1) + taught(TARGET_GAIN, TARGET_GAIN, 1)
    assert losses(method(intra_weight=weight))[0] == pytest.approx(SUPERVISED + weight * intra)


@pytest.mark.parametrize("epoch", [1, 3])
def test_eq_8_the_target_model_teaches_in_odd_epochs(epoch):
    assert losses(method(), epoch)[1] == pytest.approx(taught(TARGET_GAIN, SOURCE_GAIN, 2))


@pytest.mark.parametrize("epoch", [2, 4])
def test_eq_9_the_source_model_teaches_in_even_epochs(epoch):
    assert losses(method(), epoch)[1] == pytest.approx(taught(SOURCE_GAIN, TARGET_GAIN, 2))


def test_temperature_ramps_to_one_and_a_half_on_pseudo_labels_only():
    cold, hot = (
        taught(SOURCE_GAIN, SOURCE_GAIN, 1, temperature) + taught(TARGET_GAIN, TARGET_GAIN, 1, temperature)
        for temperature in (1.25, 1.5)
    )
    assert cold != hot
    assert losses(method(), progress=0.5)[0] == pytest.approx(SUPERVISED + cold)
    assert losses(method(), progress=1.0)[0] == pytest.approx(SUPERVISED + hot)


def test_alignment_scales_by_prior_over_running_mean():
    aligned = align(torch.tensor([[0.6, 0.4]]), torch.tensor([0.5, 0.5]), torch.tensor([0.75, 0.25]))
    assert aligned[0].tolist() == pytest.approx([1 / 3, 2 / 3])


def test_alignment_follows_the_source_prior_and_each_models_own_mean():
    bvcr = method(distribution_alignment=True)
    inter = losses(bvcr, epoch=2)[1]
    # A prior of 3 to 1 lifts the source model's 0.86 on the second image past the threshold.
    assert inter == pytest.approx(
        (cross_entropy(TARGET_GAIN * 1.1, 1) + cross_entropy(TARGET_GAIN * -0.6, 0)) / 3
    )
    batch_mean = sum(first_class(TARGET_GAIN * weak) for weak, _ in POOL_BATCHES[1]) / 3
    assert bvcr.running_means[1, 0].item() == pytest.approx(0.99 * 0.5 + 0.01 * batch_mean)


def test_the_teacher_is_averaged_into_the_pseudo_labels():
    teacher = Teacher(
        torch.empty(10, 0),
        torch.tensor([[1.0, 0.0]]).repeat(10, 1),
        ROWS.pool,
        1,
        torch.ones(2),
        0,
        torch.zeros(0),
    )
    # It contradicts the source model on the first image, and lifts the second from 0.86 to 0.93.
    assert losses(method(teacher), epoch=2)[1] == pytest.approx(cross_entropy(TARGET_GAIN * -0.6, 0) / 3)


def test_prediction_is_the_mean_of_probabilities_not_of_logits():
    logits = torch.tensor([[[0.9, 0.1]], [[0.3, 0.7]]]).log()
    assert mean_probabilities(logits)[0].tolist() == pytest.approx([0.6, 0.4])


@pytest.mark.parametrize(("number", "teacher", "student"), [(2, "target", "source"), (3, "source", "target")])
def test_stage_2_changes_only_the_student(number, teacher, student):
    torch.manual_seed(0)
    upper = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
    model = Model(Backbone(nn.Identity(), upper, 4, True), Bvcr.branch_names, 2, mlp_head)
    snapshots = []

    def snapshot():
        states = {name: dict(branch.state_dict()) for name, branch in model.branches.items()}
        for name, branch in model.branches.items():
            for key, weight in branch.named_parameters():
                states[name][f"momentum of {key}"] = loop._optimizer.state[weight]["momentum_buffer"]
        snapshots.append(copy.deepcopy(states))

    class Watched(Bvcr):
        def _inter(self, step):
            snapshot()
            return super()._inter(step)

    chosen = settings(
        frozen_statistics=False, steps=20, threshold=0, learning_rate=0.1, head_learning_rate=0.1
    )
    bvcr = Watched(model.branches, chosen, ROWS, None)
    loop = Loop(
        bvcr,
        None,
        chosen,
        schedule(chosen, ROWS),
        ROWS,
        lambda rows, *_: torch.randn(len(rows), 3),
        torch.device("cpu"),
    )
    loop.step(number)
    snapshot()
    before, after = snapshots
    assert all(torch.equal(before[teacher][key], after[teacher][key]) for key in before[teacher])
    assert not any(torch.equal(before[student][key], after[student][key]) for key in before[student])


def sample(number=0, **changes):
    """Each image of a view is (its row, the view's number)."""
    bvcr = method(**changes)

    def feed(rows, view, generator):
        return torch.stack([rows, torch.full_like(rows, ("original", "weak", "strong").index(view))], dim=1)

    return Sampler(bvcr.needs, bvcr.settings, schedule(bvcr.settings, ROWS), ROWS, feed, torch.device("cpu"))(
        number
    )


def test_eq_3_a_step_draws_three_labelled_views_and_a_fresh_pool_batch_for_each_stage():
    step = sample()
    for batch, part in ((step.source, ROWS.source), (step.labelled, ROWS.labelled)):
        inputs, labels = all_views(batch)
        assert inputs[:, 1].tolist() == [0] * 16 + [1] * 16 + [2] * 16
        assert torch.equal(labels, ROWS.labels[inputs[:, 0]])
        assert set(batch.rows.tolist()) == set(part.tolist())
    for (weak, strong), rows, labels in step.pools:
        assert weak.tolist() == [[row, 1] for row in rows.tolist()]
        assert strong.tolist() == [[row, 2] for row in rows.tolist()]
        assert set(rows.tolist()) == set(ROWS.pool.tolist())
        assert set(labels.tolist()) == {-1}
    assert step.pools[0].rows.tolist() != step.pools[1].rows.tolist()


def test_table_4_without_labelled_augmentation_only_the_original_is_seen():
    assert all_views(sample(labelled_augmentation=False).source)[0][:, 1].tolist() == [0] * 16


@pytest.mark.parametrize("epoch", [1, 2])
def test_table_6_and_figure_2a_other_ways_to_teach(epoch):
    by_source, by_target = taught(SOURCE_GAIN, TARGET_GAIN, 2), taught(TARGET_GAIN, SOURCE_GAIN, 2)
    expected = {
        "simultaneous": by_source + by_target,
        "source-teaches": by_source,
        "target-teaches": by_target,
    }
    assert {way: losses(method(teaching=way), epoch)[1] for way in expected} == pytest.approx(expected)


def test_the_history_counts_accepted_labels_and_agreement():
    losses(bvcr := method())
    assert (bvcr.accepted.item(), bvcr.agreement.item()) == (0.5, 0)


def test_an_epoch_is_one_pass_over_the_source_unless_the_run_is_short():
    rows = dataclasses.replace(ROWS, source=torch.arange(800))
    assert schedule(settings(), rows) == (5000, 50)
    assert schedule(settings(steps=200), rows) == (200, 10)
    drawn = torch.cat([take(rows.source, start, 16, seed=1, stream=0) for start in range(0, 800, 16)])
    assert drawn.sort().values.tolist() == list(range(800))
