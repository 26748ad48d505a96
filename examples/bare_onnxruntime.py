"""Run an exported model with no bvcr installed. Right for upright, opaque, 8-bit pictures.

Usage: ORT_DISABLE_TELEMETRY=1 python bare_onnxruntime.py MODEL.onnx IMAGE
"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image

session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
card = json.loads(session.get_modelmeta().custom_metadata_map["bvcr"])
size = card["image_size"]
image = Image.open(sys.argv[2]).convert("RGB").resize((size, size), Image.Resampling.BICUBIC)
probabilities = session.run(["probabilities"], {"images": np.asarray(image)[None]})[0][0]
print(card["classes"][probabilities.argmax()], probabilities.max())
