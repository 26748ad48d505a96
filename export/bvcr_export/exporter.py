"""Loading a run, writing its graph, and checking the file before it takes its name."""

import os
import tempfile
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bvcr import BvcrError, Classifier
from bvcr.console import Reporter
from bvcr.errors import NotFiniteError, UsageError
from bvcr.files import replacing
from bvcr.images import Pixels
from bvcr.model_card import ModelCard
from bvcr.train import Run
from bvcr.train.config.recipes import MODEL_SIZES
from bvcr.train.models.loading import load_model
from bvcr.train.models.model import Model
from bvcr.train.models.tensor_files import read_tensors
from bvcr_export.comparison import Comparison, compare, target_images
from bvcr_export.graph import halved, to_onnx, with_card
from bvcr_export.quantise import to_int8

TOLERANCE = 1e-4
_SCORE_TOLERANCE = (
    1e-2  # The score for no class magnifies the features' least variation, and so their rounding.
)


@dataclass(frozen=True)
class Exported:
    path: Path
    run: Run
    largest_difference: float
    """Between a probability from the fp32 graph and the same one from torch."""
    comparison: Comparison | None = None
    """For fp16 and int8."""


def export(
    path: str | os.PathLike[str] = "model.onnx",
    run: Run | str | os.PathLike[str] | None = None,
    *,
    precision: str = "fp32",
    quiet: bool = False,
) -> Exported:
    """Write `run`, or else the newest finished one, as one ONNX file. Raises BvcrError."""
    path = Path(path)
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"The model's name must end in .onnx, and {path} does not. Name a run with --run.")
    if precision not in ("fp32", "fp16", "int8"):
        raise UsageError(f"Unknown precision {precision!r}: use fp32, fp16 or int8.")
    reporter = Reporter(quiet=quiet)
    run = _choose_run(run, reporter)
    backbone = run.plan.settings.backbone
    if precision == "int8" and backbone == MODEL_SIZES["small"]:
        raise UsageError(
            "int8 is not offered for the small model, where it costs accuracy and gains little speed. "
            "fp16 halves the file."
        )
    run.require_finished()
    reporter.say(f"Exporting {run.path}")
    samples = None if precision == "fp32" else target_images(run)
    model = load_model(run.weights_file, run.plan.settings, len(run.plan.classes))
    images = read_tensors(run.check_images_file)["images"]
    seen = run.seen_file.read_text("ascii", "replace") if run.seen_file.exists() else None  # Since format 4.
    comparison = None
    with replacing(path) as draft:
        graph = to_onnx(model, images, backbone)
        draft.write_bytes(with_card(graph, _card(run, model, "fp32"), seen))
        differences = _largest_differences(draft, model, images)
        for difference, limit in zip(differences, (TOLERANCE, TOLERANCE, _SCORE_TOLERANCE), strict=False):
            if not difference <= limit:
                raise BvcrError(
                    f"The ONNX graph differs from torch by {difference:.1e}, past the limit of {limit:.0e}. "
                    f"{path} was not written."
                )
        if samples:
            reporter.say(f"Converting to {precision}, and comparing it with fp32.")
            calibration, check = samples
            graph = (
                to_int8(graph, calibration, reporter)
                if precision == "int8"
                else to_onnx(halved(model), images, backbone)
            )
            card = _card(run, model, precision)
            comparison = _refuse_if_worse(draft, with_card(graph, card, seen), check, precision, reporter)
            if card.unknown_above is not None:
                card = replace(card, unknown_above=card.unknown_above + comparison.unknown_shift)
            draft.write_bytes(with_card(graph, card, seen))
    reporter.say(
        f"Wrote {path}: {comparison}"
        if comparison
        else f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB). On {len(images)} of the run's images, "
        f"its probabilities are within {differences[0]:.1e} of torch's."
    )
    return Exported(path, run, differences[0], comparison)


def _refuse_if_worse(
    full: Path, content: bytes, images: Pixels, precision: str, reporter: Reporter
) -> Comparison:
    worse = f"{precision} is clearly worse for this model, and was not written"
    with tempfile.TemporaryDirectory() as scratch:
        (reduced := Path(scratch, f"{precision}.onnx")).write_bytes(content)
        # Each is judged where it is meant to run. A CPU computes most of fp16 in fp32.
        try:
            comparison = compare(full, reduced, images, "cpu" if precision == "int8" else "auto", reporter)
        except NotFiniteError as error:
            raise BvcrError(f"{worse}: its answers are not numbers.") from error
    if comparison.clearly_worse:
        raise BvcrError(f"{worse}: {comparison}")
    return comparison


def _choose_run(given: Run | str | os.PathLike[str] | None, reporter: Reporter) -> Run:
    if given is not None:
        return given if isinstance(given, Run) else Run(Path(given))
    newest, unfinished = Run.newest(finished=True), Run.newest(finished=False)
    if newest is None:
        if unfinished:
            unfinished.require_finished()
        raise BvcrError("There is no finished run in ./runs. Run bvcr-train, or name one with --run.")
    if unfinished and unfinished.last_change > newest.last_change:
        reporter.say(f"{unfinished.path} is newer, but unfinished. To finish it: {unfinished.resume_command}")
    return newest


def _card(run: Run, model: Model, precision: str) -> ModelCard:
    plan, metrics = run.plan, run.metrics
    settings = plan.settings
    provenance = {
        "bvcr_version": version("bvcr"),
        "precision": precision,
        "branches": list(model.branches),
        **{name: getattr(settings, name) for name in ("recipe", "method", "backbone", "seed")},
        **{
            name: metrics.get(name)
            for name in ("accuracy", "baseline_accuracy", "estimate", "images", "sample")
        },
    }
    return ModelCard(
        classes=plan.classes,
        image_size=settings.image_size,
        provenance=provenance,
        unknown_above=float(model.unknown.threshold) if model.unknown else None,
    )


def _largest_differences(file: Path, model: Model, images: Tensor) -> list[float]:
    """For each output."""
    classifier = Classifier(file, device="cpu", workers=1)
    # Two batch sizes, neither the traced one, show that the batch dimension is free.
    parts = zip(*(classifier.outputs(batch.numpy()) for batch in (images[:1], images[1:])), strict=True)
    with torch.no_grad():
        pairs = zip(map(np.concatenate, parts), model(images), strict=True)
    return [float(np.abs(actual - expected.numpy()).max()) for actual, expected in pairs]
