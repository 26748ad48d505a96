"""Training. Needs the `train` extra. docs/architecture.md is the map."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bvcr.train.labelling import suggest
    from bvcr.train.pipeline import train
    from bvcr.train.runs.folder import Run

__all__ = ["Run", "suggest", "train"]
_HOMES = {"Run": "runs.folder", "suggest": "labelling", "train": "pipeline"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that --help can list the methods without waiting for torch.
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
