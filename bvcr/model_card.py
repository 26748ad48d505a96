"""What an exported model says about itself, as ONNX metadata."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from bvcr.errors import BvcrError, refuse_newer_format
from bvcr.images import RESIZE_RULE

FORMAT_VERSION = 2
METADATA_KEY = "bvcr"
INT8_CONVOLUTIONS_KEY = "bvcr_int8_convolutions"
SEEN_IMAGES_KEY = "bvcr_seen_images"
INPUT_NAME = "images"
OUTPUT_NAME = "probabilities"
BRANCHES_OUTPUT_NAME = "branch_probabilities"
UNKNOWN_OUTPUT_NAME = "unknown_score"


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    classes: list[str]
    """Names, in the order of the output's columns."""
    image_size: int
    provenance: dict[str, Any]
    """How the model was made and how it scored. Never holds a path."""
    resize: str = RESIZE_RULE
    unknown_above: float | None = None
    """The graph's score past which an image belongs to no class. None if it gives no such score."""

    def to_metadata(self) -> dict[str, str]:
        return {METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], file_name: str) -> Self:
        if METADATA_KEY not in metadata:
            raise BvcrError(f"{file_name} is an ONNX model, but not one that bvcr-export wrote.")
        try:
            fields = json.loads(metadata[METADATA_KEY])
            refuse_newer_format(file_name, fields.pop("format_version"), FORMAT_VERSION)
            card = cls(**fields)
            names_are_text = isinstance(card.classes, list) and all(isinstance(x, str) for x in card.classes)
            typed = ((card.image_size, int), (card.provenance, dict), (card.unknown_above, float | None))
            if not (names_are_text and all(isinstance(*pair) for pair in typed)):
                raise TypeError
            return card
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise BvcrError(f"{file_name} is damaged: its metadata cannot be read.") from error
