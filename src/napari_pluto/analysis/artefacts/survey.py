"""What each square of 8 µm looks like: how light it is at its lightest, how dense on average, and how sharp."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from napari_pluto.arrays import Pixels

MPP = 1.0
SQUARE = 8
"""In pixels at `MPP`."""
FLOOR, MEAN, FINE, COARSE = slice(0, 3), slice(3, 6), 6, 7
"""The planes of a survey: two sets of optical densities, and the energy of detail at two scales."""
PLANES = 8
Planes = NDArray[np.float32]
# The offset keeps the noise of black pixels from passing for colour.
_DENSITY_OF = np.log10(263 / (np.arange(256) + 8)).astype(np.float32)


def survey(pixels: Pixels) -> Planes:
    """(PLANES, rows, columns), for pixels at `MPP` whose sides are whole squares."""
    image = Image.fromarray(pixels)
    halved = np.moveaxis(np.asarray(image.reduce(2)), -1, 0)
    floor = _DENSITY_OF[_pooled(halved, SQUARE // 2, np.maximum)]
    mean = _pooled(_DENSITY_OF[halved], SQUARE // 2, np.add) / (SQUARE // 2) ** 2
    grey = smoothed(np.asarray(image.convert("L"), np.float32))
    coarse = smoothed(smoothed(_pooled(grey, 2, np.add) / 4))
    energies = [_pooled(curvature(each) ** 2, side, np.add) / side**2 for each, side in ((grey, 8), (coarse, 4))]
    return np.concatenate([floor, mean, energies])


def _pooled(array: np.ndarray, side: int, combine: np.ufunc) -> np.ndarray:
    """Over blocks of a power of two a side. Strided halves are several times faster than a reduction."""
    while side > 1:
        array = combine(array[..., ::2, :], array[..., 1::2, :])
        array, side = combine(array[..., ::2], array[..., 1::2]), side // 2
    return array


def smoothed(plane: Planes) -> Planes:
    plane = np.pad(plane, 1, "edge")
    plane = plane[:-2] + 2 * plane[1:-1] + plane[2:]
    return np.divide(plane[:, :-2] + 2 * plane[:, 1:-1] + plane[:, 2:], 16, dtype=np.float32)


def curvature(plane: Planes) -> Planes:
    around = np.pad(plane, 1, "edge")
    return around[:-2, 1:-1] + around[2:, 1:-1] + around[1:-1, :-2] + around[1:-1, 2:] - 4 * plane
