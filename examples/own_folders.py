"""Train, export and predict from Python.

Usage: python own_folders.py SOURCE TARGET LABELED [CONFIG.toml]
"""

import sys

from bvcr import Classifier
from bvcr.train import train
from bvcr_export import export

source, target, labeled, *config = sys.argv[1:]
run = train(source=source, target=target, labeled=labeled, config=config[0] if config else None)
export("model.onnx", run)
for prediction in Classifier("model.onnx").predict(target):
    print(prediction.path, prediction.label or prediction.error, sep="\t")
