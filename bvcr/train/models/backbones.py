"""Pretrained networks by name, and where they are cut into a trunk and branches."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from huggingface_hub import try_to_load_from_cache
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from bvcr.errors import BvcrError, UsageError
from bvcr.labels.names import near_miss
from bvcr.logs import only_errors_from
from bvcr.train.models import siglip
from bvcr.train.models.class_token import ClassTokenBlock

# The weights that the paper used. timm's bare "resnet34" has newer ones.
_ALIASES = {
    "siglip2-b": siglip.NAME,
    "vit-b-16-siglip2": siglip.NAME,
    "dinov2-s": "vit_small_patch14_dinov2.lvd142m",
    "mobilenetv3-l": "mobilenetv3_large_100.ra_in1k",
    "resnet34": "resnet34.tv_in1k",
    "resnet-34": "resnet34.tv_in1k",
    "vgg16": "vgg16.tv_in1k",
    "vgg-16": "vgg16.tv_in1k",
}
_SIZE_ERRORS = (RuntimeError, AssertionError, ValueError, IndexError)
_HUB_PREFIX = re.compile(r"^(hf[-_]hub:|(https://)?(huggingface|hf)\.co/)?timm/")


class Normalise(nn.Module):
    """From (batch, size, size, 3) in 0 to 255 to what the backbone was trained on."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean) * 255)
        self.register_buffer("std", torch.tensor(std) * 255)

    def forward(self, pixels: Tensor) -> Tensor:
        # In torch the result stays channels-last in memory, which convolutions like best.
        planes = pixels.permute(0, 3, 1, 2).to(self.mean.dtype)
        # Whole rows, since ONNX Runtime is slow to broadcast over three channels at a time.
        mean, std = (x[:, None, None].expand(-1, 1, planes.shape[3]) for x in (self.mean, self.std))
        return (planes - mean) / std


class _LowerBlocks(nn.Module):
    def __init__(self, vit: Any) -> None:
        super().__init__()
        self.vit = vit

    def forward(self, images: Tensor) -> Tensor:
        return self.vit.forward_features(images)


class _UpperBlocks(nn.Module):
    def __init__(self, blocks: nn.Module, norm: nn.Module) -> None:
        super().__init__()
        self.blocks, self.norm = blocks, norm

    def forward(self, tokens: Tensor) -> Tensor:
        return self.norm(self.blocks(tokens)[:, 0])


@dataclass(frozen=True)
class Backbone:
    """`upper(trunk(pixels))` gives `width` features."""

    trunk: nn.Module
    upper: nn.Module
    width: int
    takes_half_size: bool


def canonical_name(name: str) -> str:
    name = _HUB_PREFIX.sub("", name.strip().lower())
    return _ALIASES.get(name, name)


def load_backbone(
    name: str,
    image_size: int,
    tuned_blocks: int | str,
    *,
    pretrained: bool,
    weights: Path | None = None,
    flag: str = "--weights",
) -> Backbone:
    """Without `pretrained` the weights are random, for a run's own to be loaded over them."""
    _check_name(name, needs_download=pretrained and not weights)
    if weights and not weights.is_file():
        raise UsageError(f"{flag}: there is no file {weights}.")
    try:
        network = (
            _alexnet(pretrained, weights)
            if name == "alexnet"
            else _timm(name, image_size, pretrained, weights)
        )
    except Exception as error:  # Hubs, unpicklers and state dicts each raise types of their own.
        reason = " ".join(str(error).split())[:200]
        if weights:
            raise BvcrError(
                f"{weights} does not hold weights for {name} at {image_size} px: {reason}"
            ) from error
        raise BvcrError(
            f"Cannot get pretrained weights for {name}: {reason}\n"
            f"Check the connection, or download them elsewhere and pass {flag} FILE."
        ) from error

    config = getattr(network, "pretrained_cfg", {})
    normalise = Normalise(config.get("mean", IMAGENET_DEFAULT_MEAN), config.get("std", IMAGENET_DEFAULT_STD))
    try:
        width = _width(network, image_size)
    except _SIZE_ERRORS as error:
        raise UsageError(f"{name} cannot take --image-size {image_size}: {error}") from error
    takes_half_size = False
    if getattr(network, "dynamic_img_size", False) or not config.get("fixed_input_size"):
        with suppress(*_SIZE_ERRORS):  # Patches of 32 do not divide 112.
            takes_half_size = _width(network, image_size // 2) == width
    lower, upper = _cut(network, tuned_blocks, name)
    return Backbone(nn.Sequential(normalise, lower), upper, width, takes_half_size)


def weights_by_depth(trunk: Any) -> list[list[nn.Parameter]]:
    """A trunk's weights in its blocks or stages, from the pixels up."""
    network = trunk[-1].vit if isinstance(trunk[-1], _LowerBlocks) else trunk[-1]
    if not hasattr(network, "group_matcher"):
        return [list(network.parameters())]
    groups = timm.models.group_parameters(network, network.group_matcher(coarse=True), return_values=True)
    return [groups[depth] for depth in sorted(groups)]


def _check_name(name: str, *, needs_download: bool) -> None:
    if name == "alexnet":
        return
    if ":" in name or not timm.is_model(name):
        similar = timm.list_models(f"*{name[:6]}*", pretrained=True)[:5]
        hint = f" Similar: {', '.join(similar)}." if similar else ""
        raise UsageError(f"Unknown backbone '{name}': use alexnet or a model name from timm.{hint}")
    architecture, dot, tag = name.partition(".")
    published = timm.list_pretrained(f"{architecture}.*")
    if dot and name not in timm.list_models(f"{architecture}.*", include_tags=True):
        meant = near_miss(name, published, cutoff=0.9)
        hint = f"Did you mean '{meant}'?" if meant else f"It has {', '.join(published) or 'none'}."
        raise UsageError(f"timm's {architecture} has no weights tagged '{tag}'. {hint}")
    if needs_download and not ((config := timm.get_pretrained_cfg(name)) and config.has_weights):
        raise UsageError(
            f"timm has no pretrained weights for {name}. Choose another, or pass --weights FILE."
        )


@torch.no_grad()
def _width(network: nn.Module, image_size: int) -> int:
    features = network.eval()(torch.zeros(1, 3, image_size, image_size))
    if not isinstance(features, Tensor) or features.ndim != 2:
        raise UsageError("This backbone does not give one vector for each image. Choose another.")
    return features.shape[1]


def _cut(network: Any, tuned_blocks: int | str, name: str) -> tuple[nn.Module, nn.Module]:
    # A subclass may read other tokens too, as a distilled DeiT does.
    reads_class_token = type(network) is VisionTransformer and network.global_pool == "token"
    if reads_class_token and type(last := network.blocks[-1]) is Block:
        network.blocks[-1] = ClassTokenBlock(last)
    if isinstance(tuned_blocks, str):
        return nn.Identity(), network
    if tuned_blocks == 0:
        return network, nn.Identity()
    if not reads_class_token:
        raise UsageError(
            f"Only a ViT with one class token can be tuned in part. For {name}, set tuned_blocks = 0."
        )
    if tuned_blocks > len(network.blocks):
        raise UsageError(f"tuned_blocks is {tuned_blocks}, but {name} has {len(network.blocks)} blocks.")
    upper = _UpperBlocks(network.blocks[-tuned_blocks:], nn.Sequential(network.norm, network.fc_norm))
    network.blocks, network.norm, network.fc_norm = (
        network.blocks[:-tuned_blocks],
        nn.Identity(),
        nn.Identity(),
    )
    return _LowerBlocks(network), upper


@only_errors_from("huggingface_hub", "timm")  # They warn of tokens, retries and unused weights.
def _timm(name: str, image_size: int, pretrained: bool, weights: Path | None) -> nn.Module:
    options: dict[str, Any] = {}
    config = timm.get_pretrained_cfg(name)
    # Once downloaded, weights are read from disk: timm alone would call the hub on every run.
    hub_id = config.hf_hub_id if config else None
    file = weights or (try_to_load_from_cache(hub_id, "model.safetensors") if hub_id else None)
    if name == siglip.NAME and pretrained and not weights:
        options["pretrained_cfg_overlay"] = {"state_dict": siglip.image_weights()}
    elif isinstance(file, str | Path):
        options["pretrained_cfg_overlay"] = {"file": str(file), "custom_load": False}
    if config and config.fixed_input_size:
        options["img_size"] = image_size  # Resamples the position embedding once, here.
    if name.partition(".")[0] in timm.list_models(module="vision_transformer"):
        options["dynamic_img_size"] = pretrained  # For half-size views. An exported graph has one size.
    network = timm.create_model(name, pretrained=pretrained, num_classes=0, **options)
    if weights:
        # timm leaves what a file lacks at its random start, which shows as a difference between two loads.
        again = timm.create_model(name, pretrained=True, num_classes=0, **options)
        for (key, first), second in zip(network.named_parameters(), again.parameters(), strict=True):
            if not torch.equal(first, second):
                raise ValueError(f"{key} is missing or is not a number")
    return network


def _alexnet(pretrained: bool, weights: Path | None) -> nn.Module:
    network = torchvision.models.alexnet(weights="IMAGENET1K_V1" if pretrained and not weights else None)
    if weights:
        network.load_state_dict(timm.models.load_state_dict(str(weights), weights_only=True))
    network.classifier[-1] = nn.Identity()
    return network
