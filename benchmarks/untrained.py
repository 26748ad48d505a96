"""Models with random weights, which run as fast as trained ones and need no download."""

from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch

from bvcr.model_card import ModelCard
from bvcr.train.config.choices import resolve_settings
from bvcr.train.models.backbones import canonical_name, load_backbone
from bvcr.train.models.loading import build_model
from bvcr.train.models.model import Model
from bvcr_export.graph import halved, to_onnx, with_card
from bvcr_export.quantise import to_int8

CLASSES = [str(number) for number in range(31)]


def write_weights(file: Path, backbone: str = "dinov2-s", **options: Any) -> Path:
    safetensors.torch.save_file(timm.create_model(canonical_name(backbone), **options).state_dict(), file)
    return file


def random_model(**choices: object) -> tuple[Model, int]:
    """And its image size."""
    settings = resolve_settings(choices, "cpu")
    size = settings.image_size
    backbone = load_backbone(settings.backbone, size, settings.tuned_blocks, pretrained=False)
    model = build_model(backbone, settings, len(CLASSES)).requires_grad_(False)
    for weight in model.parameters():  # A runtime would compute two equal branches once.
        weight.add_(0.01 * torch.randn_like(weight))
    return model, size


def write_model(file: Path, precision: str = "fp32", **choices: object) -> Path:
    model, size = random_model(**choices)
    images = torch.randint(256, (2, size, size, 3), dtype=torch.uint8)
    graph = to_onnx(halved(model) if precision == "fp16" else model, images, str(choices))
    if precision == "int8":
        graph = to_int8(graph, images.numpy())
    card = ModelCard(classes=CLASSES, image_size=size, provenance={"branches": list(model.branches)})
    file.write_bytes(with_card(graph, card))
    return file
