"""Frozen batch normalisation as part of the convolution before it (You et al., 2024).

The weights are scaled in place of the far larger outputs, which then need not be kept for the gradients.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from bvcr.train.models.modes import batch_norms, evaluating


class FoldedNorms(TorchFunctionMode):
    """Inside it, `network` has the same outputs and gradients but for rounding."""

    def __init__(self, network: nn.Module, trial: Callable[[], object]) -> None:
        """`trial` runs the network once, which shows the layers that follow each other."""
        super().__init__()
        norms = {x.running_mean: x for x in batch_norms(network) if x.affine and x.track_running_stats}
        with evaluating(network), torch.no_grad(), _Watcher() as watcher:
            if norms:
                trial()
        weights = set(network.parameters())
        pairs = {weight: mean for weight, mean in watcher.pairs() if weight in weights and mean in norms}
        self._norm_after: dict[Tensor, Any] = {weight: norms[mean] for weight, mean in pairs.items()}
        self._folded = {mean: norms[mean] for mean in pairs.values()}

    def __len__(self) -> int:
        return len(self._folded)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is F.conv2d and (norm := self._norm_after.get(args[1])) and not norm.training:
            inputs, weight, bias, *geometry = args
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            mean = norm.running_mean if bias is None else norm.running_mean - bias
            shift = torch.addcmul(norm.bias, mean, scale, value=-1)
            return func(inputs, weight * scale[:, None, None, None], shift, *geometry, **(kwargs or {}))
        if func is F.batch_norm and (norm := self._folded.get(args[1])) and not norm.training:
            return args[0]
        return func(*args, **(kwargs or {}))


class _Watcher(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._made_by: dict[Tensor, Tensor] = {}
        self._normalised_by: dict[Tensor, Tensor] = {}
        self._uses: Counter[Tensor] = Counter()

    def pairs(self) -> list[tuple[Tensor, Tensor]]:
        """Each convolution's weight and its norm's running mean, where nothing else reads either step."""
        chains = ((self._made_by[x], x, mean) for x, mean in self._normalised_by.items())
        return [(chain[0], chain[2]) for chain in chains if all(self._uses[x] == 1 for x in chain)]

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if any(isinstance(x, Tensor) for x in tree_leaves(result)):  # Asking for a shape is no use.
            self._uses.update(x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor))
        if func is F.conv2d and len(args) > 2:
            self._made_by[result] = args[1]
        elif func is F.batch_norm and args[0] in self._made_by:
            self._normalised_by[args[0]] = args[1]
        return result
