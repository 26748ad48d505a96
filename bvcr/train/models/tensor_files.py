"""Tensors on disk, as safetensors: loading one never runs code."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from bvcr.errors import BvcrError
from bvcr.files import replacing


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    # Copies, since safetensors refuses layers that share their weights.
    copies = {
        name: x.to("cpu", copy=True, memory_format=torch.contiguous_format) for name, x in tensors.items()
    }
    content = safetensors.torch.save(copies)
    with replacing(path) as draft:
        draft.write_bytes(content)


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(path.read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise BvcrError(f"{path} is missing or damaged: {error}") from error
