"""Scores bvcr-predict's CSV on a run's held-out labels, beside the run's own figure.

Usage: python score_predictions.py RUN_FOLDER PREDICTIONS.csv
"""

import sys
from pathlib import Path

from bvcr.labels.label_file import read_label_file
from bvcr.train import Run

run = Run(Path(sys.argv[1]))
truth, answers = read_label_file(run.path / "held_out.csv"), read_label_file(Path(sys.argv[2]))
accuracy = 100 * sum(answers.get(path) == label for path, label in truth.items()) / len(truth)
print(f"{run.path}: {run.metrics['accuracy']:.2f}% in training, {accuracy:.2f}% from the exported file")
