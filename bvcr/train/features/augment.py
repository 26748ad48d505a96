"""Weak and strong views of whole batches, on their device, with separate draws for each image.

Draws are made on the host, so the batch is grouped by operation without waiting for the device.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2 import functional as vision

from bvcr.train.accel.devices import upload

View = Literal["original", "weak", "strong"]
# Takes float images from 0 to 255, and a level from 0 to 1 for each of them.
Recolouring = Callable[[Tensor, Tensor], Tensor]

OPERATIONS_PER_IMAGE = 2
GREY = 127.5
FLIP = "flip"
_GEOMETRIC = ("identity", "rotate", "shear_x", "shear_y", "translate_x", "translate_y")
_LARGEST_SHEAR = 0.3


def _blend(base: Tensor, images: Tensor, level: Tensor) -> Tensor:
    return torch.lerp(base, images, 0.1 + 1.8 * level).clamp(0, 255)


def _contrast(images: Tensor, level: Tensor) -> Tensor:
    return _blend(vision.rgb_to_grayscale(images).mean(dim=(2, 3), keepdim=True), images, level)


def _sharpness(images: Tensor, level: Tensor) -> Tensor:
    smooth = images.clone()  # Pillow's filter: 5 in the middle and 1 around it, and no change at the edges.
    smooth[..., 1:-1, 1:-1] = (9 * F.avg_pool2d(images, 3, stride=1) + 4 * images[..., 1:-1, 1:-1]) / 13
    return _blend(smooth, images, level)


def _stretch(images: Tensor, darkest: Tensor, lightest: Tensor) -> Tensor:
    stretched = (images - darkest) * 255 / (lightest - darkest)
    return torch.where(lightest > darkest, stretched.clamp(0, 255), images)


def _autocontrast(images: Tensor, _: Tensor) -> Tensor:
    return _stretch(images, images.amin(dim=(2, 3), keepdim=True), images.amax(dim=(2, 3), keepdim=True))


def _autocontrast_with_cutoff(images: Tensor, level: Tensor) -> Tensor:
    """Ignores up to 1% of the pixels at each end."""
    values = images.flatten(2)
    most = values.shape[2] // 100
    ignored = (most * level[..., 0]).long().expand(-1, 3, 1)
    ends = (values.topk(most + 1, largest=largest).values.gather(2, ignored) for largest in (False, True))
    return _stretch(images, *(end[..., None] for end in ends))


def _invert_from(images: Tensor, threshold: Tensor | int) -> Tensor:
    return torch.where(images >= threshold, 255 - images, images)


def _posterize(images: Tensor, level: Tensor) -> Tensor:
    step = (5 * level).floor().clamp(max=4).exp2()  # Keeps 8 to 4 bits.
    return (images / step).floor() * step


@dataclass(frozen=True, kw_only=True)
class Policy:
    """One paper's augmentation. Sizes are shares of the image's side."""

    photometric: Mapping[str, Recolouring]
    largest_shift: float
    smallest_weak_crop: float
    smallest_strong_crop: float
    largest_cutout: float
    unsafe: tuple[str, ...] = ()
    """The augmentations that are left out."""
    weak_share: float = 0
    """Of strong views."""

    @property
    def operations(self) -> tuple[str, ...]:
        return (*_GEOMETRIC, *self.photometric)

    @property
    def augmentations(self) -> tuple[str, ...]:
        """What can be left out. Both axes of a shear or a shift go together."""
        return (FLIP, *dict.fromkeys(map(_without_axis, self.operations[1:])))

    def allows(self, operation: str) -> bool:
        return _without_axis(operation) not in self.unsafe


def _without_axis(operation: str) -> str:
    return operation.removesuffix("_x").removesuffix("_y")


BVCR = Policy(
    photometric={
        "autocontrast": _autocontrast,
        "invert": lambda images, _: 255 - images,
        "equalize": lambda images, _: vision.equalize(images.round().byte()).float(),
        # Table 10's range, 0 to 110, is an amount added before the values above 128 are inverted.
        "solarize": lambda images, level: _invert_from((images + (110 * level).floor()).clamp(max=255), 128),
        "posterize": _posterize,
        "colour": lambda images, level: _blend(vision.rgb_to_grayscale(images), images, level),
        "brightness": lambda images, level: _blend(images.new_zeros(()), images, level),
        "sharpness": _sharpness,
    },
    largest_shift=0.33,
    smallest_weak_crop=0.875,  # 224 of 256, the usual random crop.
    smallest_strong_crop=0.875,
    largest_cutout=0.5,
)
CMSDA = Policy(
    photometric={
        **BVCR.photometric,
        "autocontrast": _autocontrast_with_cutoff,
        "solarize": lambda images, level: _invert_from(images, 256 * level),
        "contrast": _contrast,
    },
    largest_shift=0.3,
    smallest_weak_crop=1,
    smallest_strong_crop=0.9,
    largest_cutout=0,
)
POLICIES = {"bvcr": BVCR, "cmsda": CMSDA}


class Draws(NamedTuple):
    """The random numbers of a strong view, with a column for each image."""

    crop: Tensor
    choices: Tensor
    levels: Tensor
    cutout: Tensor


def make_view(pixels: Tensor, view: View, generator: torch.Generator, policy: Policy = BVCR) -> Tensor:
    """Turn uint8 (batch, size, size, 3) into a view of the same shape and range."""
    if view == "original":
        return pixels
    if view == "strong":
        return strong_view(pixels, draw(len(pixels), generator, policy), policy)
    matrices = _flip_and_crop(_draw_crops(len(pixels), generator, policy), policy.smallest_weak_crop)
    return warp(pixels.permute(0, 3, 1, 2).float(), matrices).permute(0, 2, 3, 1)


def only(pixels: Tensor, augmentation: str, generator: torch.Generator, policy: Policy) -> Tensor:
    """A view with one augmentation alone, at random levels."""
    if augmentation == FLIP:
        return pixels.flip(2)
    numbers = [x for x, name in enumerate(policy.operations) if _without_axis(name) == augmentation]
    choices = torch.tensor(numbers)[:, None].expand(-1, len(pixels))
    whole, no_cutout = torch.ones(4, len(pixels)), torch.zeros(3, len(pixels))
    return strong_view(
        pixels, Draws(whole, choices, torch.rand(choices.shape, generator=generator), no_cutout), policy
    )


def draw(count: int, generator: torch.Generator, policy: Policy) -> Draws:
    crop = _draw_crops(count, generator, policy)
    allowed = torch.tensor([x for x, name in enumerate(policy.operations) if policy.allows(name)])
    choices, levels = [], []
    for _ in range(OPERATIONS_PER_IMAGE):
        choices.append(allowed[torch.randint(len(allowed), (count,), generator=generator)])
        levels.append(torch.rand(count, generator=generator))
    draws = Draws(crop, torch.stack(choices), torch.stack(levels), torch.rand(3, count, generator=generator))
    if policy.weak_share:
        weak = torch.rand(count, generator=generator) < policy.weak_share
        draws.choices[:, weak], draws.cutout[:, weak] = 0, 0
    return draws


def _draw_crops(count: int, generator: torch.Generator, policy: Policy) -> Tensor:
    draws = torch.rand(4, count, generator=generator)
    if not policy.allows(FLIP):
        draws[0] = 1
    return draws


def strong_view(pixels: Tensor, draws: Draws, policy: Policy) -> Tensor:
    images = pixels.permute(0, 3, 1, 2).float()
    matrices = _flip_and_crop(draws.crop, policy.smallest_strong_crop)
    for choices, levels in zip(draws.choices, draws.levels, strict=True):
        recolour(images, choices, levels, policy)
        # The geometric operations fold into one resampling.
        matrices = matrices @ geometry(choices, levels, policy)
    return cutout(warp(images, matrices), draws.cutout, policy.largest_cutout).permute(0, 2, 3, 1)


def recolour(images: Tensor, choices: Tensor, levels: Tensor, policy: Policy) -> None:
    """Apply, in place, each image's operation if it is a photometric one."""
    order = choices.argsort(stable=True)
    counts = choices.bincount(minlength=len(policy.operations)).tolist()
    groups = (upload(part, images.device).split(counts) for part in (order, levels[order].view(-1, 1, 1, 1)))
    for name, chosen, level in zip(policy.operations, *groups, strict=True):
        if len(chosen) and name in policy.photometric:
            images[chosen] = policy.photometric[name](images[chosen], level)


def geometry(choices: Tensor, levels: Tensor, policy: Policy) -> Tensor:
    """Each image's sampling matrix: the identity unless its operation is a geometric one."""
    amounts = F.one_hot(choices, len(policy.operations)).T * (2 * levels - 1)
    _, turn, shear_x, shear_y, shift_x, shift_y = amounts[: len(_GEOMETRIC)]
    angle = torch.deg2rad(30 * turn)
    span = 2 * policy.largest_shift  # The image spans 2 in these coordinates.
    return _matrices(
        (angle.cos(), _LARGEST_SHEAR * shear_x - angle.sin(), span * shift_x),
        (_LARGEST_SHEAR * shear_y + angle.sin(), angle.cos(), span * shift_y),
    )


def warp(images: Tensor, matrices: Tensor) -> Tensor:
    # affine_grid gives the same grid, but by a matrix product of a shape that GPUs are slow at.
    across, down, offset = upload(matrices[:, None, None, :2], images.device).unbind(dim=-1)
    position = 2 * _pixel_centres(images)[:, None] - 1
    grid = (position * across + offset) + position[:, None] * down
    return F.grid_sample(images - GREY, grid, align_corners=False).add_(GREY)


def cutout(images: Tensor, draws: Tensor, largest: float) -> Tensor:
    x, y, side = upload(draws[..., None], images.device)
    columns, rows = ((_pixel_centres(images) - centre).abs() < side * largest / 2 for centre in (x, y))
    return images.masked_fill_(rows[:, None, :, None] & columns[:, None, None, :], GREY)


def _pixel_centres(images: Tensor) -> Tensor:
    size = images.shape[-1]
    return (torch.arange(size, device=images.device) + 0.5) / size


def _flip_and_crop(draws: Tensor, smallest: float) -> Tensor:
    flip, zoom, x, y = draws
    scale, zero = smallest + (1 - smallest) * zoom, torch.zeros_like(zoom)
    return _matrices(
        (torch.where(flip < 0.5, -scale, scale), zero, (2 * x - 1) * (1 - scale)),
        (zero, scale, (2 * y - 1) * (1 - scale)),
    )


def _matrices(top: tuple[Tensor, ...], middle: tuple[Tensor, ...]) -> Tensor:
    zero = torch.zeros_like(top[0])
    return torch.stack([*top, *middle, zero, zero, zero + 1], dim=1).view(-1, 3, 3)
