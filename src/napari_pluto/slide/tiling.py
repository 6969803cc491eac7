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
    """The side of a tile's core. A tile owns the objects whose centres are in its core."""
    margin: int
    """How much is read around the core, so that those objects are whole."""

    @property
    def columns(self) -> int:
        return math.ceil(self.width / self.side)

    @property
    def rows(self) -> int:
        return math.ceil(self.height / self.side)

    def core(self, tile: TileIndex) -> Box:
        """In level-0 pixels."""
        return self._grown(tile, 0).scaled(self.scale, self.scale)

    def field(self, tile: TileIndex, wanted: Box | None = None) -> Box:
        """The core, or enough of it for the level-0 box `wanted`, and its margin on the slide. In the head's pixels."""
        return self._grown(tile, self.margin, wanted)

    def padding(self, tile: TileIndex, wanted: Box | None = None) -> tuple[tuple[int, int], tuple[int, int]]:
        """The margin that is off the slide: (above, below), (left, right)."""
        left, top, right, bottom = (
            self.margin - int(abs(outer - inner))
            for outer, inner in zip(self.field(tile, wanted), self._grown(tile, 0, wanted), strict=True)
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

    def bounds(self, area: shapely.Geometry | None) -> shapely.Geometry:
        """The level-0 box around the cores of the tiles that overlap `area`."""
        return shapely.box(*shapely.total_bounds([shapely.box(*self.core(tile)) for tile in self.plan(area, None)]))

    def _grown(self, tile: TileIndex, margin: int, wanted: Box | None = None) -> Box:
        size = np.array([self.width, self.height])
        start = np.multiply(tile, self.side)
        stop = np.minimum(start + self.side, size)
        if wanted is not None:
            # Cut in steps of the overlap, a field keeps the attention windows of the whole tile.
            step = 2 * self.margin
            first, last = np.divide(wanted, self.scale).reshape(2, 2).clip(start, stop - 1).astype(int) // step * step
            start, stop = np.maximum(start, first), np.minimum(stop, last + step)
        return Box(*np.maximum(0, start - margin).tolist(), *np.minimum(size, stop + margin).tolist())


def tile_grid(width: int, height: int, scale: float, side: int, margin: int) -> TileGrid:
    """For a slide of `width` × `height` level-0 pixels."""
    scale = snapped(scale)
    return TileGrid(max(1, int(width / scale)), max(1, int(height / scale)), scale, side, margin)


def snapped(scale: float) -> float:
    """The whole number that a scale is near, if any: resampling 0.499 mpp to 0.5 would only blur."""
    return round(scale) if abs(scale - round(scale)) < _SNAP * scale else scale
