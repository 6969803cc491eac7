"""Cutting a slide into tiles at a head's resolution.

The grid depends on the slide alone, never on the view or the region, so all runs on a slide share their tiles.
"""

import math
from dataclasses import dataclass

import numpy as np
import shapely

from napari_pluto.geometry import Box

TileIndex = tuple[int, int]
"""Column, row."""
_SNAP = 0.03


@dataclass(frozen=True)
class TileGrid:
    """Sizes are in the head's pixels, each of which is `scale` level-0 pixels wide."""

    width: int
    height: int
    scale: float
    side: int
    """Of a tile's core. A tile owns the objects whose centres are in its core."""
    margin: int
    """Read around the core, so that those objects are whole."""

    @property
    def columns(self) -> int:
        return math.ceil(self.width / self.side)

    @property
    def rows(self) -> int:
        return math.ceil(self.height / self.side)

    def core(self, tile: TileIndex) -> Box:
        """In level-0 pixels."""
        return self._grown(tile, 0).scaled(self.scale, self.scale)

    def field(self, tile: TileIndex) -> Box:
        """The core and as much of its margin as is on the slide, in the head's pixels."""
        return self._grown(tile, self.margin)

    def padding(self, tile: TileIndex) -> tuple[tuple[int, int], tuple[int, int]]:
        """The margin that is off the slide: (above, below), (left, right)."""
        left, top, right, bottom = (
            self.margin - int(abs(outer - inner))
            for outer, inner in zip(self.field(tile), self._grown(tile, 0), strict=True)
        )
        return (top, bottom), (left, right)

    def plan(self, area: shapely.Geometry | None, start: tuple[float, float] | None) -> list[TileIndex]:
        """The tiles that overlap `area`: outwards from the point `start`, or else row by row."""
        rows, columns = np.divmod(np.arange(self.rows * self.columns), self.columns)
        step = self.side * self.scale
        if area is not None:
            rights = np.minimum((columns + 1) * step, self.width * self.scale)
            bottoms = np.minimum((rows + 1) * step, self.height * self.scale)
            cores = shapely.box(columns * step, rows * step, rights, bottoms)
            shapely.prepare(area)
            overlapping = shapely.intersects(area, cores) & ~shapely.touches(area, cores)
            columns, rows = columns[overlapping], rows[overlapping]
        if start is not None:
            distances = np.hypot((columns + 0.5) * step - start[0], (rows + 0.5) * step - start[1])
            order = np.argsort(distances, kind="stable")
            columns, rows = columns[order], rows[order]
        return list(zip(columns.tolist(), rows.tolist(), strict=True))

    def _grown(self, tile: TileIndex, margin: int) -> Box:
        left, top = tile[0] * self.side, tile[1] * self.side
        right, bottom = min(self.width, left + self.side + margin), min(self.height, top + self.side + margin)
        return Box(max(0, left - margin), max(0, top - margin), right, bottom)


def tile_grid(width: int, height: int, scale: float, side: int, margin: int) -> TileGrid:
    """For a slide of `width` × `height` level-0 pixels."""
    # Resampling 0.499 mpp to 0.5 would only blur.
    if abs(scale - round(scale)) < _SNAP * scale:
        scale = round(scale)
    return TileGrid(max(1, int(width / scale)), max(1, int(height / scale)), scale, side, margin)
