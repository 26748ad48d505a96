"""A method turns a step's batches into losses. The loop does the rest."""

from bvcr.train.methods.base import Method
from bvcr.train.methods.bvcr import Bvcr
from bvcr.train.methods.source_and_target import SourceAndTarget

__all__ = ["METHODS", "Method"]

METHODS: dict[str, type[Method]] = {"bvcr": Bvcr, "st": SourceAndTarget}
