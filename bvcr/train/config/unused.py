"""Which settings a run never reads, given its others."""

from bvcr.train.config.methods import METHODS
from bvcr.train.config.settings import Settings


def unused_settings(settings: Settings) -> dict[str, str]:
    """Each with the reason."""
    no_consistency = settings.method == "bvcr" and not (settings.intra_weight or settings.inter_weight)
    pseudo_labels = ("threshold", "pool_batch_size", "guide_weight", "final_temperature")
    teacher = ("teacher", "teacher_weights", "teacher_image_size")
    causes = [
        (settings.teacher == "self", "the backbone teaches itself", teacher[1:]),
        (not settings.warm_start, "warm_start is false", ("use_guide", "guide_weight", *teacher)),
        (not settings.use_guide, "use_guide is false", ("guide_weight", *teacher)),
        (settings.tuned_blocks == 0, "the backbone is frozen", ("learning_rate",)),
        (settings.tuned_blocks != "all", "no batch normalisation is trained", ("pool_statistics",)),
        (settings.steps is not None, "steps is set", ("epochs",)),
        (not settings.inter_weight, "inter_weight is 0", ("teaching",)),
        (no_consistency, "both consistency losses are off", (*pseudo_labels, "distribution_alignment")),
    ]
    unused = {name: reason for holds, reason, names in causes if holds for name in names}
    of_some_methods = (name for entry in METHODS.values() for name in entry.settings)
    return unused | {
        name: f"the method {settings.method} does not read it"
        for name in of_some_methods
        if name not in METHODS[settings.method].settings
    }


def takes_teacher(settings: Settings) -> bool:
    return settings.use_guide and "use_guide" not in unused_settings(settings)
