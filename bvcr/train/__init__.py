"""Training. Needs the `train` extra."""

from bvcr.train.labelling import suggest
from bvcr.train.pipeline import train
from bvcr.train.run_folder import Run

__all__ = ["Run", "suggest", "train"]
