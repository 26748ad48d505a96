"""All that the later stages know of a teacher."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Teacher:
    features: Tensor
    """(images, width): what it saw."""
    probabilities: Tensor
    """(images, classes), calibrated. A labelled target image has the answer that it got while hidden."""
    related: Tensor
    """The rows of the pool to learn from. The others seem to belong to no class."""
    trust: float
    """From 0 to 1: how far it relied on the pool's clusters, and not on the labels alone."""
    label_votes: Tensor
    """(labelled,): 1 for a labelled target image, or its share of 1 among its near-copies."""
    copy_radius: float
    """The cosine distance within which two images are near-copies."""
    stray_chances: Tensor
    """(pool,): that an image belongs to no class."""
    folds: Sequence[Tensor] = ()
    """The labelled rows, in the parts that were hidden together."""
    unsteadiness: float | None = None
    """The share of the pool whose answer changes when one such part is hidden."""
    names_weight: float | None = None
    """From 0 to 1. None if the backbone cannot read the class names."""
    stands_in: bool = False
    """Whether this is the model's own frozen backbone, as the teacher asked for did clearly worse."""
