"""Linear layers through oneDNN. Torch gives them to MKL, which leaves AVX-512 unused on AMD's processors."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


class FastLinears(TorchFunctionMode):
    """Inside it, `network` gives its fp32 outputs sooner, with no gradients. Weights must not change."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        helps = torch.backends.mkldnn.is_available() and torch.cpu.get_capabilities().get("avx512_f")
        self._packed = {
            layer.weight: torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach())
            for layer in network.modules()
            if helps and isinstance(layer, nn.Linear) and layer.weight.is_cpu
        }

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is F.linear and len(args) == 3 and args[1] in self._packed:
            inputs, weight, bias = args
            return torch.ops.mkldnn._linear_pointwise(inputs, self._packed[weight], bias, "none", [], "")
        return func(*args, **(kwargs or {}))
