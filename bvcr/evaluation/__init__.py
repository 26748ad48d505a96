"""Scoring exported models on labelled images. It needs no torch."""

import itertools
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from bvcr.classifier import Classifier
from bvcr.console import Reporter
from bvcr.errors import BvcrError, UsageError
from bvcr.evaluation.findings import Evaluation, Scored
from bvcr.evaluation.labelled_set import read_labelled_set
from bvcr.evaluation.page import render
from bvcr.files import StrPath, file_digest
from bvcr.own_output import replacing_own, require_replaceable
from bvcr.parallel import map_ahead
from bvcr.scores import Scores
from bvcr.seen_images import short

__all__ = ["Evaluation", "evaluate"]


def evaluate(
    images: StrPath,
    models: StrPath | Sequence[StrPath] = "model.onnx",
    *,
    want_precision: float | None = None,
    output: StrPath | None = None,
    new_classes: Iterable[str] = (),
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
    found = read_labelled_set(Path(images), [x.classes for x in classifiers], new_classes, reporter)
    paths = list(found.labels)
    answers = [list(reporter.track(x.stream(paths, top_k=1), "Classifying", len(paths))) for x in classifiers]
    unread = {path: x.error for each in answers for path, x in zip(paths, each, strict=True) if x.error}
    readable = [path not in unread for path in paths]
    if not (paths := list(itertools.compress(paths, readable))):
        raise BvcrError("No image could be read. {}: {}".format(*next(iter(unread.items()))))

    digests = [short(digest) for digest in map_ahead(file_digest, paths, ahead=64)]
    truth, scored = np.array([found.labels[path] for path in paths]), []
    for file, classifier, each in zip(files, classifiers, answers, strict=True):
        names, confidence = zip(*(x.top[0] for x in itertools.compress(each, readable)), strict=True)
        scores = Scores(np.array([found.numbers[name] for name in names]), np.array(confidence), truth)
        scored.append(Scored.of(str(file), scores, classifier.seen, digests, want_precision))
    evaluation = Evaluation(found.classes, paths, scored, found.left_out, unread, want_precision)
    if output:
        is_page = output.suffix.lower() == ".html"
        content = (
            render(str(images), evaluation) if is_page else json.dumps(evaluation.as_dict(), indent=2) + "\n"
        )
        with replacing_own(output) as draft:
            draft.write_text(content, encoding="utf-8")
        reporter.say(f"Wrote {output}")
    return evaluation
