"""What version 1 wrote must open in every later release. Add cases here; never change these."""

from bvcr.model_card import ModelCard
from bvcr.train import Run
from helpers import CHECKOUT


def test_a_version_1_run_plan():
    plan = Run(CHECKOUT / "tests/stored/run-v1").plan
    assert (plan.settings.recipe, plan.settings.tuned_blocks, plan.settings.image_size) == (
        "paper",
        "all",
        64,
    )
    assert (plan.data.target.name, plan.data.shots, plan.classes[0]) == ("cartoon", 3, "dog")


def test_version_1_model_metadata():
    stored = (
        '{"format_version": 1, "classes": ["a", "b"], "image_size": 224, '
        '"provenance": {}, "resize": "stretch-bicubic"}'
    )
    card = ModelCard.from_metadata({"bvcr": stored}, "model.onnx")
    assert (card.classes, card.image_size) == (["a", "b"], 224)
