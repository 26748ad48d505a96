"""A method turns a step's batches into losses. The loop does the rest."""

from bvcr.train.methods.base import Method
from bvcr.train.methods.baselines import Entropy, FixMatch, MinimaxEntropy, SourceAndTarget
from bvcr.train.methods.bvcr import Bvcr
from bvcr.train.methods.cmsda import Cmsda

__all__ = ["METHODS", "Method"]

METHODS: dict[str, type[Method]] = {
    "bvcr": Bvcr,
    "cmsda": Cmsda,
    "st": SourceAndTarget,
    "fixmatch": FixMatch,
    "ent": Entropy,
    "mme": MinimaxEntropy,
}
