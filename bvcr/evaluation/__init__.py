"""Scoring exported models on labelled images. It needs no torch."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from bvcr.classifier import Classifier, Prediction
from bvcr.console import Reporter
from bvcr.errors import BvcrError, UsageError
from bvcr.evaluation.copies import near_copy_groups, signature
from bvcr.evaluation.findings import Evaluation, Scored
from bvcr.evaluation.labelled_set import IF_CHECKED, LabelledSet, read_labelled_set
from bvcr.evaluation.page import render
from bvcr.files import StrPath, file_digest
from bvcr.own_output import is_as_written, replacing_own, require_replaceable
from bvcr.parallel import map_ahead
from bvcr.scores import Scores
from bvcr.seen_images import SeenImages, short

__all__ = ["Evaluation", "evaluate"]


def evaluate(
    images: StrPath,
    models: StrPath | Sequence[StrPath] = "model.onnx",
    *,
    want_precision: float | None = None,
    output: StrPath | None = None,
    new_classes: Iterable[str] = (),
    checked: bool = False,
    device: str = "auto",
    quiet: bool = False,
) -> Evaluation:
    """Score each of `models` on class folders or a label file, as bvcr-evaluate does. Raises BvcrError."""
    reporter, output = Reporter(quiet=quiet), Path(output) if output else None
    files = [Path(x) for x in ([models] if isinstance(models, str | os.PathLike) else models)]
    if not files:
        raise UsageError("Name at least one model.")
    if want_precision is not None and not 0 < want_precision < 1:
        raise UsageError("--want-precision must lie between 0 and 1, such as 0.95.")
    if output:
        if output.suffix.lower() not in (".html", ".json"):
            raise UsageError(f"--output must end in .html or .json, and {output} does not.")
        require_replaceable(output)

    classifiers = [Classifier(file, device=device) for file in files]
    place, classes = Path(images), [x.classes for x in classifiers]
    found = read_labelled_set(place, classes, new_classes, reporter, checked=checked)
    paths = list(found.labels)
    answers = [
        dict(zip(paths, reporter.track(x.stream(paths, top_k=1), "Classifying", len(paths)), strict=True))
        for x in classifiers
    ]
    unread = {path: x.error for each in answers for path, x in each.items() if x.error}
    if not (readable := [path for path in paths if path not in unread]):
        raise BvcrError("No image could be read. {}: {}".format(*next(iter(unread.items()))))
    if found.is_predictions:
        _refuse_unchanged(place, found, answers)

    digests = dict(zip(readable, map_ahead(file_digest, readable, ahead=64), strict=True))
    firsts = {(digests[path], found.labels[path]): path for path in reversed(readable)}
    paths = [path for path in readable if firsts[digests[path], found.labels[path]] == path]
    truth, seen = np.array([found.labels[path] for path in paths]), [short(digests[path]) for path in paths]
    signatures = reporter.track(map_ahead(signature, paths, ahead=64), "Looking for copies", len(paths))
    groups, scored = near_copy_groups(np.stack(list(signatures)), truth), []
    for file, classifier, each in zip(files, classifiers, answers, strict=True):
        said, confidence = zip(*(_verdict(each[path], found) for path in paths), strict=True)
        scores = Scores(np.array(said), np.array(confidence), truth)
        trained_on = _count(seen, classifier.seen)
        scored.append(Scored(str(file), scores, found.no_class, groups, want_precision, trained_on))
    has_no_class = found.no_class in truth or not all(x.is_named.all() for x in scored)
    evaluation = Evaluation(
        found.classes if has_no_class else found.classes[:-1],
        paths,
        scored,
        found.left_out,
        found.unlabelled,
        len(readable) - len(paths),
        unread,
        want_precision,
        found.is_predictions,
    )
    if output:
        is_page = output.suffix.lower() == ".html"
        content = (
            render(str(images), evaluation) if is_page else json.dumps(evaluation.as_dict(), indent=2) + "\n"
        )
        with replacing_own(output) as draft:
            draft.write_text(content, encoding="utf-8")
        reporter.say(f"Wrote {output}")
    return evaluation


def _verdict(answer: Prediction, found: LabelledSet) -> tuple[int, float]:
    """The class that sorting would give it, and how sure that is."""
    if answer.verdict() == "unknown":
        return found.no_class, answer.unknown_score or 0
    return found.numbers[answer.top[0][0]], answer.top[0][1]


def _count(digests: Sequence[str], seen: SeenImages | None) -> dict[str, int] | None:
    return seen and {name: sum(x in known for x in digests) for name, known in seen._asdict().items()}


def _refuse_unchanged(table: Path, found: LabelledSet, answers: Sequence[Mapping[str, Prediction]]) -> None:
    if is_as_written(table) or any(
        all(found.numbers[x.top[0][0]] == found.labels[path] for path, x in each.items() if x.top)
        for each in answers
    ):
        raise BvcrError(
            f"{table} is from bvcr-predict, and each label in it is still a model's guess. "
            f"Correct the wrong ones. {IF_CHECKED}"
        )
