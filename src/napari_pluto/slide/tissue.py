"""Telling tissue from glass, ink and a coverslip's edge. docs/tissue.md describes the method."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_pluto.arrays import Mask
from napari_pluto.geometry import Box
from napari_pluto.slide.slide import Slide

DETECTOR_VERSION = 0
"""Raise it with any change to the masks, so that those which are cached are made again."""
Densities = NDArray[np.uint8]

_CELL_UM = 8.0
_MAX_CELLS_A_SIDE = 4096
_BLOCK_CELLS = 512
_DENSITY = np.round(-90 * np.log((np.arange(256) + 16) / 271)).astype(np.uint8)


def detect_tissue(slide: Slide, on_progress: Callable[[int, int], None]) -> Mask:
    """A mask that covers the slide exactly."""
    mpp = slide.require_mpp()
    cell_um = max(_CELL_UM, mpp, max(slide.width, slide.height) * mpp / _MAX_CELLS_A_SIDE)
    rows, columns = (math.ceil(side * mpp / cell_um) for side in (slide.height, slide.width))
    on_progress(0, 1)
    density = _DENSITY[slide.read_resized(Box(0, 0, slide.width, slide.height), columns, rows)]
    green = density[..., 1]
    mask = (ndimage.white_tophat(green, 5) >= 3) | (np.ptp(density, axis=2) > 8)
    return ndimage.minimum_filter(ndimage.maximum_filter(mask, 19), 13)
