"""What each step of a run measured."""

import math
from collections.abc import Sequence

import torch

from bvcr.errors import BvcrError

_POINTS = 100
_DIVERGED_LOSS = 1000


class History:
    def __init__(self, loss_names: Sequence[str], steps: int, device: torch.device | None = None) -> None:
        self.columns = ("loss", "accepted", "agreement", *(f"{name}_loss" for name in loss_names))
        self.values = torch.full((steps, len(self.columns)), math.nan, device=device)
        """(steps, columns). NaN where the method has no such figure."""

    def summary(self) -> list[list[float | None]]:
        """The means over even stretches of the run, each after the number of its last step."""
        values = self.values.cpu()
        return [
            [int(steps[-1]) + 1, *(None if math.isnan(x) else round(x, 5) for x in means.tolist())]
            for steps in torch.arange(len(values)).tensor_split(_POINTS)
            if len(steps)
            for means in [values[steps].nanmean(dim=0)]
        ]

    def check_not_diverged(self, start: int, end: int) -> None:
        if not (worst := float(self.values[start:end, 0].max())) < _DIVERGED_LOSS:
            raise BvcrError(
                f"Training diverged: the loss reached {worst:.3g} by step {end}. "
                "Lower learning_rate or head_learning_rate."
            )
