"""Weak and strong views of whole batches, on their device, with separate draws for each image.

Draws are made on the host, so the batch is grouped by operation without waiting for the device.
"""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2 import functional as vision

View = Literal["original", "weak", "strong"]

OPERATIONS_PER_IMAGE = 2
GREY = 127.5
_SMALLEST_CROP = 0.875  # 224 of 256, the usual random crop.
_LARGEST_CUTOUT = 0.5


def _blend(base: Tensor, images: Tensor, level: Tensor) -> Tensor:
    return torch.lerp(base, images, 0.1 + 1.8 * level).clamp(0, 255)


def _colour(images: Tensor, level: Tensor) -> Tensor:
    return _blend(vision.rgb_to_grayscale(images), images, level)


def _brightness(images: Tensor, level: Tensor) -> Tensor:
    return _blend(images.new_zeros(()), images, level)


def _sharpness(images: Tensor, level: Tensor) -> Tensor:
    return _blend(vision.adjust_sharpness(images / 255, 0) * 255, images, level)


def _solarize(images: Tensor, level: Tensor) -> Tensor:
    # Table 10's range, 0 to 110, is an amount added before the values above 128 are inverted.
    lifted = (images + (110 * level).floor()).clamp(max=255)
    return torch.where(lifted >= 128, 255 - lifted, lifted)


def _posterize(images: Tensor, level: Tensor) -> Tensor:
    step = 2 ** (5 * level).floor().clamp(max=4)  # Keeps 8 to 4 bits.
    return (images / step).floor() * step


# Each takes float images from 0 to 255, and a level from 0 to 1 for each of them.
PHOTOMETRIC: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "autocontrast": lambda images, _: vision.autocontrast(images / 255) * 255,
    "invert": lambda images, _: 255 - images,
    "equalize": lambda images, _: vision.equalize(images.round().byte()).float(),
    "solarize": _solarize,
    "posterize": _posterize,
    "colour": _colour,
    "brightness": _brightness,
    "sharpness": _sharpness,
}
# The matrix entry that each sets, and its limit. The image spans 2 in these coordinates.
_LINEAR = {
    "shear_x": (0, 1, 0.3),
    "shear_y": (1, 0, 0.3),
    "translate_x": (0, 2, 2 * 0.33),
    "translate_y": (1, 2, 2 * 0.33),
}
OPERATIONS = ("identity", "rotate", *_LINEAR, *PHOTOMETRIC)


def make_view(pixels: Tensor, view: View, generator: torch.Generator) -> Tensor:
    """Turn uint8 (batch, size, size, 3) into a float view of the same shape and range."""
    if view == "original":
        return pixels.float()
    images = pixels.permute(0, 3, 1, 2).float()
    matrices = _flip_and_crop(len(images), generator)
    if view == "weak":
        return warp(images, matrices).permute(0, 2, 3, 1)
    for _ in range(OPERATIONS_PER_IMAGE):
        choices = torch.randint(len(OPERATIONS), (len(images),), generator=generator)
        levels = torch.rand(len(images), generator=generator)
        recolour(images, choices, levels)
        # The geometric operations fold into one resampling.
        matrices = matrices @ geometry(choices, levels)
    return cutout(warp(images, matrices), generator).permute(0, 2, 3, 1)


def recolour(images: Tensor, choices: Tensor, levels: Tensor) -> None:
    """Apply, in place, each image's operation if it is a photometric one."""
    for name, operation in PHOTOMETRIC.items():
        chosen = (choices == OPERATIONS.index(name)).nonzero().flatten()
        if len(chosen):
            level = levels[chosen].view(-1, 1, 1, 1).to(images.device, non_blocking=True)
            chosen = chosen.to(images.device, non_blocking=True)
            images[chosen] = operation(images[chosen], level)


def geometry(choices: Tensor, levels: Tensor) -> Tensor:
    """Each image's sampling matrix: the identity unless its operation is a geometric one."""
    signed = 2 * levels - 1
    angle = torch.deg2rad(30 * signed) * (choices == OPERATIONS.index("rotate"))
    matrices = torch.eye(3).repeat(len(choices), 1, 1)
    matrices[:, 0, 0] = matrices[:, 1, 1] = angle.cos()
    matrices[:, 0, 1], matrices[:, 1, 0] = -angle.sin(), angle.sin()
    for name, (row, column, limit) in _LINEAR.items():
        matrices[:, row, column] += limit * signed * (choices == OPERATIONS.index(name))
    return matrices


def warp(images: Tensor, matrices: Tensor) -> Tensor:
    theta = matrices[:, :2].to(images.device, non_blocking=True)
    grid = F.affine_grid(theta, list(images.shape), align_corners=False)
    return F.grid_sample(images - GREY, grid, align_corners=False) + GREY


def cutout(images: Tensor, generator: torch.Generator) -> Tensor:
    size = images.shape[-1]
    x, y, side = torch.rand(3, len(images), 1, generator=generator).to(images.device, non_blocking=True)
    position = (torch.arange(size, device=images.device) + 0.5) / size
    columns, rows = ((position - centre).abs() < side * _LARGEST_CUTOUT / 2 for centre in (x, y))
    return images.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], GREY)


def _flip_and_crop(count: int, generator: torch.Generator) -> Tensor:
    flip, zoom, x, y = torch.rand(4, count, generator=generator)
    scale = _SMALLEST_CROP + (1 - _SMALLEST_CROP) * zoom
    matrices = torch.eye(3).repeat(count, 1, 1)
    matrices[:, 0, 0] = torch.where(flip < 0.5, -scale, scale)
    matrices[:, 1, 1] = scale
    matrices[:, 0, 2] = (2 * x - 1) * (1 - scale)
    matrices[:, 1, 2] = (2 * y - 1) * (1 - scale)
    return matrices
