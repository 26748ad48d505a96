"""The state that a stopped run goes on from."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from bvcr.train.accel import ranks
from bvcr.train.models.tensor_files import read_tensors, write_tensors


@dataclass(frozen=True)
class Checkpoint:
    """Only the first process touches the file."""

    file: Path
    modules: Mapping[str, nn.Module]
    optimizer: torch.optim.Optimizer
    history: Tensor

    def save(self, steps_done: int) -> None:
        if ranks.rank():
            return
        tensors = {"steps_done": torch.tensor(steps_done), "history": self.history}
        for prefix, module in self.modules.items():
            tensors |= {f"{prefix}/{name}": tensor for name, tensor in module.state_dict().items()}
        for index, state in self.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in state.items()}
        write_tensors(self.file, tensors)

    def restore(self) -> int:
        """Returns the steps done: 0 if there is no file."""
        tensors = ranks.from_first(lambda: read_tensors(self.file) if self.file.exists() else {})
        if not tensors:
            return 0
        for prefix, module in self.modules.items():
            module.load_state_dict(_under(f"{prefix}/", tensors))
        weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        for index, weight in enumerate(weights):
            for name, tensor in _under(f"optimizer/{index}/", tensors).items():
                # Fused optimisers need their state laid out in memory as the weight is.
                like = tensor if name == "step" else weight
                self.optimizer.state[weight][name] = torch.empty_like(like, device=weight.device).copy_(
                    tensor
                )
        if "history" in tensors:  # Format 1 kept none.
            self.history[:, : tensors["history"].shape[1]] = tensors["history"]  # Format 2 named no losses.
        return int(tensors["steps_done"])


def _under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
