"""CMSDA and the baselines, against values worked out in plain Python."""

import dataclasses
import math
from collections import Counter

import pytest
import torch
from torch import nn

from bvcr import BvcrError, Classifier
from bvcr.train.config.choices import read_config, resolve_settings
from bvcr.train.config.methods import METHODS
from bvcr.train.config.recipes import paper
from bvcr.train.data.rows import Rows
from bvcr.train.models.heads import CosineHead
from bvcr.train.models.model import Branch
from bvcr.train.refine.methods import cmsda, find_method
from bvcr.train.refine.sampler import Batch, Step
from bvcr.train.refine.selection import BestOnValidation, Result
from bvcr_export import export
from helpers import CHECKOUT, read_csv, same_weights, stop_at, train_tiny

PAPER = dataclasses.replace(paper("cpu"), ramp_share=0)
ROWS = Rows(torch.arange(2), torch.arange(2, 3), torch.arange(3, 5), torch.tensor([0, 1, 1, -1, -1]), 2)
SOURCE, LABELLED, WEAK, STRONG = [(0.5, 0), (-0.3, 1)], [(0.2, 1)], [3.0, 0.1], [0.4, -2.0]


def column(values):
    return torch.tensor(values)[:, None]


def one_number_method(name):
    """The features of the number x are x, and its logits are (x, 0)."""
    branch = Branch(nn.Linear(1, 1, bias=False), nn.Linear(1, 2, bias=False))
    branch.upper.weight.data, branch.head.weight.data = column([1.0]), column([1.0, 0.0])
    return find_method(name)(nn.ModuleDict({"joint": branch}), PAPER, ROWS, None)


def loss_of(method):
    source, labelled = (
        Batch((column([x for x, _ in part]),), None, torch.tensor([y for _, y in part]))
        for part in (SOURCE, LABELLED)
    )
    views = tuple(column({"weak": WEAK, "strong": STRONG}[view]) for view in method.needs.pool_views)
    losses = method(Step(source, labelled, (Batch(views, None, None),), torch.tensor(0), True), 0)
    assert tuple(losses) == method.loss_names
    return sum(losses.values())


def cross_entropy(logit, label):
    return math.log(1 + math.exp(logit if label else -logit))


def entropy(logit):
    return sum(math.exp(-cross_entropy(logit, label)) * cross_entropy(logit, label) for label in (0, 1))


SUPERVISED = sum(cross_entropy(x, y) for x, y in SOURCE + LABELLED) / 3
ENTROPY = sum(map(entropy, WEAK)) / 2


@pytest.mark.parametrize(
    ("name", "added"),
    [
        ("st", 0),
        ("fixmatch", cross_entropy(STRONG[0], 0) / 2),
        ("ent", 0.1 * ENTROPY),
        ("mme", -0.1 * ENTROPY),
    ],
)
def test_each_baselines_loss(name, added):
    assert loss_of(one_number_method(name)).item() == pytest.approx(SUPERVISED + added)


def test_mme_moves_the_backbone_as_ent_does_and_the_head_the_other_way():
    gradients = {}
    for name in ("st", "ent", "mme"):
        loss_of(method := one_number_method(name)).backward()
        gradients[name] = torch.cat([weight.grad.flatten() for weight in method.parameters()])
    ent, mme = (gradients[name] - gradients["st"] for name in ("ent", "mme"))
    assert ent.abs().min() > 1e-3
    torch.testing.assert_close(mme, ent * torch.tensor([1, -1, -1]))


def test_the_interpolated_losses_follow_their_formulas():
    generator = torch.Generator().manual_seed(0)
    projections, logits = torch.randn(7, 5, generator=generator), torch.randn(7, 4, generator=generator)
    # Class 3 leads in no mix, and class 2 in one alone, so some sets of positives are empty.
    first, second = [0, 0, 1, 1, 2, 0, 3], [1, 0, 3, 0, 1, 2, 1]
    shares = [0.9, 0.3, 0.6, 0.2, 0.7, 1.0, 0.1]
    dominant = [a if share >= 0.5 else b for a, b, share in zip(first, second, shares, strict=True)]
    unit = [[x / math.hypot(*row) for x in row] for row in projections.tolist()]

    def weight(i, k):
        return math.exp(sum(a * b for a, b in zip(unit[i], unit[k], strict=True)) / 0.1)

    def contrastive(i, label):
        others = [k for k in range(7) if k != i]
        terms = [
            -math.log(weight(i, p) / sum(weight(i, k) for k in others))
            for p in others
            if dominant[p] == label
        ]
        return sum(terms) / len(terms) if terms else 0

    def classification(i, label):
        return math.log(sum(map(math.exp, logits[i].tolist()))) - logits[i, label].item()

    def interpolated(loss):
        return sum(shares[i] * loss(i, first[i]) + (1 - shares[i]) * loss(i, second[i]) for i in range(7)) / 7

    mixes = torch.tensor([first, second]), torch.tensor(shares)
    assert cmsda.interpolated_contrastive(projections, *mixes, 0.1) == pytest.approx(
        interpolated(contrastive)
    )
    assert cmsda.interpolated_cross_entropy(logits, *mixes) == pytest.approx(interpolated(classification))


@pytest.mark.parametrize("mixing", ["mixup", "cutmix"])
def test_a_mix_holds_as_much_of_each_image_as_its_share_says(mixing):
    torch.manual_seed(0)
    method = cmsda_method(mixing=mixing, mix_alpha=0.4)
    labels = torch.arange(2000) % 5
    mixes, pairs, shares = method._mix(labels.float().view(-1, 1, 1, 1).expand(-1, 3, 16, 16), labels)
    torch.testing.assert_close(mixes.mean(dim=(1, 2, 3)), shares * pairs[0] + (1 - shares) * pairs[1])
    assert 0.75 < (pairs[0] != pairs[1]).float().mean() < 0.85
    assert torch.equal(mixes, mixes.round()) == (mixing == "cutmix")
    if mixing == "mixup":
        assert shares.var() == pytest.approx(1 / (4 * (2 * 0.4 + 1)), abs=0.01)  # Beta(0.4, 0.4)'s.


def cmsda_method(**changes):
    branches = nn.ModuleDict({"joint": Branch(nn.Linear(1, 3), CosineHead(3, 2))})
    return cmsda.Cmsda(branches, dataclasses.replace(PAPER, **changes), ROWS, None)


def test_cmsdas_total_weighs_its_three_losses_and_the_average_gives_the_pseudo_labels():
    def total(contrastive_weight, unlabelled_weight, flip_average=False):
        torch.manual_seed(0)
        method = cmsda_method(
            contrastive_weight=contrastive_weight, unlabelled_weight=unlabelled_weight, threshold=0
        )
        method.average["joint"].head.linear.weight *= -1 if flip_average else 1
        return loss_of(method).item()

    plain = total(0, 0)
    contrastive, unlabelled = total(1, 0) - plain, total(0, 1) - plain
    assert min(contrastive, unlabelled) > 0
    assert total(0.1, 2) == pytest.approx(plain + 0.1 * contrastive + 2 * unlabelled, rel=1e-5)
    assert total(1, 0, flip_average=True) == total(1, 0)
    assert total(0, 1, flip_average=True) != total(0, 1)


def test_the_average_keeps_the_pools_batch_statistics_and_drops_nothing_out():
    upper = nn.Sequential(nn.Dropout(0.9), nn.BatchNorm1d(1, momentum=1), nn.Linear(1, 3))
    method = cmsda.Cmsda(nn.ModuleDict({"joint": Branch(upper, CosineHead(3, 2))}), PAPER, ROWS, None)
    seen, statistics = [], method.result["joint"].upper[1]
    method.result["joint"].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    loss_of(method.train())
    method.after_step()
    assert statistics.running_mean.item() == pytest.approx(seen[0].mean().item())
    assert statistics.running_var.item() == pytest.approx(seen[0].var().item())


@pytest.mark.parametrize(("steps_done", "decay"), [(0, 0.1), (90, 0.91), (50_000, 0.999)])
def test_the_average_is_the_result_and_its_decay_rises_to_the_supplements(steps_done, decay):
    method = cmsda_method()
    method.steps_done.fill_(steps_done)
    method.average["joint"].upper.bias.fill_(1)
    method.branch().upper.bias.data.fill_(0)
    method.after_step()
    assert method.result["joint"].upper.bias.tolist() == pytest.approx([decay] * 3)


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        (None, ("resnet50.tv_in1k", 224, 20_000, 128, 128, 0.2)),
        ("cmsda-domainnet.toml", ("resnet50.tv_in1k", 180, 70_000, 256, 256, 0.4)),
        ("cmsda-minidomainnet.toml", ("resnet18.tv_in1k", 96, 60_000, 256, 256, 0.4)),
    ],
)
def test_the_supplements_settings(file, expected):
    choices = read_config(CHECKOUT / "experiments" / file) if file else {"recipe": "paper", "method": "cmsda"}
    s = resolve_settings(choices, "cpu")
    assert (s.backbone, s.image_size, s.steps, 2 * s.batch_size, s.pool_batch_size, s.mix_alpha) == expected
    assert (s.optimizer, s.learning_rate, s.threshold, s.augmentation) == ("adam", 1e-4, 0.95, "cmsda")
    assert (s.contrastive_weight, s.unlabelled_weight, s.contrastive_temperature) == (0.1, 1, 0.1)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "bvcr"])
@pytest.mark.parametrize("recipe", ["fast", "tune", "paper"])
def test_every_method_learns_with_every_recipe(domains, method, recipe):
    short = {
        "steps": 30,
        "batch_size": 8,
        "pool_batch_size": 8,
        "learning_rate": 3e-3,
        "head_learning_rate": 3e-3,
    }
    run = train_tiny(recipe, data=domains, method=method, **(short if recipe == "paper" else {}))
    assert run.metrics["accuracy"] > 85


@pytest.mark.parametrize("method", ["cmsda", "mme"])  # Each has a head that BVCR's `paper` model lacks.
def test_other_methods_resume_and_export(domains, monkeypatch, method):
    options = {
        "data": domains,
        "method": method,
        "batch_size": 4,
        "pool_batch_size": 4,
        "validation_shots": 2,
    }
    stop_at(monkeypatch, 3, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        train_tiny("paper", out="run", checkpoint_seconds=0, **options)
    run = train_tiny("paper", out="run", checkpoint_seconds=0, resume=True, **options)
    unbroken = train_tiny("paper", **options)
    assert same_weights(run, unbroken)
    assert read_csv(run.path / "history.csv") == read_csv(unbroken.path / "history.csv")
    expected = read_csv(run.path / "predictions.csv")
    actual = Classifier(export(run=run, quiet=True).path).predict(row["path"] for row in expected)
    assert [answer.confidence for answer in actual] == pytest.approx(
        [float(row["confidence"]) for row in expected], abs=2e-4
    )


def test_cutmix_is_refused_where_branches_see_no_pixels(domains):
    with pytest.raises(BvcrError, match="cutmix needs whole images"):
        train_tiny(data=domains, method="cmsda", mixing="cutmix")


def test_validation_keeps_the_best_step_and_not_the_last():
    branches = nn.ModuleDict({"joint": nn.Linear(1, 2, bias=False)})
    rows = dataclasses.replace(ROWS, validation=torch.arange(2))
    best = BestOnValidation(Result(branches, None), rows, lambda *_: column([1.0, -1.0]), torch.device("cpu"))
    for step, gain in enumerate([-1.0, 2.0, -3.0]):
        branches["joint"].weight.data = column([gain, 0.0])
        best.consider(Result(branches, None), step)
    assert (best.step, best.accuracy, best.branches["joint"].weight[0]) == (1, 100, 2)


def test_validation_images_are_neither_trained_on_nor_scored(domains):
    run = train_tiny("paper", data=domains, validation_shots=2)
    tables = {name: read_csv(run.path / f"{name}.csv") for name in ("labeled", "validation", "predictions")}
    assert Counter(row["label"] for row in tables["validation"]) == {"red": 2, "green": 2, "blue": 2}
    paths = [row["path"] for table in tables.values() for row in table]
    assert len(paths) == len(set(paths)) == 90
    assert run.metrics["images"]["scored"] == 90 - 9 - 6
    assert 1 <= run.metrics["selected"]["step"] <= 6
