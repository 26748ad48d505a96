"""From an unlabelled pile to answers, in Python: choose what to label, label it, train, export, predict.

Usage: python own_folders.py SOURCE TARGET [CONFIG.toml]
"""

import csv
import sys

from bvcr import Classifier
from bvcr.train import suggest, train
from bvcr_export import export

source, target, config = (*sys.argv[1:], None)[:3]
assert source and target, __doc__

picks = suggest(source=source, target=target, output="suggested.csv", config=config)
with open("confirmed.csv", "a", encoding="utf-8", newline="") as file:
    labels = csv.writer(file)
    labels.writerow(["path", "label"])
    for pick in picks:
        labels.writerow(
            [pick.path, input(f"{pick.path} may be {pick.label}. Its class, or nothing to skip: ")]
        )

run = train(source=source, target=target, labeled="confirmed.csv", config=config)
export("model.onnx", run)
for prediction in Classifier("model.onnx").predict(target):
    print(prediction.path, prediction.label or prediction.error, sep="\t")
