"""Finding each gland once and whole, however many tiles it spans.

Each tile is searched on its own, and its pieces of glands are kept, with a thin strip past its core. Two tiles have
pieces of the same gland if they agree about it on their seam. A gland is followed from tile to tile until it ends, and
belongs to the tile that has the piece nearest to its centre. So a tile's glands do not depend on the job, or its order.
"""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import shapely
from scipy import ndimage
from skimage.measure import label

from napari_pluto.analysis.segment.field import find_in_field, tile_objects
from napari_pluto.errors import Check, PlutoError
from napari_pluto.geometry import Box
from napari_pluto.slide.slide import Slide
from napari_pluto.slide.tiling import TileGrid, TileIndex
from napari_pluto.storage.objects.objects import NO_OBJECTS, Objects
from napari_pluto.storage.objects.outlines import DECIMALS, Polygons, trace_with_ids
from napari_pluto.storage.objects.store import ObjectStore, StoredTile

if TYPE_CHECKING:
    from napari_pluto.models.instances.segmenter import Segmenter

_STRIP = 8
"""Pixels at the head's mpp, on either side of a seam."""
_PRECISION = 10.0**-DECIMALS
_TILES_IN_MEMORY = 32
_FEW_TILES = 4
_Piece = tuple[TileIndex, int]


class _Pieces(NamedTuple):
    polygons: Polygons
    names: list[str]


class _Gland(NamedTuple):
    outline: shapely.Polygon
    name: str
    owner: TileIndex


class GlandFinder:
    """Several threads may share one. Given a store for the pieces, it uses bounded memory and searches a tile once."""

    def __init__(self, slide: Slide, grid: TileGrid, segmenter: "Segmenter", kept: ObjectStore | None = None) -> None:
        self._slide, self._grid, self._segmenter, self._kept = slide, grid, segmenter, kept
        self._locks: dict[TileIndex, threading.Lock] = {}
        self._recent: dict[TileIndex, _Pieces] = {}
        self._large_glands: dict[_Piece, tuple[set[_Piece], list[_Gland]]] = {}
        """Glands that span many tiles are kept, so that they are not joined again for each of their tiles."""

    def owned(self, tile: TileIndex, area: shapely.Geometry | None, check: Check) -> Objects:
        """The glands that a tile owns. Given an `area`, those whose centres are in it."""
        self._search_around(tile, check)
        glands, seen = [], set[_Piece]()
        for number in range(len(self._pieces(tile, check).polygons)):
            if (tile, number) not in seen:
                pieces, found = self._large_glands.get((tile, number)) or self._join((tile, number), check)
                seen |= pieces
                glands += found
        return self._chosen(tile, glands, area)

    def uncut(self, tile: TileIndex, check: Check) -> Objects:
        """The tile's glands that cross none of its seams."""
        polygons = self._pieces(tile, check).polygons
        alone = [(tile, number) for number, piece in enumerate(polygons) if not any(self._crossings(tile, piece))]
        return self._chosen(tile, [gland for piece in alone for gland in self._join(piece, check)[1]], None)

    def _chosen(self, tile: TileIndex, glands: list[_Gland], area: shapely.Geometry | None) -> Objects:
        outlines = np.array([gland.outline for gland in glands], object)
        inner, outer = shapely.STRtree(outlines).query(shapely.point_on_surface(outlines), "within")
        debris = set(inner[shapely.area(outlines[outer]) > shapely.area(outlines[inner])].tolist())
        mine = [index for index, gland in enumerate(glands) if gland.owner == tile and index not in debris]
        objects = tile_objects(self._slide, self._grid, tile, outlines[mine], [glands[index].name for index in mine])
        # The centre of a wide lumen may be in another tile, and the area is only this tile's share of a region.
        core = self._grid.core(tile)
        x, y = objects.centres.clip(core[:2], np.subtract(core[2:], _PRECISION)).T
        return objects if area is None else objects.rows(shapely.intersects_xy(area, x, y))

    def _join(self, first: _Piece, check: Check) -> tuple[set[_Piece], list[_Gland]]:
        """All the pieces that are linked to one, and their gland; or several, where two tiles disagree."""
        pieces, waiting = {first}, [first]
        while waiting:
            check()
            linked = set(self._linked(waiting.pop(), check)) - pieces
            pieces |= linked
            waiting += linked
        shares = []
        for tile, number in sorted(pieces):
            polygons, names = self._pieces(tile, check)
            share = shapely.intersection(polygons[number], shapely.box(*self._grid.core(tile)), grid_size=_PRECISION)
            shares += [_Gland(part, names[number], tile) for part in shapely.get_parts(share) if part.area]
        parts = shapely.get_parts(shapely.union_all([share.outline for share in shares], grid_size=_PRECISION))
        least = self._segmenter.card.min_area_um2 / self._slide.require_mpp() ** 2
        filled = (shapely.Polygon(part.exterior) for part in parts if part.area)
        glands = [self._gland(outline, shares) for outline in filled if outline.area >= least]
        if len({tile for tile, _ in pieces}) > _FEW_TILES:
            self._large_glands |= dict.fromkeys(pieces, (pieces, glands))
        return pieces, glands

    def _gland(self, outline: shapely.Polygon, shares: list[_Gland]) -> _Gland:
        votes: Counter[str] = Counter()
        for share in shares:
            votes[share.name] += share.outline.area
        nearest = shares[shapely.distance([share.outline for share in shares], outline.centroid).argmin()]
        return _Gland(_smoothed(outline, self._grid.scale), votes.most_common(1)[0][0], nearest.owner)

    def _linked(self, piece: _Piece, check: Check) -> Iterator[_Piece]:
        tile, number = piece
        polygon = self._pieces(tile, check).polygons[number]
        for other, seam in self._crossings(tile, polygon):
            strip = self._reach(tile).intersection(self._reach(other))
            ours, theirs = polygon.intersection(strip), self._pieces(other, check).polygons
            for index in np.flatnonzero(shapely.intersects(theirs, polygon.intersection(seam))).tolist():
                there = theirs[index].intersection(strip)
                if 2 * ours.intersection(there).area > min(ours.area, there.area):
                    yield other, index

    def _crossings(self, tile: TileIndex, piece: shapely.Polygon) -> Iterator[tuple[TileIndex, shapely.LineString]]:
        """The tiles beside this one whose seams the piece lies on, and those seams."""
        (column, row), core = tile, self._grid.core(tile)
        left, top, right, bottom = self._reach(tile).bounds
        seams = {
            (column - 1, row): [(core.left, top), (core.left, bottom)],
            (column + 1, row): [(core.right, top), (core.right, bottom)],
            (column, row - 1): [(left, core.top), (right, core.top)],
            (column, row + 1): [(left, core.bottom), (right, core.bottom)],
        }
        for (column, row), ends in seams.items():
            is_on_slide = 0 <= column < self._grid.columns and 0 <= row < self._grid.rows
            if is_on_slide and piece.intersects(seam := shapely.LineString(ends)):
                yield (column, row), seam

    def _reach(self, tile: TileIndex) -> shapely.Polygon:
        left, top, right, bottom = self._grid.core(tile)
        strip = _STRIP * self._grid.scale
        return shapely.box(left - strip, top - strip, right + strip, bottom + strip)

    def _search_around(self, tile: TileIndex, check: Check) -> None:
        """Search the needed neighbours that no other thread is at, which is better than waiting for one."""
        needed = {other for piece in self._pieces(tile, check).polygons for other, _ in self._crossings(tile, piece)}
        for other in sorted(needed):
            if (lock := self._lock(other)).acquire(blocking=False):
                try:
                    self._load(other, check)
                finally:
                    lock.release()

    def _pieces(self, tile: TileIndex, check: Check) -> _Pieces:
        with self._lock(tile):
            return self._load(tile, check)

    def _lock(self, tile: TileIndex) -> threading.Lock:
        return self._locks.setdefault(tile, threading.Lock())

    def _load(self, tile: TileIndex, check: Check) -> _Pieces:
        """Call this with the tile's lock. Pieces leave memory only if they can be read from the store again."""
        recent: _Pieces | None = self._recent.pop(tile, None)
        pieces = self._recent[tile] = recent or self._read_or_search(tile, check)
        for stale in list(self._recent)[:-_TILES_IN_MEMORY] if self._kept else ():
            self._recent.pop(stale, None)
        return pieces

    def _read_or_search(self, tile: TileIndex, check: Check) -> _Pieces:
        objects = None
        if self._kept and self._kept.has(tile):
            with suppress(PlutoError):  # A damaged tile is searched again.
                objects = self._kept.read(tile).objects
        if objects is None:
            objects = self._search(tile, check)
            if self._kept:
                self._kept.write(tile, StoredTile(objects, None))
        return _Pieces(objects.polygons(), objects.table["class"].to_pylist())

    def _search(self, tile: TileIndex, check: Check) -> Objects:
        if (field := find_in_field(self._slide, self._grid, tile, None, self._segmenter, check)) is None:
            return NO_OBJECTS
        origin, size = np.array(field.box[:2]), field.labels.shape[::-1]
        step = np.divide([field.box.width, field.box.height], size)
        corners = ((np.reshape(self._reach(tile).bounds, (2, 2)) - origin) / step).round().clip(0, size).astype(int)
        (left, top), (right, bottom) = corners
        ids = field.labels[top:bottom, left:right]
        # A gland that leaves the tile and comes back has a piece for each visit.
        pieces = label(ids)
        id_of = np.zeros(pieces.max() + 1, int)
        id_of[pieces] = ids
        box = Box(*(origin + corners * step).ravel().tolist())
        polygons, numbers = trace_with_ids(pieces, box, box)
        return tile_objects(self._slide, self._grid, tile, polygons, field.names[id_of[numbers]].tolist())


def _smoothed(outline: shapely.Polygon, pixel: float) -> shapely.Polygon:
    """The steps of a traced outline would add a twentieth to its length, and simplifying alone would shrink it."""
    corners = shapely.get_coordinates(outline)
    along = np.append([0], np.cumsum(np.linalg.norm(np.diff(corners, axis=0), axis=1)))
    places = np.linspace(0, along[-1], 8 + int(2 * along[-1] / pixel), endpoint=False)
    points = [ndimage.gaussian_filter1d(np.interp(places, along, axis), 2, mode="wrap") for axis in corners.T]
    ring = shapely.linearrings(np.column_stack(points).round(DECIMALS)).simplify(pixel / 10, preserve_topology=False)
    smooth = shapely.Polygon(ring)
    return smooth if smooth.is_valid and smooth.area else outline
