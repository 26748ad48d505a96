import json
import random
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from torchvision.transforms.v2.functional import normalize

from bvcr import BvcrError
from bvcr.console import Reporter
from bvcr.images import load_image
from bvcr.train import Run, train
from bvcr.train.config.choices import resolve_settings
from bvcr.train.config.methods import METHODS
from bvcr.train.config.settings import Settings
from bvcr.train.features.bank import FeatureBank, FeatureKey
from bvcr.train.features.frozen import CachedViews
from bvcr.train.judge.stage import check_not_collapsed
from bvcr.train.models.backbones import load_backbone
from bvcr.train.models.tensor_files import read_tensors, write_tensors
from bvcr.train.refine import loop
from bvcr_export import export
from helpers import (
    COLOURS,
    command,
    read_csv,
    same_weights,
    save_noisy,
    tiny_flags,
    tiny_settings,
    train_tiny,
)

RECIPES = ["fast", "tune", "paper"]


@pytest.mark.parametrize("recipe", RECIPES)
def test_changing_the_pools_hidden_labels_changes_no_weight(own_domains, recipe):
    Path("labels.csv").write_text("path,label\n" + "".join(f"{c}/{c}0.png,{c}\n" for c in COLOURS))
    options = {"data": own_domains, "labeled": "labels.csv", "threshold": 0, "head_learning_rate": 5e-4}
    honest = train_tiny(recipe, **options)
    rng = random.Random(0)
    for path in sorted((own_domains / "field").glob("*/*[1-9].png")):
        path.rename(own_domains / "field" / rng.choice(list(COLOURS)) / f"{rng.random()}.png")
    shuffled = train_tiny(recipe, **options)
    assert read_csv(honest.path / "held_out.csv") != read_csv(shuffled.path / "held_out.csv")
    assert same_weights(honest, shuffled)
    # The comparison can fail: the pool's pixels do reach the weights.
    save_noisy(own_domains / "field/red/new.png", COLOURS["red"], 99, haze=0.3)
    assert not same_weights(honest, train_tiny(recipe, **options))


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("switch", ["intra_weight", "inter_weight"])
def test_each_consistency_loss_moves_the_weights(domains, recipe, switch):
    # A weight of 0 would also change the random draws. One that rounds to nothing does not.
    options = {"data": domains, "threshold": 0, "steps": 2}
    assert not same_weights(train_tiny(recipe, **options), train_tiny(recipe, **options, **{switch: 1e-300}))


@pytest.mark.parametrize("options", [{}, {"shots": 0}, {"method": "st"}, {"recipe": "tune"}])
def test_the_loop_teaches_random_heads(domains, options):
    options = {
        "data": domains,
        "warm_start": False,
        "cached_views": 0,
        "steps": 20,
        "batch_size": 8,
    } | options
    untrained, trained = (
        train_tiny(**options, pool_batch_size=8, learning_rate=0, head_learning_rate=rate).metrics["accuracy"]
        for rate in (0, 3e-3)
    )
    assert untrained < 70 < 95 < trained


@pytest.mark.parametrize("options", [{}, {"recipe": "tune"}, {"cached_views": 0}])
def test_the_pool_makes_up_for_a_colour_cast_that_misleads_the_labels_alone(options):
    for domain, (name, cast) in enumerate({"studio": 0, "field": np.array([22, -11, -11])}.items()):
        for label, (colour, rgb) in enumerate(COLOURS.items()):
            for number in range(60):
                faint = 128 + 0.2 * (np.array(rgb) - 128) + cast
                save_noisy(Path("data", name, colour, f"{number}.png"), faint, (domain, label, number))
    metrics = train_tiny(shots=0, **options).metrics
    assert metrics["baseline_accuracy"] < 80 < 95 < metrics["accuracy"]


def test_the_paper_recipe_trains_two_unshared_networks(domains):
    run = train_tiny("paper", data=domains, steps=40, learning_rate=3e-3, head_learning_rate=3e-3)
    assert run.metrics["accuracy"] > 90
    weights = read_tensors(run.weights_file)
    start = read_tensors(tiny_settings("paper")["weights"])["conv1.0.weight"]
    source, target = (weights[f"branches.{name}.upper.conv1.0.weight"] for name in ("source", "target"))
    assert len(torch.stack([start, source, target]).unique(dim=0)) == 3


@pytest.mark.parametrize(
    ("recipe", "dtype"), [("fast", torch.float16), ("tune", torch.bfloat16), ("paper", torch.bfloat16)]
)
def test_mixed_precision_reaches_every_weight(domains, monkeypatch, recipe, dtype):
    options = {
        "data": domains,
        "cached_views": 0,
        "steps": 2,
        "weight_decay": 0,
        "learning_rate": 0.01,
        "threshold": 0,
    }
    untrained = train_tiny(recipe, **options | {"learning_rate": 0, "head_learning_rate": 0})
    monkeypatch.setattr(loop, "training_dtype", lambda device: dtype)
    before, after = (read_tensors(run.weights_file) for run in (untrained, train_tiny(recipe, **options)))
    matrices = [name for name in before if name.startswith("branches.") and before[name].ndim > 1]
    assert matrices
    assert not [name for name in matrices if torch.equal(before[name], after[name])]


def test_the_paper_recipe_has_the_published_settings():
    paper = resolve_settings({"recipe": "paper"}, "cpu")
    assert (paper.backbone, paper.image_size, paper.epochs, paper.seed) == ("resnet34.tv_in1k", 224, 100, 123)
    assert (paper.optimizer, paper.momentum) == ("sgd", 0.95)
    assert (paper.threshold, paper.intra_weight, paper.final_temperature, paper.warm_start) == (
        0.9,
        1,
        1.5,
        False,
    )


@pytest.mark.parametrize(
    ("name", "width"), [("resnet34.tv_in1k", 512), ("vgg16.tv_in1k", 4096), ("alexnet", 4096)]
)
def test_the_papers_backbones_build(name, width):
    assert load_backbone(name, 64, "all", pretrained=False).width == width


@pytest.mark.parametrize("prefix", ["timm/", "hf-hub:timm/", "https://huggingface.co/timm/"])
def test_a_backbone_may_be_named_as_the_hub_spells_it(prefix):
    assert resolve_settings({"backbone": f"{prefix}resnet18.a1_in1k"}, "cpu").backbone == "resnet18.a1_in1k"


@pytest.mark.parametrize(
    "name", ["vit_small_patch32_224", "deit_tiny_distilled_patch16_224", "coat_lite_tiny"]
)
def test_other_vits_train_and_export_with_timms_own_features(own_domains, name):
    for path in own_domains.glob("*/*/*[0-9][0-9].png"):
        path.unlink()
    torch.manual_seed(0)
    network = timm.create_model(name, num_classes=0).eval()
    write_tensors(weights := Path("weights.safetensors"), network.state_dict())
    backbone = load_backbone(name, 224, 0, pretrained=True, weights=weights)
    pixels = torch.randint(256, (2, 224, 224, 3))
    torch.testing.assert_close(backbone.trunk(pixels), network(backbone.trunk[0](pixels)))
    run = train_tiny(data=own_domains, backbone=name, weights=weights, image_size=224)
    assert run.metrics["accuracy"] > 90
    assert export("model.onnx", run, quiet=True).largest_difference < 1e-4


@pytest.mark.parametrize("cut", [0, 2, "all"])
def test_a_cut_backbone_gives_timms_own_features(cut):
    network = timm.create_model("test_vit", img_size=32, num_classes=0).eval()
    for weight in network.parameters():  # Fresh layer scales are so small that they would hide a block.
        weight.data = torch.randn(weight.shape, generator=torch.Generator().manual_seed(weight.numel())) / 4
    write_tensors(file := Path("weights.safetensors"), network.state_dict())
    pixels, config = torch.randint(256, (2, 32, 32, 3)), network.pretrained_cfg
    expected = network(normalize(pixels.permute(0, 3, 1, 2) / 255, config["mean"], config["std"]))
    backbone = load_backbone("test_vit", 32, cut, pretrained=True, weights=file)
    torch.testing.assert_close(backbone.upper(backbone.trunk(pixels)), expected, atol=1e-4, rtol=1e-4)


def test_features_are_kept_apart_for_each_backbone_and_size(domains):
    paths = sorted(map(str, domains.glob("field/red/*")))
    keys = [
        FeatureKey(name, None, size)
        for name, size in (("test_vit", 32), ("test_vit", 48), ("test_resnet", 48))
    ]
    backbones = {key: load_backbone(key.backbone, key.image_size, 0, pretrained=False) for key in keys}
    with ExitStack() as cleanup:
        bank = FeatureBank("bvcr", torch.device("cpu"), Reporter(quiet=True), cleanup)
        for key in keys:
            bank.add_features(key, backbones[key], strong_views=0)
        bank.scan(paths)
        for key in keys:
            pixels = torch.from_numpy(np.stack([load_image(path, key.image_size) for path in paths]))
            expected = torch.nn.functional.normalize(backbones[key].trunk(pixels))
            torch.testing.assert_close(bank.features(key, paths).original, expected, atol=1e-4, rtol=0)


def test_a_second_run_uses_the_cache_but_never_for_a_changed_image(own_domains, monkeypatch):
    first = train_tiny(data=own_domains)
    computed, compute = [], CachedViews._compute

    def counted(self, pixels, *rest):
        computed.append(len(pixels))
        return compute(self, pixels, *rest)

    monkeypatch.setattr(CachedViews, "_compute", counted)
    second = train_tiny(data=own_domains)
    assert not computed
    assert first.path != second.path
    assert same_weights(first, second)
    changed = read_csv(first.path / "held_out.csv")[0]["path"]
    save_noisy(Path(changed), COLOURS["red"], 12345, haze=0.3)
    answers = read_csv(train_tiny(data=own_domains, shots=0).path / "predictions.csv")
    assert computed == [1, 1]
    assert [row["label"] for row in answers if row["path"] == changed] == ["red"]


def test_an_ignored_setting_is_reported_and_not_recorded(domains, capsys):
    options = {"data": domains, "method": "st", "intra_weight": 3, "learning_rate": 1, "momentum": 0.5}
    run = train_tiny(**options, out="run", quiet=False)
    assert [line for line in capsys.readouterr().err.splitlines() if "ignored" in line] == [
        "The setting learning_rate is ignored: the backbone is frozen.",
        "The setting intra_weight is ignored: the method st does not read it.",
    ]
    recorded = json.loads(run.plan_file.read_text())["settings"]
    assert recorded.keys() & options.keys() == {"method", "momentum"}
    assert train_tiny(**options, out="run", resume=True) == run


@pytest.mark.parametrize("method", METHODS)
def test_a_method_reads_the_settings_that_are_listed_for_it_and_no_others(domains, monkeypatch, method):
    read = set()

    def watched(settings, name):
        caller = sys._getframe(1).f_globals["__name__"]
        read.update([name] if caller.startswith("bvcr.train.refine.methods") else [])
        return object.__getattribute__(settings, name)

    monkeypatch.setattr(Settings, "__getattribute__", watched)
    train_tiny(data=domains, method=method, steps=1)
    train_tiny(data=domains, method=method, steps=1, intra_weight=0, inter_weight=0)
    of_some = {name for entry in METHODS.values() for name in entry.settings}
    read_by_the_stages = {
        "pool_batch_size",
        "pool_statistics",
        "use_guide",
        "teacher",
        "teacher_weights",
        "teacher_image_size",
    }
    assert read & of_some == set(METHODS[method].settings) - read_by_the_stages


def test_the_paper_recipe_keeps_pretrained_batch_statistics_and_cmsda_does_not(domains):
    name = "bn1.running_mean"
    start = read_tensors(tiny_settings("paper")["weights"])[name]
    for method, branch, kept in (("bvcr", "target", True), ("cmsda", "joint", False)):
        run = train_tiny("paper", data=domains, method=method, steps=3, validation_shots=1, batch_size=4)
        assert torch.equal(read_tensors(run.weights_file)[f"branches.{branch}.upper.{name}"], start) == kept


def test_the_pseudo_labels_weight_rises_over_the_ramp(domains):
    still = {"learning_rate": 0, "head_learning_rate": 0, "threshold": 0, "steps": 5}
    ramped, full = (
        np.array([float(row["intra_loss"]) for row in read_csv(run.history_file)])
        for run in (train_tiny("paper", data=domains, ramp_share=share, **still) for share in (0.5, 0))
    )
    assert ramped / full == pytest.approx([0, 0.5, 1, 1, 1], abs=1e-3)


def test_pool_statistics_change_batch_normalisation_alone(domains):
    plain, adapted = (
        read_tensors(train_tiny("paper", data=domains, method="st", pool_statistics=on).weights_file)
        for on in (False, True)
    )
    changed = {name.rpartition(".")[2] for name in plain if not torch.equal(plain[name], adapted[name])}
    assert changed == {"running_mean", "running_var", "num_batches_tracked"}


def test_a_diverged_run_fails_and_stays_unfinished(domains):
    with pytest.raises(BvcrError, match="diverged"):
        train_tiny("paper", data=domains, learning_rate=1e6, head_learning_rate=1e6, out="run")
    assert not Run(Path("run")).finished


def test_one_class_for_the_whole_pool_is_a_collapse_unless_the_baseline_agrees():
    one_class, varied = torch.eye(3)[[0] * 30], torch.eye(3).repeat(10, 1)
    check_not_collapsed(one_class, one_class)
    check_not_collapsed(varied, varied)
    with pytest.raises(BvcrError, match="collapsed: 100%"):
        check_not_collapsed(one_class, varied)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"treshold": 0.5}, "Did you mean 'threshold'"),
        ({"threshold": 90}, "threshold = 90"),
        ({"steps": 0}, "steps = 0"),
        ({"backbone": "resnet3"}, "Unknown backbone.*Similar"),
        ({"backbone": "resnet18.a1_in1"}, "no weights tagged 'a1_in1'.*resnet18.a1_in1k"),
        ({"backbone": "test_resnet"}, "does not hold weights for test_resnet"),
        ({"weights": "absent.safetensors"}, "no file"),
        ({"config": "absent.toml"}, "Cannot read the settings"),
    ],
)
def test_wrong_settings_are_named(domains, options, message):
    with pytest.raises(BvcrError, match=message):
        train_tiny(data=domains, **options)


def test_keywords_win_over_the_config_file_whose_paths_start_beside_it(domains):
    Path("setup").mkdir()
    shutil.copy(tiny_settings()["weights"], "setup/vit.safetensors")
    Path("setup/run.toml").write_text(
        '\ufeffbackbone = "test_vit"\nweights = "vit.safetensors"\nsteps = 9\nseed = 5'
    )
    run = train(data=domains, target="field", config="setup/run.toml", image_size=32, steps=2, recipe="fast")
    assert (run.plan.settings.steps, run.plan.settings.seed) == (2, 5)


def test_weights_that_cannot_be_downloaded_are_an_error(domains, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    result = command("bvcr-train", "--data", domains, "--target", "field")
    assert result.returncode == 1
    assert "Cannot get pretrained weights" in result.stderr
    assert "--weights FILE" in result.stderr
    assert "Traceback" not in result.stderr


def test_with_no_data_the_command_trains_on_the_sample_and_says_so():
    result = command("bvcr-train", "--target", "clipart", "--shots", "3", *tiny_flags())
    assert (result.returncode, result.stdout) == (0, "")
    for said in (
        "built-in sample",
        "24 labelled",
        "Recipe   fast",
        "Device",
        "Accuracy",
        "Next: bvcr-export",
    ):
        assert said in result.stderr
    assert Run.newest(finished=True).metrics["sample"] is True
