"""From an unlabelled pile to an evaluated model with a threshold, in Python.

Usage: python own_folders.py SOURCE TARGET TEST [CONFIG.toml]
TEST is class folders or a label file, of images that are not in TARGET.
"""

import csv
import sys

from bvcr import Classifier
from bvcr.evaluation import evaluate
from bvcr.train import suggest, train
from bvcr_export import export

source, target, test, config = (*sys.argv[1:], None)[:4]
assert source and target and test, __doc__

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
found = evaluate(test, "model.onnx", want_precision=0.9, output="evaluation.html")
print(*found.warnings(), *found.verdicts(), sep="\n", file=sys.stderr)
threshold = found.models[0].threshold
for answer in Classifier("model.onnx").predict(target):
    is_sure = threshold and answer.verdict(threshold.min_confidence) == "sure"
    print(answer.path, answer.error or (answer.label if is_sure else f"{answer.label}?"), sep="\t")
