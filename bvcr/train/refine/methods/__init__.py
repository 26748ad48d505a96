"""A method turns a step's batches into named losses. The loop does the rest."""

import pkgutil

from bvcr.train.config.methods import METHODS
from bvcr.train.refine.methods.base import Method

__all__ = ["Method", "find_method"]


def find_method(name: str) -> type[Method]:
    return pkgutil.resolve_name(f"{__name__}.{METHODS[name].implementation}")
