"""Whether two images show the same tissue, where sizes and tags cannot tell a level from a scene or a focal plane."""

from contextlib import suppress
from itertools import product

import numpy as np

from napari_pluto.arrays import Floats, Pixels
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Box
from napari_pluto.slide.slide import LARGE_PIXELS, Level, resample

ALIKE = 0.25
"""A level has a likeness of about 0.9, a blurred plane a lower one, and other tissue one within 0.2 of 0."""
MOST_COMPARED_REDUCTION = 8.5
_SIDE = 128
_COARSENING = 8
"""Patches are reduced by this, so that blur and a pixel of rounding do not count."""
_PLACES = (3 / 8, 5 / 8, 1 / 8, 7 / 8)
_FAINT = 4
"""A step in brightness that compression or noise could make."""
_FEWEST_SLOPES, _ENOUGH_SLOPES = 30, 1000


def is_reduction(finer: Level, coarse: Level) -> bool:
    """Where the pixels cannot tell, the proportions do: two scans seldom share theirs to a pixel."""
    if not has_proportions((finer.width, finer.height), (coarse.width, coarse.height)):
        return False
    return (found := likeness(finer, coarse)) is None or found > ALIKE


def has_proportions(full: tuple[int, int], size: tuple[int, int]) -> bool:
    return abs(size[1] * full[0] - size[0] * full[1]) <= 2 * sum(full)


def likeness(finer: Level, coarse: Level) -> float | None:
    """How far the two grow lighter and darker at the same places, up to 1. None if they are blank or slow to read."""
    is_slow = not finer.piecewise or finer.width > MOST_COMPARED_REDUCTION * coarse.width
    if is_slow and finer.width * finer.height > LARGE_PIXELS:
        return None
    width, height = min(_SIDE, coarse.width), min(_SIDE, coarse.height)
    size = max(min(width, 8), width // _COARSENING), max(min(height, 8), height // _COARSENING)
    corners = (
        (int((coarse.width - width) * x), int((coarse.height - height) * y)) for x, y in product(_PLACES, _PLACES)
    )
    agreements = list[float]()
    for left, top in dict.fromkeys(corners):
        box = Box(left, top, left + width, top + height)
        with suppress(PlutoError):  # Damage is named when those pixels are wanted.
            own = resample(coarse, box, *size)
            other = resample(finer, box.scaled(finer.width / coarse.width, finer.height / coarse.height), *size)
            other[own.min(axis=2) == 255] = 255  # It may be a hole.
            slopes = np.array([_slopes(own), _slopes(other)])
            first, second = slopes[:, np.abs(slopes).max(axis=0) > _FAINT]
            # Each counts alike, lest one strong edge that both have outweigh the tissue.
            agreements += (2 * first * second / (first**2 + second**2)).tolist()
        if len(agreements) >= _ENOUGH_SLOPES:
            break
    return float(np.mean(agreements)) if len(agreements) >= _FEWEST_SLOPES else None


def _slopes(pixels: Pixels) -> Floats:
    return np.concatenate([np.diff(pixels.mean(axis=2), axis=axis).ravel() for axis in (0, 1)])
