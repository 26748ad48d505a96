"""The `tune` recipe: a whole backbone that learns from a teacher, within a budget."""

import math
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from click.testing import CliRunner
from torch.nn import functional as F

from bvcr import BvcrError, Classifier
from bvcr.cli.train import main
from bvcr.train.config.choices import gather_choices, resolve_settings
from bvcr.train.data.rows import Rows
from bvcr.train.features.bank import FeatureBank, Features
from bvcr.train.judge.outlook import Outlook
from bvcr.train.models.class_token import ClassTokenBlock
from bvcr.train.models.tensor_files import read_tensors
from bvcr.train.refine import warm_start
from bvcr.train.refine.methods.base import soft_consistency
from bvcr.train.refine.sampler import Sampler, schedule
from bvcr.train.runs import messages
from bvcr_export import export
from helpers import read_csv, tiny_flags, tiny_settings, train_tiny


@pytest.fixture
def other_teacher():
    weights = tiny_settings("paper")["weights"]
    return {"teacher": "test_resnet", "teacher_weights": weights, "teacher_image_size": 32}


@pytest.mark.parametrize(
    ("choices", "device", "expected"),
    [
        ({}, "cpu", ("vit_small_patch14_dinov2", 126, False)),
        ({"model_size": "small"}, "cpu", ("mobilenetv3_large_100", 160, False)),
        ({"model_size": "large"}, "cpu", ("vit_base_patch16_siglip_224", 224, True)),
        ({"model_size": "large"}, "cuda", ("vit_base_patch16_siglip_224", 224, False)),
        ({"model_size": "small", "recipe": "fast"}, "cpu", ("mobilenetv3_large_100", 224, True)),
        ({"backbone": "resnet18"}, "cpu", ("resnet18", 224, False)),
    ],
)
def test_a_size_chooses_the_student(choices, device, expected):
    settings = resolve_settings(choices, device)
    assert (settings.backbone.partition(".")[0], settings.image_size, settings.frozen) == expected


def test_a_size_and_another_backbone_clash_unless_one_is_in_the_config_file():
    with pytest.raises(BvcrError, match="Give only one"):
        resolve_settings({"model_size": "small", "backbone": "resnet18"}, "cpu")
    with pytest.raises(BvcrError, match="use small, medium, large"):
        resolve_settings({"model_size": "tiny"}, "cpu")
    Path("own.toml").write_text('model_size = "small"')
    assert (
        resolve_settings(gather_choices("own.toml", {"backbone": "resnet18"}), "cpu").backbone == "resnet18"
    )


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_steps_follow_the_pool_up_to_a_budget(device):
    def steps(pool, **choices):
        rows = Rows(torch.arange(60), torch.arange(0), torch.arange(pool), torch.zeros(0), 2)
        return schedule(resolve_settings(choices, device), rows).total

    assert steps(50) < steps(2000) == steps(100_000)
    assert (steps(50, steps=7), steps(50, epochs=3, batch_size=6)) == (7, 30)


def test_only_part_of_a_large_pool_is_taught_and_all_of_it_is_classified(domains, monkeypatch, other_teacher):
    asked, features = {}, FeatureBank.features

    def counted(bank, key, paths):
        asked[key.backbone] = len(paths)
        return features(bank, key, paths)

    monkeypatch.setattr(FeatureBank, "features", counted)
    run = train_tiny("tune", data=domains, pool_limit=40, **other_teacher)
    assert asked["test_resnet"] == 90 + 9 + 40
    assert len(read_csv(run.predictions_file)) == 81
    assert run.metrics["unseen"] == {"accuracy": 100, "images": 4 + 41}
    assert "the 45 held-out images that training never saw" in run.report_file.read_text()


def test_training_never_sees_the_images_that_are_kept_back(domains, monkeypatch):
    seen, sample, fit = set(), Sampler.__call__, warm_start.fit_head

    def sampled(sampler, number):
        step = sample(sampler, number)
        seen.update(step.pools[0].rows.tolist())
        return step

    def fitted(features, rows, leaning, teacher, penalty):
        seen.update(teacher.related.tolist())
        return fit(features, rows, leaning, teacher, penalty)

    monkeypatch.setattr(Sampler, "__call__", sampled)
    monkeypatch.setattr(warm_start, "fit_head", fitted)
    assert train_tiny("tune", data=domains, steps=10).metrics["images"]["kept_back"] == 8
    assert seen == set(range(99 + 8, 99 + 81))


def test_the_shared_trunk_trains_at_rates_that_fall_with_depth(domains):
    options = {"steps": 1, "warmup_steps": 0, "learning_rate": 1e-3, "layer_decay": 0.5, "tuned_blocks": 1}
    start = read_tensors(tiny_settings()["weights"])
    weights = read_tensors(train_tiny("tune", data=domains, **options).weights_file)

    def moved(ours, theirs):  # Adam's first step moves each weight by its rate.
        return float((weights[f"{ours}.mlp.fc1.weight"] - start[f"{theirs}.mlp.fc1.weight"]).abs().max())

    found = [moved(f"trunk.1.vit.blocks.{number}", f"blocks.{number}") for number in (3, 4)]
    found += [moved(f"branches.{name}.upper.blocks.5", "blocks.5") for name in ("source", "target")]
    assert found == pytest.approx([2.5e-4, 5e-4, 1e-3, 1e-3], rel=0.02)


@pytest.mark.parametrize(
    ("weights", "losses"),
    [
        ({}, {"intra_loss", "inter_loss"}),
        ({"inter_weight": 0}, {"intra_loss"}),
        ({"intra_weight": 0, "inter_weight": 0}, {"teacher_loss"}),
    ],
)
def test_without_its_consistency_losses_a_student_learns_the_teachers_labels(domains, weights, losses):
    (row,) = read_csv(train_tiny("tune", data=domains, steps=1, **weights).history_file)
    assert {name for name in row if name.endswith("_loss") and float(row[name])} == {"labelled_loss", *losses}


def test_a_soft_label_is_squared_and_counts_by_its_lead_over_chance():
    logits, labels = torch.tensor([[0.5, 0.5], [0.2, 0.8]]).log(), torch.tensor([[0.5, 0.5], [0.75, 0.25]])
    second = -(0.9 * math.log(0.2) + 0.1 * math.log(0.8))
    assert soft_consistency(logits, labels).item() == pytest.approx(0.5 * second / 2)


@pytest.mark.parametrize("backbone", ["test_efficientnet", "test_convnext", "test_vit2"])
def test_any_timm_backbone_can_be_the_student(domains, backbone):
    options = {"img_size": 32} if "vit" in backbone else {}
    torch.manual_seed(0)
    safetensors.torch.save_file(
        start := timm.create_model(backbone, **options).state_dict(), "own.safetensors"
    )
    run = train_tiny("tune", data=domains, backbone=backbone, weights="own.safetensors", steps=2)
    trained = read_tensors(run.weights_file)
    changed = {
        name for name in start if not torch.equal(start[name], trained.get(f"trunk.1.{name}", start[name]))
    }
    assert {name for name, x in start.items() if x.ndim == 4} <= changed
    assert not [name for name in changed if "running" in name]
    expected = read_csv(run.predictions_file)
    answers = Classifier(export(run=run, quiet=True).path).predict(row["path"] for row in expected)
    assert [x.confidence for x in answers] == pytest.approx(
        [float(x["confidence"]) for x in expected], abs=5e-3
    )


@pytest.mark.parametrize("options", [{}, {"qk_norm": True}, {"qkv_bias": False}])
def test_the_last_blocks_short_way_gives_the_same_class_token(options):
    torch.manual_seed(0)
    block, tokens = timm.create_model("test_vit", **options).blocks[0], torch.randn(3, 5, 64)
    for weight in block.parameters():
        weight.data.normal_(std=0.3)
    torch.testing.assert_close(ClassTokenBlock(block)(tokens), block(tokens)[:, :1], atol=1e-4, rtol=1e-4)


def test_a_teacher_that_knows_nothing_gives_way_to_the_students_own_backbone(
    domains, monkeypatch, other_teacher
):
    features = FeatureBank.features

    def blind_teacher(bank, key, paths):
        noise = F.normalize(torch.randn(len(paths), 64, generator=torch.Generator().manual_seed(0)))
        return (
            Features(noise, noise[None][:0]) if key.backbone == "test_resnet" else features(bank, key, paths)
        )

    monkeypatch.setattr(FeatureBank, "features", blind_teacher)
    metrics = train_tiny("tune", data=domains, shots=5, **other_teacher).metrics
    assert (metrics["teacher"]["backbone"], metrics["accuracy"]) == ("test_vit", 100)
    assert "which took over" in messages.remarks(metrics)[0]


def test_a_student_is_judged_on_what_it_has_not_learnt_by_heart(run):
    teacher = torch.tensor([[0.98, 0.02]]).repeat(1000, 1)
    student = teacher.clone()
    assert Outlook.of(student, teacher, kept_back=100).shortfall is None
    student[:20] = student[:20].flip(1)
    outlook = Outlook.of(student, teacher, kept_back=100)
    assert (outlook.accuracy, outlook.shortfall) == pytest.approx((0.82, 0.16), abs=0.01)
    assert Outlook.of(student, teacher, kept_back=0).accuracy == pytest.approx(0.96, abs=0.01)

    teaching = run.metrics["teacher"] | {"backbone": resolve_settings({}, "cpu").teacher, "shortfall": 16}
    said = " ".join(messages.remarks(run.metrics | {"teacher": teaching}))
    assert all(part in said for part in ("16 or more points worse than its teacher", "--model-size large"))


def test_a_run_says_how_long_it_expects_to_take_and_names_the_quick_way(domains, monkeypatch):
    monkeypatch.setattr("bvcr.train.runs.forecast._seconds_each", lambda *_: 1.0)
    flags = [f"--data={domains}", "--target=field", "--device=cpu"]
    said = CliRunner().invoke(main, [*flags, *tiny_flags("tune")]).stderr
    (line,) = (line for line in said.splitlines() if line.startswith("Time"))
    assert all(part in line for part in ("minutes", "--recipe fast"))
