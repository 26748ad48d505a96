"""Which settings a run never reads, given its others."""

from bvcr.train.config.methods import METHODS, PSEUDO_LABELS
from bvcr.train.config.settings import Settings


def unused_settings(settings: Settings) -> dict[str, str]:
    """Each with the reason."""
    is_bvcr, taught = settings.method == "bvcr", settings.warm_start and settings.use_guide
    consistency = settings.intra_weight or settings.inter_weight
    own_answers = ("guide_weight", "final_temperature", "distribution_alignment")
    teacher = ("teacher", "teacher_weights", "teacher_image_size")
    causes = [
        (settings.teacher == "self", "the backbone teaches itself", ("teacher_weights",)),
        (not settings.warm_start, "warm_start is false", ("use_guide", "guide_weight", *teacher)),
        (not settings.use_guide, "use_guide is false", ("guide_weight", *teacher)),
        (settings.frozen, "the backbone is frozen", ("learning_rate",)),
        (not settings.frozen, "the backbone trains", ("cached_views",)),
        (not settings.trunk_learns, "no shared trunk trains", ("layer_decay", "patch_dropout")),
        (settings.on_cached_features, "the views are cached", ("safe_views", "weak_share")),
        (
            settings.tuned_blocks != "all",
            "no batch normalisation is trained",
            ("pool_statistics", "frozen_statistics"),
        ),
        (settings.steps is not None, "steps is set", ("epochs", "pool_passes", "most_steps")),
        (settings.most_steps is None, "most_steps is not set", ("pool_passes",)),
        (settings.most_steps is not None, "most_steps is set", ("epochs",)),
        (settings.soft_labels, "soft_labels is true", ("threshold",)),
        (not settings.inter_weight, "inter_weight is 0", ("teaching",)),
        (is_bvcr and consistency, "the consistency losses have weights of their own", ("unlabelled_weight",)),
        (is_bvcr and not consistency, "both consistency losses are off", own_answers),
        (is_bvcr and not (consistency or taught), "no loss reads the pool", PSEUDO_LABELS),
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
