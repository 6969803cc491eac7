"""The area that is DAB-positive, from the colours of evenly spread pixels. Other thresholds or stains read no slide."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import shapely

from napari_pluto.arrays import Labels, Pixels
from napari_pluto.geometry import Box
from napari_pluto.progress import Progress
from napari_pluto.storage.nuclei.columns import Keys, ObjectFeatures, Source, store_of
from napari_pluto.storage.nuclei.stains import ABSORBANCE_OF, Stains
from napari_pluto.storage.objects.objects import are_within
from napari_pluto.storage.objects.summaries import Tile

_CHANNELS = ("red", "green", "blue")
_CLOSEST_UM, _MOST_POINTS = 3, 2_000_000
_GOLDEN = (math.sqrt(5) - 1) / 2


class AreaColours:
    def __init__(self, pixels: Pixels, mm2_each: float) -> None:
        """`pixels` are (N, 3)."""
        self._mm2_each = mm2_each
        # Kept, so that a dragged threshold is one comparison.
        self._dab = lru_cache(1)(lambda stains: stains.density(ABSORBANCE_OF.take(pixels), "dab"))

    def dab_mm2(self, stains: Stains, least: float) -> float:
        return int(np.count_nonzero(self._dab(stains) >= least)) * self._mm2_each


class ColourSamples:
    """One point in each square of a grid over the slide, for all that is segmented. A point's key is its y and x."""

    def __init__(self, source: Source) -> None:
        grid, self._store = source.density_grid, store_of(source)
        self._features, self._size = ObjectFeatures(source, "colours-v1"), np.array([grid.width, grid.height])
        self._side = math.ceil(max(_CLOSEST_UM / grid.mpp, math.sqrt(grid.width * grid.height / _MOST_POINTS)))
        self._mm2_each = (self._side * grid.mpp / 1000) ** 2

    def lacking(self, region: shapely.Geometry | None, progress: Progress) -> Iterator[Tile]:
        """With or without nuclei. There are none if no head has run."""
        if store := self._store:
            for tile in store.tiles():
                progress.check()
                if (region is None or region.intersects(store.core(tile))) and self._lacks(tile):
                    yield tile

    def missing(self, tile: Tile) -> Labels:
        """(N, 2): the x and y of the points that are not stored yet."""
        points, known = self._points(tile), self._features.read(tile)
        return points[~np.isin(_keys(points), known["key"].to_numpy())] if known else points

    def add(self, tile: Tile, points: Labels, pixels: Pixels, box: Box) -> None:
        size = np.array(pixels.shape[1::-1])
        columns, rows = ((points + 0.5 - box[:2]) * size / [box.width, box.height]).astype(int).clip(0, size - 1).T
        self._features.add(tile, _keys(points), dict(zip(_CHANNELS, pixels[rows, columns].T, strict=True)))

    def within(self, areas: Sequence[shapely.Geometry], progress: Progress) -> list[AreaColours | None]:
        """None for an area of which some is not sampled."""
        if not self._store:
            return [None] * len(areas)
        found: list[list[Pixels] | None] = [[np.empty((0, 3), np.uint8)] for _ in areas]
        shapely.prepare((tree := shapely.STRtree(areas)).geometries)
        for tile in self._store.tiles():
            progress.check()
            core = self._store.core(tile)
            inner = shapely.box(*Box(*core.bounds).widened(-0.25))
            if not (near := [at for at in tree.query(inner) if areas[at].intersects(inner)]):
                continue
            known, count = self._features.read(tile), len(self._points(tile))
            if not known or len(known) < count:
                found = [None if count and at in near else parts for at, parts in enumerate(found)]
                continue
            y, x = np.divmod(known["key"].to_numpy(), 2**32)
            pixels = np.column_stack([known[name].to_numpy() for name in _CHANNELS])
            for at in near:
                if (parts := found[at]) is not None:
                    parts.append(pixels if areas[at].covers(core) else pixels[are_within(areas[at], x + 0.5, y + 0.5)])
        return [AreaColours(np.concatenate(parts), self._mm2_each) if parts else None for parts in found]

    def _lacks(self, tile: Tile) -> bool:
        known = self._features.read(tile)
        return (len(known) if known else 0) < len(self._points(tile))

    def _points(self, tile: Tile) -> Labels:
        assert self._store is not None
        core, covered = self._store.core(tile), self._store.covered(tile)
        if (part := core if covered is None else core.intersection(covered)).is_empty:
            return np.empty((0, 2), int)
        first, stop = np.minimum(np.reshape(part.bounds, (2, 2)).round().astype(int), self._size)
        (left, top), (right, bottom) = first // self._side, stop // self._side + 1
        squares = np.mgrid[left:right, top:bottom].reshape(2, -1).T
        # Each row and column is shifted by another amount, so that no regular pattern of cells falls between them.
        points = ((squares + squares[:, ::-1] * _GOLDEN % 1) * self._side).astype(int)
        return points[((points >= first) & (points < stop)).all(axis=1)]


def _keys(points: Labels) -> Keys:
    return points[:, 1].astype(np.int64) * 2**32 + points[:, 0]
