"""The last layer of a taught map. Its inputs at a square are the features there, their mean over the patches around,
the log probability of each of the network's classes, and that of tissue of any class."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import softmax

from napari_pluto.arrays import Floats, Labels
from napari_pluto.storage.maps.store import FEATURE_MARGIN, PATCH

BACKGROUND = "background"
_AROUND = 2 * FEATURE_MARGIN - 1
_LOGS = np.log((np.arange(256, dtype=np.float32) + 1) / 256)


def inputs_at(
    features: NDArray[np.int8], probabilities: NDArray[np.uint8], classes: Sequence[str], rows: Labels, columns: Labels
) -> Floats:
    """(N, inputs) at N squares of a tile, whose `probabilities` are (classes, N)."""
    own = features.astype(np.float32)
    maps = np.concatenate([own, _mean_around(own)])
    return np.concatenate([_between_patches(maps, rows, columns), _logs(probabilities, classes)]).T


def taught_probabilities(
    weight: Floats,
    bias: Floats,
    features: NDArray[np.int8],
    probabilities: NDArray[np.uint8],
    classes: Sequence[str],
    rows: Labels,
    columns: Labels,
) -> NDArray[np.uint8]:
    """(taught classes, R, C) in 255ths, at R rows and C columns of a tile. It is the layer on `inputs_at`, but
    narrows the features to a few logits before it spreads them."""
    count = len(features)
    own, around = np.split(np.tensordot(np.concatenate(np.hsplit(weight[:, : 2 * count], 2)), features, 1), 2)
    logits = own + _mean_around(around)
    for axis, squares in ((2, columns), (1, rows)):
        first, share = _places(squares)
        share = share if axis == 2 else share[:, None]
        logits = logits.take(first, axis) * (1 - share) + logits.take(first + 1, axis) * share
    logits += np.tensordot(weight[:, 2 * count :], _logs(probabilities, classes), 1) + bias[:, None, None]
    return np.rint(255 * softmax(logits, axis=0)).astype(np.uint8)


def _mean_around(maps: Floats) -> Floats:
    return ndimage.uniform_filter(maps, _AROUND, axes=(1, 2))


def _between_patches(maps: Floats, rows: Labels, columns: Labels) -> Floats:
    (top, down), (left, across) = _places(rows), _places(columns)
    above, below = (maps[:, row, left] * (1 - across) + maps[:, row, left + 1] * across for row in (top, top + 1))
    return above * (1 - down) + below * down


def _places(squares: Labels) -> tuple[Labels, Floats]:
    """The patch before each square's centre, and how far that is on the way to the next."""
    share, first = np.modf((squares + 0.5) / PATCH - 0.5 + FEATURE_MARGIN)
    return first.astype(int), share.astype(np.float32)


def _logs(probabilities: NDArray[np.uint8], classes: Sequence[str]) -> Floats:
    glass = probabilities[classes.index(BACKGROUND)] if BACKGROUND in classes else np.zeros_like(probabilities[0])
    return _LOGS.take(np.concatenate([probabilities, 255 - glass[None]]))
