"""Loading a run, writing its graph, and checking the file before it takes its name."""

import os
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bvcr import BvcrError, Classifier
from bvcr.console import Reporter
from bvcr.errors import UsageError
from bvcr.files import replacing
from bvcr.model_card import ModelCard
from bvcr.train import Run
from bvcr.train.backbones import load_backbone
from bvcr.train.fitting import build_model
from bvcr.train.model import Model
from bvcr.train.run_folder import Plan
from bvcr.train.tensor_files import read_tensors
from bvcr_export.graph import to_onnx

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Exported:
    path: Path
    run: Run
    largest_difference: float
    """Between a probability from the file and the same one from torch."""


def export(
    path: str | os.PathLike[str] = "model.onnx",
    run: Run | str | os.PathLike[str] | None = None,
    *,
    quiet: bool = False,
) -> Exported:
    """Write `run`, or else the newest finished one, as one ONNX file. Raises BvcrError."""
    path = Path(path)
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"The model's name must end in .onnx, and {path} does not. Name a run with --run.")
    run = _choose_run(run)
    plan = run.plan
    if not run.finished:
        raise BvcrError(f"{run.path} is unfinished. Finish it with bvcr-train --resume.")
    reporter = Reporter(quiet=quiet)
    reporter.say(f"Exporting {run.path}")
    model = load_model(run)
    images = read_tensors(run.check_images_file)["images"]
    with replacing(path) as draft:
        draft.write_bytes(to_onnx(model, images, _card(plan, run.metrics)))
        difference = _largest_difference(draft, model, images)
        if not difference <= TOLERANCE:
            raise BvcrError(
                f"The ONNX graph differs from torch by {difference:.1e}, past the limit of {TOLERANCE:.0e}. "
                f"{path} was not written."
            )
    reporter.say(
        f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB). On {len(images)} of the run's images, "
        f"its probabilities are within {difference:.1e} of torch's."
    )
    return Exported(path, run, difference)


def load_model(run: Run) -> Model:
    """Needs no download: the run holds every weight."""
    plan = run.plan
    settings = plan.settings
    backbone = load_backbone(settings.backbone, settings.image_size, settings.tuned_blocks, pretrained=False)
    model = build_model(backbone, settings, len(plan.classes))
    try:
        model.load_state_dict(read_tensors(run.weights_file))
    except RuntimeError as error:
        raise BvcrError(f"{run.weights_file} does not fit the settings in {run.plan_file}.") from error
    return model.requires_grad_(False)


def _choose_run(given: Run | str | os.PathLike[str] | None) -> Run:
    if given is not None:
        return given if isinstance(given, Run) else Run(Path(given))
    if (newest := Run.newest(finished=True)) is None:
        raise BvcrError("There is no finished run in ./runs. Run bvcr-train, or name one with --run.")
    return newest


def _card(plan: Plan, metrics: dict[str, Any]) -> ModelCard:
    settings = plan.settings
    provenance = {
        "bvcr_version": version("bvcr"),
        **{name: getattr(settings, name) for name in ("recipe", "method", "backbone", "seed")},
        **{
            name: metrics.get(name)
            for name in ("accuracy", "baseline_accuracy", "estimate", "images", "sample")
        },
    }
    return ModelCard(classes=plan.classes, image_size=settings.image_size, provenance=provenance)


def _largest_difference(file: Path, model: Model, images: Tensor) -> float:
    classifier = Classifier(file, device="cpu")
    # Two batch sizes, neither the traced one, show that the batch dimension is free.
    actual = np.concatenate([classifier.probabilities(batch.numpy()) for batch in (images[:1], images[1:])])
    with torch.no_grad():
        return float(np.abs(actual - model(images)[0].numpy()).max())
