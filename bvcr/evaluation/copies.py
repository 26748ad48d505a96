"""Test images that say the same thing twice: copies of one file, and pictures that are all but the same."""

import numpy as np

from bvcr.images import Pixels, load_image
from bvcr.scores import Array

_SIDE = 32
# Of a picture's own contrast. Saving it again mostly changes it less, and another photo differs more.
_NEAR = 0.1
_ROUNDING = 0.5
_BLOCK = 256


def signature(path: str) -> Pixels:
    """A small grey picture. Averaging a larger one evens out what decoders do differently."""
    blocks = load_image(path, 4 * _SIDE).reshape(_SIDE, 4, _SIDE, 4, 3)
    return np.rint(blocks.mean(axis=(1, 3, 4))).astype(np.uint8).ravel()


def near_copy_groups(signatures: Pixels, labels: Array) -> Array:
    """(images,): a number that the near-copies within one class share."""
    groups, brightness = np.arange(len(labels)), signatures.mean(axis=1)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        members = members[np.argsort(brightness[members], kind="stable")]
        ordered = brightness[members]
        for start in range(0, len(members), _BLOCK):
            block = members[start : start + _BLOCK]
            limits = np.maximum(_NEAR * signatures[block].std(axis=1), _ROUNDING)
            # Two pictures differ at least as much as their means do, so few others need a look.
            others = members[np.searchsorted(ordered, ordered[start] - limits.max()) : start + _BLOCK]
            near = _mean_squares(signatures[block], signatures[others]) <= limits[:, None] ** 2
            for row in near[near.sum(axis=1) > 1]:
                leaders = _leaders(groups, alike := others[row])
                groups[leaders] = groups[alike] = leaders.min()
    return _leaders(groups, groups)


def _leaders(groups: Array, images: Array) -> Array:
    """Each image points to another of its group, and the leader to itself."""
    while not np.array_equal(images, above := groups[images]):
        images = above
    return images


def _mean_squares(rows: Pixels, columns: Pixels) -> Array:
    first, second = (x.astype(np.float32) - 128 for x in (rows, columns))
    return ((first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T) / first.shape[1]
