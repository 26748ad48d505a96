"""The names that bvcr-benchmark takes for a method: each one, and each of the papers' ablations."""

from typing import Any

from bvcr.train.config.methods import METHODS

_NO_CONSISTENCY = {"intra_weight": 0, "inter_weight": 0}
_BVCR_ABLATIONS: dict[str, dict[str, Any]] = {
    "no-augmentation": {**_NO_CONSISTENCY, "labelled_augmentation": False},  # Table 4's first row.
    "no-consistency": _NO_CONSISTENCY,
    "no-inter": {"inter_weight": 0},
    "no-intra": {"intra_weight": 0},
    **{way: {"teaching": way} for way in ("simultaneous", "source-teaches", "target-teaches")},
    "no-guide": {"use_guide": False},
}
VARIANTS: dict[str, dict[str, Any]] = {
    **{name: {"method": name} for name in METHODS},
    **{f"bvcr-{name}": {"method": "bvcr", **changes} for name, changes in _BVCR_ABLATIONS.items()},
    "st-pool-statistics": {"method": "st", "pool_statistics": True},
    "cmsda-no-guide": {"method": "cmsda", "use_guide": False},
    "cmsda-cutmix": {"method": "cmsda", "mixing": "cutmix"},
}
