"""Which backbone teaches, and what a run says of it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
from click.testing import CliRunner
from PIL import Image
from torch.nn import functional as F

from bvcr import Classifier
from bvcr.cli.train import main
from bvcr.console import Reporter
from bvcr.train import Run
from bvcr.train.config.choices import resolve_settings
from bvcr.train.features.bank import FeatureKey
from bvcr.train.features.names import name_features
from bvcr.train.models import siglip
from bvcr.train.models.tensor_files import write_tensors
from bvcr_export import export
from helpers import COLOURS, flat_pile, read_csv, same_weights, tiny_flags, tiny_settings, train_tiny

DINO = "vit_small_patch14_dinov2.lvd142m"


@pytest.mark.parametrize(
    ("choices", "backbone", "teacher", "weights"),
    [
        ({}, DINO, siglip.NAME, None),
        ({"recipe": "fast"}, siglip.NAME, "self", None),
        ({"model_size": "large"}, siglip.NAME, "self", None),
        ({"backbone": "timm/ViT-B-16-SigLIP2"}, siglip.NAME, "self", None),
        ({"backbone": "dinov2-s"}, DINO, siglip.NAME, None),
        ({"backbone": "dinov2-s", "teacher": "dinov2-s"}, DINO, "self", None),
        ({"weights": "own"}, DINO, "self", "own"),
        ({"weights": "own", "teacher": "siglip2-b"}, DINO, siglip.NAME, "own"),
        ({"weights": "own", "teacher_weights": "large"}, DINO, siglip.NAME, "own"),
        ({"model_size": "large", "teacher_weights": "large"}, siglip.NAME, "self", "large"),
    ],
)
def test_the_default_teacher_is_siglip2_unless_the_command_is_offline(choices, backbone, teacher, weights):
    settings = resolve_settings(choices, "cpu")
    assert (settings.backbone, settings.teacher, settings.weights and settings.weights.name) == (
        backbone,
        teacher,
        weights,
    )


def test_any_backbone_can_teach_another_and_is_not_exported(domains, run, model_file):
    Path("teacher.toml").write_text("teacher_image_size = 64")
    flags = ["--teacher=test_resnet", f"--teacher-weights={tiny_settings('paper')['weights']}", *tiny_flags()]
    flags += [f"--data={domains}", "--target=field", "--config=teacher.toml", "--out=run", "--device=cpu"]
    said, taught = CliRunner().invoke(main, flags).stderr, Run(Path("run"))
    assert all(part in said for part in ("Teacher  test_resnet", "The pool's clusters are trusted"))
    assert (taught.metrics["teacher"]["backbone"], taught.metrics["accuracy"]) == ("test_resnet", 100)
    assert not same_weights(taught, run)
    assert CliRunner().invoke(main, [*flags, "--resume"]).exit_code == 0
    exported = export("model.onnx", taught, quiet=True).path
    assert exported.stat().st_size == pytest.approx(model_file.stat().st_size, rel=1e-3)
    assert Classifier(exported).predict(domains / "field/red/red0.png")[0].label == "red"


def test_a_large_source_is_sampled_the_same_way_for_every_seed(domains):
    plans = [train_tiny(data=domains, source_per_class=5, seed=seed, shots=0) for seed in (1, 2)]
    assert [run.metrics["images"]["source"] for run in plans] == [15, 15]
    assert plans[0].plan.fingerprint == plans[1].plan.fingerprint


def test_near_copies_of_labelled_images_are_not_scored(own_domains):
    frame = np.array(Image.open(own_domains / "field/red/red0.png"))
    frame[0, 0] = 0
    Image.fromarray(frame).save(own_domains / "field/red/next_frame.png")
    Path("few.csv").write_text("path,label\n" + "".join(f"{c}0,{c}\n" for c in COLOURS))
    run = train_tiny(data=own_domains, labeled="few.csv")
    scored = {Path(row["path"]).stem for row in read_csv(run.held_out_file)}
    assert "next_frame" not in scored
    assert len(scored) == run.metrics["images"]["scored"] > 80


def test_two_held_out_images_do_not_replace_the_estimate(domains, capsys):
    flat_pile(domains / "field", Path("pile"))
    Path("pile/red").mkdir()
    for name in ("red8.png", "red9.png"):
        shutil.move(Path("pile", name), "pile/red")
    Path("few.csv").write_text("path,label\n" + "".join(f"{c}{n},{c}\n" for c in COLOURS for n in range(4)))
    run = train_tiny(source=domains / "studio", target="pile", labeled="few.csv", quiet=False)
    for said in (capsys.readouterr().err, run.report_file.read_text()):
        assert all(part in said for part in ("2 of 2 held-out", "Estimated accuracy", "on 12 labelled"))
        assert "100.0%" not in said


def test_classes_with_no_label_or_no_answer_are_named_and_listed_first(own_domains, capsys):
    shutil.rmtree(own_domains / "field/red")
    Path("few.csv").write_text("path,label\nblue0,blue\nblue1,blue\n")
    report = train_tiny(data=own_domains, labeled="few.csv", quiet=False).report_file.read_text()
    for said in (capsys.readouterr().err, report):
        assert "no target label: green, red" in said
        assert "never the answer: red" in said
    assert sorted(COLOURS, key=lambda name: report.index(f"<td>{name}</td>")) == ["red", "green", "blue"]


def test_class_names_are_read_by_the_text_side_beside_the_users_weights(capsys):
    generator, width = torch.Generator().manual_seed(0), 64
    shapes = {"token_embedding.weight": (7, width), "positional_embedding": (6, width)}
    block = {
        "attn.in_proj_": 3,
        "attn.out_proj.": 1,
        "mlp.c_fc.": 4,
        "mlp.c_proj.": 1,
        "ln_1.": 0,
        "ln_2.": 0,
    }
    layers = {f"transformer.resblocks.0.{name}": x for name, x in block.items()}
    for name, factor in (layers | {"ln_final.": 0, "text_projection.": 1}).items():
        matrix = (factor * width, width * (4 if "c_proj" in name else 1))
        shapes |= {f"{name}weight": matrix if factor else (width,), f"{name}bias": (width * max(1, factor),)}
    w = {name: torch.randn(shape, generator=generator) / 4 for name, shape in shapes.items()}
    write_tensors(file := Path("siglip.safetensors"), {f"text.{name}": x for name, x in w.items()})
    key, classes = FeatureKey(siglip.NAME, file, 224), ["Sea_Lion", "seaLion", "lion!"]
    assert name_features(key, classes, Reporter()) is None
    assert "tokenizer.json" in capsys.readouterr().err

    vocabulary = {
        word: number for number, word in enumerate(["pad", "a", "picture", "of", "sea", "lion", "?"])
    }
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save("tokenizer.json")

    def layer(name, x, function=F.linear):
        name = name if name.startswith(("ln_f", "text")) else f"transformer.resblocks.0.{name}"
        return function(x, w[f"{name}weight"], w[f"{name}bias"])

    def norm(x, *weights):
        return F.layer_norm(x, (width,), *weights, 1e-6)

    x = w["token_embedding.weight"][torch.tensor([[1, 2, 3, 4, 5, 0]] * 2 + [[1, 2, 3, 5, 0, 0]])]
    x = x + w["positional_embedding"]
    x = x + layer(
        "attn.out_proj.",
        F.scaled_dot_product_attention(*layer("attn.in_proj_", layer("ln_1.", x, norm)).chunk(3, 2)),
    )
    x = x + layer("mlp.c_proj.", F.gelu(layer("mlp.c_fc.", layer("ln_2.", x, norm)), approximate="tanh"))
    expected = F.normalize(layer("text_projection.", layer("ln_final.", x[:, -1], norm)))
    for _ in ("computed", "cached"):
        torch.testing.assert_close(name_features(key, classes, Reporter()), expected, atol=1e-5, rtol=0)
