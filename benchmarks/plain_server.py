"""The baseline for serving: the handler that FastAPI's and the runtime's tutorials lead to.

Usage: python plain_server.py cpu|cuda MODEL.onnx PORT IMAGE_SIZE
"""

import io
import sys
from typing import Annotated

import numpy as np
import uvicorn
from fastapi import Body, FastAPI
from PIL import Image

from plain_prediction import load


def main(engine: str, model: str, port: str, side: str) -> None:
    app, run = FastAPI(), load(engine, model)

    @app.post("/api/classify")
    def classify(body: Annotated[bytes, Body()]) -> dict[str, float]:
        pixels = np.asarray(Image.open(io.BytesIO(body)).convert("RGB").resize((int(side),) * 2))
        (probabilities,) = run(pixels[None])
        return {"label": int(probabilities.argmax()), "confidence": float(probabilities.max())}

    uvicorn.run(app, port=int(port), log_level="error")


if __name__ == "__main__":
    main(*sys.argv[1:])
