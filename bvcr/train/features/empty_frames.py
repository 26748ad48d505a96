"""Pictures of nothing, as a covered lens or a broken sensor gives them."""

import itertools

import torch
from torch import Tensor
from torch.nn import functional as F

_GREYS = (32, 64, 128, 192)
_SENSOR_NOISE = 4
_GRAINS = (1, 2, 4)  # Pixels.
_NOISE_SPREADS = (20, 70)


def empty_frames(size: int) -> Tensor:
    """uint8, (images, size, size, 3): flat colours, and noise."""
    generator = torch.Generator().manual_seed(0)
    colours = torch.tensor([*itertools.product((0, 255), repeat=3), *((grey,) * 3 for grey in _GREYS)])
    flat = colours[:, :, None, None].expand(-1, -1, size, size).float()
    frames = [flat, flat + _SENSOR_NOISE * torch.randn(flat.shape, generator=generator)]
    for grain, spread, channels in itertools.product(_GRAINS, _NOISE_SPREADS, (1, 3)):
        noise = torch.randn(1, channels, size // grain, size // grain, generator=generator)
        frames.append(128 + spread * F.interpolate(noise, size, mode="bicubic").expand(-1, 3, -1, -1))
    return torch.cat(frames).clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous()
