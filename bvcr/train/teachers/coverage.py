"""How much of the pool is like the labelled images."""

import math

import torch
from torch import Tensor

from bvcr.train.data.rows import Rows
from bvcr.train.teachers.shrinkage_lda import class_means

_FEWEST = 3


def covered_share(
    features: Tensor, rows: Rows, usable: Tensor | slice = slice(None)
) -> tuple[float, float] | None:
    """That share, and its standard error. None if too few labels have a classmate to be compared with.

    A pool image of a labelled class is as close to that class's labelled images as they are to each other,
    so it beats one of them half the time. Any other image seldom does.
    """
    labelled, labels = features[rows.labelled[usable]], rows.labels[rows.labelled[usable]]
    counts = labels.bincount(minlength=rows.classes)
    if (compared := counts[labels] > 1).sum() < _FEWEST:
        return None
    means = class_means(labelled, labels, rows.classes)
    pool = (features[rows.pool] @ means[counts > 0].T).amax(dim=1).sort().values
    closeness = (labelled @ means.T).masked_fill(counts == 0, -1)
    own = torch.arange(len(labels)), labels
    closeness[own] = (closeness[own] * counts[labels] - 1) / (counts[labels] - 1).clamp(min=1)
    beaten_by = 1 - torch.searchsorted(pool, closeness.amax(dim=1)[compared]) / len(pool)
    share = min(1, 2 * float(beaten_by.mean()))
    # Classmates rise and fall together, so a pair of them counts once.
    return share, share / math.sqrt(3 * len(beaten_by) / 2)
