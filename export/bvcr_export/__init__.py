"""From a run folder to one checked ONNX file."""

from typing import TYPE_CHECKING, Any

import bvcr  # noqa: F401  (turns telemetry off before ONNX Runtime loads)

if TYPE_CHECKING:
    from bvcr_export.exporter import Exported, export

__all__ = ["Exported", "export"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that --help does not wait for torch.
    if name in __all__:
        from bvcr_export import exporter

        return getattr(exporter, name)
    raise AttributeError(f"module 'bvcr_export' has no attribute {name!r}")
