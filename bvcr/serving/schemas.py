"""What the routes take and give. The OpenAPI description is made from these."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

from bvcr.classifier import UNCERTAIN_BELOW, Prediction, Verdict

TOP_K = 3


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Options(_Strict):
    top_k: int = Field(TOP_K, ge=1)
    """How many classes to list."""
    min_confidence: float = Field(UNCERTAIN_BELOW, ge=0, le=1)
    """Below it, the verdict is uncertain."""


class Guess(_Strict):
    label: str
    confidence: float


class Opinion(Guess):
    model: str


class Answer(Guess):
    verdict: Verdict
    unknown: bool | None
    """Whether the image seems to belong to no class. Null if the model cannot tell."""
    top: list[Guess]
    """The likeliest classes."""
    opinions: list[Opinion]
    """What each of the models in the file says alone."""

    @classmethod
    def of(cls, prediction: Prediction, options: Options, **more: str) -> Self:
        top = [{"label": label, "confidence": share} for label, share in prediction.top[: options.top_k]]
        verdict, opinions = (
            prediction.verdict(options.min_confidence),
            [x._asdict() for x in prediction.opinions],
        )
        return cls.model_validate(
            {
                **more,
                **top[0],
                "verdict": verdict,
                "unknown": prediction.unknown,
                "top": top,
                "opinions": opinions,
            }
        )


class Failure(_Strict):
    error: str


class NamedAnswer(Answer):
    name: str


class NamedFailure(Failure):
    name: str


class Answers(_Strict):
    results: list[NamedAnswer | NamedFailure]
    """One for each file, in order."""


class Card(_Strict):
    sha256: str
    """Of the model file. Each answer has it too, in the header X-Model-SHA256."""
    device: str
    classes: list[str]
    image_size: int
    resize: str
    unknown_above: float | None
    provenance: dict[str, Any]
    """How the model was made and how it scored."""


class Status(_Strict):
    status: str
