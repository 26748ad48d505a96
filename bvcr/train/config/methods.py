"""The one list of methods. It imports nothing heavy, since --help reads it."""

from typing import NamedTuple


class Entry(NamedTuple):
    implementation: str
    """module:Class, in bvcr.train.refine.methods."""
    settings: tuple[str, ...]
    """Those that it reads and some other method does not."""


_ALL_BUT_CMSDA = ("labelled_augmentation", "pool_statistics")
PSEUDO_LABELS = ("pool_batch_size", "threshold", "soft_labels", "ramp_share", "unlabelled_weight")
_TAUGHT = ("use_guide", "guide_weight", "teacher", "teacher_weights", "teacher_image_size")
_BVCR = ("intra_weight", "inter_weight", "teaching", "final_temperature", "distribution_alignment")
_CMSDA = ("contrastive_weight", "contrastive_temperature", "mixing", "mix_alpha", "ema_decay")

METHODS = {
    "bvcr": Entry("bvcr:Bvcr", (*_ALL_BUT_CMSDA, *PSEUDO_LABELS, *_TAUGHT, *_BVCR)),
    "cmsda": Entry("cmsda:Cmsda", (*PSEUDO_LABELS, *_TAUGHT, *_CMSDA)),
    "st": Entry("baselines:SourceAndTarget", _ALL_BUT_CMSDA),
    "fixmatch": Entry("baselines:FixMatch", (*_ALL_BUT_CMSDA, *PSEUDO_LABELS)),
    "ent": Entry("baselines:Entropy", (*_ALL_BUT_CMSDA, "pool_batch_size", "entropy_weight")),
    "mme": Entry("baselines:MinimaxEntropy", (*_ALL_BUT_CMSDA, "pool_batch_size", "entropy_weight")),
}
