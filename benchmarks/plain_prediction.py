"""The baseline for prediction: the loop that Pillow's and the runtime's tutorials lead to.

Usage: python plain_prediction.py cpu|cuda|openvino MODEL.onnx FOLDER IMAGE_SIZE
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image


def load(engine: str, model: str) -> Callable[[Any], Any]:
    if engine == "openvino":
        import openvino

        compiled = openvino.Core().compile_model(model, "CPU")
        return lambda batch: compiled(batch)[0]
    import onnxruntime

    if engine == "cuda":
        onnxruntime.preload_dlls()
    provider = f"{engine.upper()}ExecutionProvider"
    session = onnxruntime.InferenceSession(model, providers=[provider])
    assert provider in session.get_providers()
    return lambda batch: session.run(None, {"images": batch})[0]


def batch_size(engine: str) -> int:
    return 32 if engine == "cuda" else 1  # On a CPU, larger batches are slower.


def classify(run: Callable[[Any], Any], files: list[Path], size: int, side: int) -> None:
    for start in range(0, len(files), size):
        batch = files[start : start + size]
        pixels = np.stack(
            [np.asarray(Image.open(file).convert("RGB").resize((side, side))) for file in batch]
        )
        for file, probabilities in zip(batch, run(pixels), strict=True):
            print(file, probabilities.argmax(), probabilities.max(), sep=",")


def main(engine: str, model: str, folder: str, side: str) -> None:
    classify(load(engine, model), sorted(Path(folder).rglob("*.jpg")), batch_size(engine), int(side))


if __name__ == "__main__":
    main(*sys.argv[1:])
