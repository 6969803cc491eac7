"""Deciding which of a slide's tiles a head does not know."""

import math

import numpy as np
from scipy.ndimage import uniform_filter

from napari_pluto.arrays import Floats, Mask
from napari_pluto.storage.embeddings.tiles import Tiles

_REACH = 2
"""How many tiles' sides away a neighbour may lie."""
_OWN_WEIGHT = 0.25
_LOUDEST = 4.0
"""A neighbour's strangeness counts up to this, so that a blot of ink does not take the tissue around it along."""


def unknown_tiles(tiles: Tiles, strangeness: Floats) -> Mask:
    """(N,). One tile seldom shows its organ, since stroma is much the same in all. So its neighbours count too."""
    if not len(tiles):
        return np.zeros(0, bool)
    # Squares as large as a tile are fine enough for this, and are few even where tiles overlap.
    columns, rows = ((tiles.corners - tiles.corners.min(axis=0)) / tiles.side + 1e-3).astype(np.intp).T
    shape = int(rows.max()) + 1, int(columns.max()) + 1
    squares = np.ravel_multi_index((rows, columns), shape)

    def nearby(values: Floats) -> Floats:
        sums = np.bincount(squares, values, math.prod(shape)).reshape(shape)
        return uniform_filter(sums, 2 * _REACH + 1, mode="constant")[rows, columns]

    around = nearby(strangeness.clip(-_LOUDEST, _LOUDEST)) / nearby(np.ones(len(tiles)))
    return _OWN_WEIGHT * strangeness + (1 - _OWN_WEIGHT) * around > 0
