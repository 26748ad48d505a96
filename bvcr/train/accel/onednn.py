"""Linear layers through oneDNN. Torch gives them to MKL, which leaves AVX-512 unused on AMD's processors."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


def _pack(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight.detach())


def _linear(inputs: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    bias = None if bias is None else bias.to(packed.dtype)
    return torch.ops.mkldnn._linear_pointwise(inputs.to(packed.dtype), packed, bias, "none", [], "").float()


def _helps(dtype: torch.dtype) -> bool:
    """The operators are private, so any release of torch may drop or change them."""
    if not (torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx512_f")):
        return False
    inputs, weight, bias = torch.arange(12.0).view(1, 3, 4) % 5, torch.arange(8.0).view(2, 4), torch.ones(2)
    try:
        return torch.allclose(_linear(inputs, _pack(weight.to(dtype)), bias), F.linear(inputs, weight, bias))
    except (AttributeError, RuntimeError, TypeError):
        return False


class FastLinears(TorchFunctionMode):
    """Inside it, `network` gives its fp32 outputs sooner, with no gradients. Weights must not change."""

    def __init__(self, network: nn.Module, dtype: torch.dtype = torch.float32) -> None:
        """The products are taken in `dtype`, and all else stays in fp32."""
        super().__init__()
        self._packed = {
            layer.weight: _pack(layer.weight.to(dtype))
            for layer in (network.modules() if _helps(dtype) else ())
            if isinstance(layer, nn.Linear) and layer.weight.is_cpu
        }

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is F.linear and len(args) == 3 and args[1] in self._packed:
            return _linear(args[0], self._packed[args[1]], args[2])
        return func(*args, **(kwargs or {}))
