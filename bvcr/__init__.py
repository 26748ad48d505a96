"""Adapt an image classifier to a new domain. This package's core predicts, and needs no torch."""

import os
from typing import TYPE_CHECKING, Any

from bvcr.errors import BvcrError

# The libraries read these as they are imported, so no later call can stand in for them.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"

if TYPE_CHECKING:
    from bvcr.classifier import Classifier, Prediction

__all__ = ["BvcrError", "Classifier", "Prediction"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that --help does not wait for ONNX Runtime.
    if name in ("Classifier", "Prediction"):
        from bvcr import classifier

        return getattr(classifier, name)
    raise AttributeError(f"module 'bvcr' has no attribute {name!r}")
