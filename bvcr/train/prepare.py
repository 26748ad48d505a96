"""The first stage: from the data arguments to a task whose features can be asked for."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import torch

from bvcr.console import Reporter
from bvcr.errors import UsageError
from bvcr.intervals import Z_95
from bvcr.labels.classes import listed
from bvcr.train.config.settings import Settings
from bvcr.train.config.unused import takes_teacher
from bvcr.train.data import notices
from bvcr.train.data.listing import list_files
from bvcr.train.data.memory import Memory
from bvcr.train.data.request import DataRequest
from bvcr.train.data.task import in_two_classes, split
from bvcr.train.features.bank import FeatureBank, FeatureKey
from bvcr.train.models.backbones import Backbone, load_backbone
from bvcr.train.models.loading import trained_backbone
from bvcr.train.prepared import Prepared, model_key, teacher_key, within_limit
from bvcr.train.teachers.coverage import covered_share

_SAME_NAME = 0.999  # As a cosine. Long product codes that differ in one digit come closer than this.


@contextmanager
def prepare(
    request: DataRequest,
    settings: Settings,
    device: torch.device,
    reporter: Reporter,
    *,
    labels: Mapping[str, str] | None = None,
    also_read: Sequence[str] = (),
    confirmed: Sequence[str] = (),
) -> Iterator[tuple[Prepared, dict[str, int]]]:
    """Yields the task and, apart from it, the pool's held-out labels.

    `labels` stand in for the request's. A benchmark may put the images in `also_read` into the task later.
    """
    memory = Memory.read(settings.from_run) if settings.from_run else None
    listing = list_files(request, settings, reporter, labels, memory.classes if memory else (), confirmed)
    on_disk, key = listing.paths, model_key(settings)
    if memory and not settings.frozen:
        backbone = trained_backbone(memory.run.weights_file, memory.run.plan.settings, len(memory.classes))
    else:
        backbone = _load(key, settings.tuned_blocks, reporter)

    with ExitStack() as cleanup:
        bank = FeatureBank(settings.augmentation, device, reporter, cleanup)
        bank.add_features(key, backbone, settings.cached_views if settings.on_cached_features else 0)
        if not settings.on_cached_features:
            bank.add_pixels(key.image_size)
        bank.scan([*on_disk, *also_read])

        digests, failures = bank.store.digests, bank.store.failures
        if failures:
            reporter.say(notices.skipped(failures))
        if twice := in_two_classes(listing, digests):
            reporter.say(notices.in_two_classes(twice))
        task, held_out = split(listing, digests, settings.seed)
        if (teaching := teacher_key(settings)) != key:
            bank.add_features(teaching, _load(teaching, 0, reporter, "teacher-"), strong_views=0)
            taught = set(within_limit(task, settings).paths)
            bank.scan([*(path for path in on_disk if path in taught), *also_read])
        prepared = Prepared(settings, task, device, backbone, bank, reporter, memory)
        if memory:
            prepared = _with_memory(prepared, memory)
            seen = set(memory.digests.values())
            held_out = {path: label for path, label in held_out.items() if digests[path] not in seen}
        _require_evidence(prepared)
        yield prepared, held_out


def _with_memory(prepared: Prepared, memory: Memory) -> Prepared:
    """The earlier target's labels count as this one's only if its images are like them."""
    task, bank = prepared.task, prepared.bank
    anew = {bank.store.digests[path] for path in [*task.labelled, *task.no_class]}
    bank.remember(model_key(prepared.settings), memory.digests, memory.kept.model_features)
    bank.remember(prepared.teacher_key, memory.digests, memory.kept.teacher_features)
    same, moved = (replace(prepared, task=memory.added_to(task, anew, as_target=x)) for x in (True, False))
    rows = same.taught_rows
    covered, error = covered_share(same.teacher_features, rows, ~same.has_pixels[rows.labelled]) or (0, 0)
    return same if covered + Z_95 * error >= 1 else moved


def _require_evidence(prepared: Prepared) -> None:
    """A class that has no image is known only to a teacher that reads its name."""
    task = prepared.task
    known = {*task.source.values(), *task.labelled.values()}
    bare = [name for label, name in enumerate(task.classes) if label not in known]
    if bare and not (takes_teacher(prepared.settings) and prepared.name_features is not None):
        raise UsageError(
            f"No image is labelled {listed(bare)}, and this run has no teacher that reads class names. "
            "Label some with --labeled, or keep the default teacher, method and recipe."
        )
    if bare[1:] and prepared.name_features is not None:
        features = prepared.name_features[list(map(task.classes.index, bare))]
        if alike := ((features @ features.T).triu(diagonal=1) > _SAME_NAME).nonzero()[:1].tolist():
            first, second = alike[0]
            raise UsageError(
                f"The teacher reads '{bare[first]}' and '{bare[second]}' alike, and no image is labelled "
                "either. Name them by what they look like, or label some with --labeled."
            )


def _load(key: FeatureKey, tuned_blocks: int | str, reporter: Reporter, role: str = "") -> Backbone:
    reporter.say(f"Loading {key.backbone}, from {key.weights or 'the model hub or its local cache'}.")
    return load_backbone(
        key.backbone,
        key.image_size,
        tuned_blocks,
        pretrained=True,
        weights=key.weights,
        flag=f"--{role}weights",
    )
