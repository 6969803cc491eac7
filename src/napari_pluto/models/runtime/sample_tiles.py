"""Fixed sample pixels on which int8 ranges are measured, so that every machine finds the same ranges."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any

import numpy as np
import torch
from skimage import data

from napari_pluto.arrays import Pixels

_SQUARE = 96
_HUES = ([0, 1, 2], [2, 1, 0], [0, 2, 1], [1, 2, 0])
"""Orders of the channels, which turn brown and blue into the purples and pinks of H&E."""
_DENSITIES = (0.5, 1, 2, 3.5)


@contextmanager
def one_thread() -> Iterator[None]:
    """The rounding of sums depends on the number of threads, and would make the ranges differ between machines."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def sample_tiles(side: int, count: int) -> Pixels:
    """(count, side, side, 3): real tissue in many hues and densities, the first two beside glass and ink."""
    tissue = data.immunohistochemistry()
    tiles = np.empty((count, side, side, 3))
    for number, tile in enumerate(tiles):
        piece = tissue.take(np.arange(side) + 97 * number, 0, mode="wrap").take(
            np.arange(side) + 173 * number, 1, mode="wrap"
        )
        tile[:] = (piece[..., _HUES[number % 4]] / 255) ** _DENSITIES[(number + number // 4) % 4]
    tiles[0, : side // 2], tiles[1, : side // 4], tiles[1, -side // 4 :] = 1, 0.95, 0
    return (tiles * 255).astype(np.uint8)


def sample_picture() -> Any:
    """Real tissue in four hues, from very pale to very dark, with some glass and some ink."""
    tissue = data.immunohistochemistry() / 255
    picture = np.empty((len(_HUES), _SQUARE, len(_DENSITIES), _SQUARE, 3))
    for number, ((row, hue), (column, density)) in enumerate(product(enumerate(_HUES), enumerate(_DENSITIES))):
        top, left = np.multiply(divmod(number * 7 % 25, 5), _SQUARE)
        picture[row, :, column] = tissue[top : top + _SQUARE, left : left + _SQUARE, hue] ** density
    picture[0, : _SQUARE // 2, 0], picture[0, : _SQUARE // 3, -1] = 1, 0
    return (picture.reshape(len(_HUES) * _SQUARE, -1, 3) * 255).astype(np.uint8)
