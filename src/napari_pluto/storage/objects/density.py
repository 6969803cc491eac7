"""Objects per mm², from counts in small squares that cover the slide."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from napari_pluto.arrays import Floats
from napari_pluto.geometry import Box

# The index holds counts in these squares, so a change to either needs a new version of it.
_SQUARE_UM = 32
_MAX_SQUARES_PER_SIDE = 2048
_BLUR_SQUARES = 0.8
_REACH = 3.5
"""In standard deviations of the blur."""


class Tally(NamedTuple):
    """The counts in a block of squares, and the row and column of its first."""

    top: int
    left: int
    counts: NDArray[np.uint16]


@dataclass(frozen=True)
class DensityGrid:
    """The squares of a slide that is `width` × `height` level-0 pixels."""

    width: int
    height: int
    mpp: float

    @cached_property
    def side(self) -> float:
        return max(_SQUARE_UM / self.mpp, max(self.width, self.height) / _MAX_SQUARES_PER_SIDE)

    @cached_property
    def shape(self) -> tuple[int, int]:
        return math.ceil(self.height / self.side), math.ceil(self.width / self.side)

    def tally(self, centres: Floats) -> Tally:
        if not len(centres):
            return Tally(0, 0, np.zeros((0, 0), np.uint16))
        places = (centres[:, ::-1] // self.side).astype(int).clip(0, np.subtract(self.shape, 1))
        top, left = places.min(axis=0).tolist()
        rows, columns = (places - [top, left]).T
        counts = np.zeros((rows.max() + 1, columns.max() + 1), np.uint16)
        np.add.at(counts, (rows, columns), 1)
        return Tally(top, left, counts)


class Density:
    def __init__(self, grid: DensityGrid) -> None:
        self._grid = grid
        self._counts = np.zeros(grid.shape, np.float32)

    def add(self, tally: Tally, times: int = 1) -> None:
        top, left, counts = tally
        self._counts[top : top + counts.shape[0], left : left + counts.shape[1]] += np.float32(times) * counts

    def reach(self, step: float) -> float:
        """How far off an object can be and still count towards a pixel that is `step` wide, in level-0 pixels."""
        return _REACH * self._blur(step) + 2 * self._grid.side

    def per_mm2(self, box: Box, shape: tuple[int, int]) -> Floats:
        """A smooth map of `box`. It is 0 past the slide's edges, and does not fade towards them."""
        rows, down = self._weights(box.top, box.bottom, shape[0], self._grid.height)
        columns, across = self._weights(box.left, box.right, shape[1], self._grid.width)
        counts = self._counts[rows, columns]
        if not counts.any():
            return np.zeros(shape, np.float32)
        return down @ (across @ counts.T).T / (self._grid.side * self._grid.mpp / 1000) ** 2

    def _blur(self, step: float) -> float:
        return max(_BLUR_SQUARES * self._grid.side, step / 2)

    def _weights(self, start: float, stop: float, pixels: int, length: int) -> tuple[slice, csr_array]:
        """Along one axis: the squares that matter, and a (pixel, square) matrix that averages them."""
        side, step = self._grid.side, (stop - start) / pixels
        # From here on, lengths are in squares.
        blur, end = self._blur(step) / side, length / side
        places = (start + (np.arange(pixels)[:, None] + 0.5) * step) / side
        reach = math.ceil(_REACH * blur)
        squares = np.floor(places).astype(int) + np.arange(-reach, reach + 1)
        is_on_slide = (squares >= 0) & (squares < end) & (places >= 0) & (places <= end)
        weights = np.exp(-(((squares + 0.5 - places) / blur) ** 2) / 2) * is_on_slide
        # The last square may reach past the slide.
        weights /= (weights * np.minimum(1, end - squares)).sum(axis=1, keepdims=True).clip(1e-9)
        squares = squares.clip(0, math.ceil(end) - 1)
        first, stop_square = squares[0, 0], squares[-1, -1] + 1
        parts = weights.astype(np.float32).ravel(), (squares - first).ravel(), np.arange(pixels + 1) * squares.shape[1]
        return slice(first, stop_square), csr_array(parts, shape=(pixels, stop_square - first))
