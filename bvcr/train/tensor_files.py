"""Tensors on disk, as safetensors: loading one never runs code."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from torch import Tensor

from bvcr.errors import BvcrError
from bvcr.files import replacing


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    content = safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
    with replacing(path) as draft:
        draft.write_bytes(content)


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(path.read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise BvcrError(f"{path} is missing or damaged: {error}") from error
