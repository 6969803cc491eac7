"""Cutting a slide into tiles for embedding. Each tile stands for the square at its centre, whose side is one stride.

Tiles' corners are whole strides from the slide's corner, whatever the region, so all runs on a slide share their tiles.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from napari_pluto.arrays import Floats, Mask, Pixels
from napari_pluto.geometry import Box
from napari_pluto.slide.slide import Slide

Places = NDArray[np.integer[Any]]  # (N, 2): column, row
_SLACK = 1e-6


@dataclass(frozen=True)
class EmbeddingGrid:
    width: int
    height: int
    """The slide's size, in level-0 pixels."""
    scale: float
    """How many level-0 pixels one of a tile's pixels spans."""
    tile_size: int
    stride: int
    """Like `tile_size`, it is in a tile's pixels."""

    @property
    def side(self) -> float:
        """The side of a tile, in level-0 pixels."""
        return float(self.tile_size * self.scale)

    @property
    def step(self) -> float:
        """The side of a square, in level-0 pixels."""
        return float(self.stride * self.scale)

    @property
    def shape(self) -> tuple[int, int]:
        """Rows, columns."""
        rows, columns = (math.ceil((end - self._edge) / self.step - _SLACK) for end in (self.height, self.width))
        return max(1, rows), max(1, columns)

    @property
    def _lead(self) -> int:
        """How many tiles start before the slide, so that the first square reaches its edge."""
        return math.ceil((self.tile_size - self.stride) / 2 / self.stride)

    @property
    def _edge(self) -> float:
        """Where the first square starts, at or before 0."""
        return (self.side - self.step) / 2 - self._lead * self.step

    def corners(self, places: Places) -> Floats:
        return (places - self._lead) * self.step

    def places(self, corners: Floats) -> Places:
        return np.rint(corners / self.step).astype(np.intp) + self._lead

    def squares_on(self, mask: Mask) -> Mask:
        """(rows, columns), true for each square that has any of a mask which is stretched over the slide."""
        rows, columns = self.shape
        tops, bottoms = self._spans(rows, mask.shape[0], self.height)
        lefts, rights = self._spans(columns, mask.shape[1], self.width)
        squares = np.zeros(self.shape, bool)
        for row, (top, bottom) in enumerate(zip(tops, bottoms, strict=True)):
            counts = np.append([0], np.cumsum(mask[top:bottom].any(axis=0)))
            squares[row] = counts[rights] > counts[lefts]
        return squares

    def squares_in(self, region: shapely.Geometry) -> Mask:
        """(rows, columns), true for each square that overlaps a level-0 region on the slide."""
        squares = np.zeros(self.shape, bool)
        for row, line in enumerate(squares):
            top = self._edge + row * self.step
            strip = shapely.box(0, max(0, top) + _SLACK, self.width, min(self.height, top + self.step) - _SLACK)
            parts = shapely.get_parts(region.intersection(strip))
            # A part is connected, so it crosses every square between its ends.
            for left, right in (shapely.bounds(parts[shapely.area(parts) > 0])[:, ::2] - self._edge) / self.step:
                line[math.floor(left + _SLACK) : math.ceil(right - _SLACK)] = True
        return squares

    def _spans(self, squares: int, pixels: int, length: int) -> tuple[Places, Places]:
        """On one axis, the first pixel of a mask under each square, and the one after the last."""
        edges = (self._edge + np.arange(squares + 1) * self.step) * pixels / length
        firsts, ends = np.floor(edges[:-1] + _SLACK), np.ceil(edges[1:] - _SLACK)
        return firsts.clip(0, pixels - 1).astype(np.intp), ends.clip(1, pixels).astype(np.intp)

    def read(self, slide: Slide, places: Places) -> "Block":
        """These neighbouring tiles, in one read. Past the slide's edge is its mirror image."""
        first, last = places.min(axis=0), places.max(axis=0)
        starts, ends = (first - self._lead) * self.stride, (last - self._lead) * self.stride + self.tile_size
        sizes = (max(1, int(length / self.scale + _SLACK)) for length in (self.width, self.height))
        xs, ys = (_mirrored(np.arange(start, end), size) for start, end, size in zip(starts, ends, sizes, strict=True))
        box = Box(int(xs.min()), int(ys.min()), int(xs.max()) + 1, int(ys.max()) + 1)
        pixels = slide.read_resized(box.scaled(self.scale, self.scale), int(box.width), int(box.height))
        for axis, wanted in enumerate((ys, xs)):
            if (np.diff(wanted) != 1).any():
                pixels = pixels.take(wanted - wanted.min(), axis)
        windows = sliding_window_view(pixels, (self.tile_size, self.tile_size, 3))
        return Block(windows[:: self.stride, :: self.stride, 0], first)


@dataclass(frozen=True, eq=False)
class Block:
    windows: Pixels
    """(rows, columns, S, S, 3), a view in which overlapping tiles share their pixels."""
    first: Places

    def tiles(self, places: Places) -> Pixels:
        """(N, S, S, 3)"""
        columns, rows = (places - self.first).T
        return self.windows[rows, columns]


def _mirrored(positions: Places, length: int) -> Places:
    folded = positions % (2 * length)
    return np.minimum(folded, 2 * length - 1 - folded)
