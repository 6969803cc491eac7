"""A store as the arrays of a lazy multiscale Labels layer, which read and draw only what is looked at.

Close in they hold outlines, further out dots, and from far away a heat map of density.
"""

import math
import threading
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np
import shapely

from napari_pluto.arrays import Labels
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Box
from napari_pluto.plugin import palette
from napari_pluto.plugin.dots import draw_dots
from napari_pluto.results.density import Cells, Density
from napari_pluto.results.objects import Objects
from napari_pluto.results.outlines import rasterise
from napari_pluto.results.store import Store
from napari_pluto.results.summaries import Stamp, Summary, Tile
from napari_pluto.slide.pyramid import halved_shapes, indexed_box
from napari_pluto.slide.slide import MAX_READ_PIXELS

_CHUNK = 256
_CACHED_CHUNKS = 256
_DOTS_FROM_MPP = 1.3
"""Here a nucleus is about five pixels wide, and its outline is hardly more than a ring."""
DENSITY_FROM_MPP = 5.2
"""Here a nucleus is about one pixel, and dots would soon fill the tissue."""
_DOT_REACH_UM = 24
_BLANK = np.zeros((_CHUNK, _CHUNK), np.uint32)
_Reader = Callable[[Store, Tile, Stamp], Objects]


# These caches serve all open slides, and each holds what a large screen shows. A new stamp makes a new entry.
@lru_cache(maxsize=96)
def _read_outlines(store: Store, tile: Tile, stamp: Stamp) -> Objects:
    return store.read_columns(tile, ["id", "area_um2", "bbox", "geometry"])


@lru_cache(maxsize=1024)
def _read_centres(store: Store, tile: Tile, stamp: Stamp) -> Objects:
    return store.read_columns(tile, ["id", "x", "y", "area_um2"])


def forget_tiles() -> None:
    _read_outlines.cache_clear()
    _read_centres.cache_clear()


class Overlay:
    def __init__(self, width: int, height: int, mpp: float, on_damage: Callable[[str], None]) -> None:
        self.width, self.height, self.mpp = width, height, mpp
        # Outlines are found at about 0.25 mpp; drawn on the pixels of a 20× scan they would be twice as thick.
        self.fineness = 2 if mpp > 0.35 else 1
        shapes = halved_shapes(height * self.fineness, width * self.fineness)
        self.levels = [_OverlayLevel(self, shape) for shape in shapes]
        self.is_far = False
        """Whether the view is far enough out for density. A small slide has no level that is so coarse."""
        self._on_damage = on_damage
        self._lock = threading.Lock()  # napari has a setting that draws in another thread.
        self.show(None)

    def show(self, store: Store | None) -> None:
        """Start afresh with a store, whose tiles show once they are `put`."""
        with self._lock:
            self._store, self.count = store, 0
            self._density = Density(Cells(self.width, self.height, self.mpp))
            self._summaries: dict[Tile, Summary] = {}
            self._damaged: set[Tile] = set()
            self._extents: tuple[list[Tile], Any] | None = None
            self._chunks: dict[tuple[int, int, int, bool], tuple[Box, Labels]] = {}

    def put(self, summaries: dict[Tile, Summary | None]) -> Any:
        """Add or replace these tiles; None takes one away. Returns the (N, 4) boxes that changed."""
        with self._lock:
            changed = []
            for tile, new in summaries.items():
                for summary, times in ((self._summaries.pop(tile, None), -1), (new, 1)):
                    if summary and summary.count:
                        self.count += times * summary.count
                        self._density.add(summary.tally, times)
                        changed.append(summary.extent)
                if new and new.count:
                    self._summaries[tile] = new
            self._damaged -= summaries.keys()
            self._extents, boxes = None, np.array(changed).reshape(-1, 4)
            self._chunks = {key: chunk for key, chunk in self._chunks.items() if not touching(boxes, chunk[0]).any()}
            return boxes

    def drop_drawings(self) -> None:
        with self._lock:
            self._chunks = {}

    def shows_density(self, shape: tuple[int, int]) -> bool:
        """Whether the level of this shape is a heat map."""
        is_coarsest = shape == self.levels[-1].shape
        return self.mpp * self.width / shape[1] >= DENSITY_FROM_MPP or (is_coarsest and self.is_far)

    def area_at(self, x: float, y: float) -> float | None:
        """The area in µm² of the object at a level-0 point."""
        point = Box(x, y, x, y)
        with self._lock:
            for objects in self._read(point, _read_outlines):
                near = touching(objects.bounds, point)
                inside = shapely.intersects_xy(objects.polygons(near), x, y)
                if inside.any():
                    return float(objects.table["area_um2"].to_numpy()[near][inside][0])
        return None

    def density_at(self, x: float, y: float) -> float:
        """Objects per mm² around a level-0 point."""
        return float(self._density.per_mm2(Box(x, y, x, y), (1, 1))[0, 0])

    def chunk(self, shape: tuple[int, int], row: int, column: int) -> Labels:
        """One square of the level of this shape."""
        is_density = self.shows_density(shape)
        key = shape[1], row, column, is_density
        with self._lock:
            cached = self._chunks.pop(key, None)
            if cached is None:
                box = Box(column, row, column + 1, row + 1)
                box = box.scaled(_CHUNK * self.width / shape[1], _CHUNK * self.height / shape[0])
                cached = self._draw(box, is_density)
            self._chunks[key] = cached
            if len(self._chunks) > _CACHED_CHUNKS:
                del self._chunks[next(iter(self._chunks))]
            return cached[1]

    def _draw(self, box: Box, is_density: bool) -> tuple[Box, Labels]:
        """The box whose objects matter to this square, and its labels."""
        step = box.width / _CHUNK
        if is_density:
            heat = palette.heat_labels(self._density.per_mm2(box, (_CHUNK, _CHUNK)))
            return _grown(box, self._density.reach(step)), heat
        if step * self.mpp >= _DOTS_FROM_MPP:
            near = _grown(box, _DOT_REACH_UM / self.mpp)
            return near, self._draw_dots(box, near)
        return box, self._draw_outlines(box)

    def _draw_outlines(self, box: Box) -> Labels:
        polygons, ids = [], []
        for objects in self._read(box, _read_outlines):
            shown = touching(objects.bounds, box)
            polygons.append(objects.polygons(shown))
            ids.append(objects.table["id"].to_numpy()[shown])
        if not ids:
            return _BLANK
        return rasterise(np.concatenate(polygons), palette.object_labels(np.concatenate(ids)), box, (_CHUNK, _CHUNK))

    def _draw_dots(self, box: Box, near: Box) -> Labels:
        found = []
        for objects in self._read(near, _read_centres):
            x, y, areas, ids = (objects.table[name].to_numpy() for name in ("x", "y", "area_um2", "id"))
            shown = (x >= near.left) & (x <= near.right) & (y >= near.top) & (y <= near.bottom)
            found.append((x[shown], y[shown], areas[shown], ids[shown]))
        if not found:
            return _BLANK
        x, y, areas, ids = map(np.concatenate, zip(*found, strict=True))
        centres = np.column_stack([(x - box.left) * _CHUNK / box.width, (y - box.top) * _CHUNK / box.height])
        return draw_dots(centres, areas / (box.width / _CHUNK * self.mpp) ** 2, palette.object_labels(ids), _CHUNK)

    def _read(self, box: Box, reader: _Reader) -> Iterator[Objects]:
        if self._extents is None:
            extents = np.array([summary.extent for summary in self._summaries.values()]).reshape(-1, 4)
            self._extents = list(self._summaries), extents
        tiles, extents = self._extents
        for tile in (tiles[index] for index in np.flatnonzero(touching(extents, box))):
            if self._store is not None and tile not in self._damaged:
                try:
                    yield reader(self._store, tile, self._summaries[tile].stamp)
                except PlutoError as error:
                    self._damaged.add(tile)
                    self._on_damage(str(error))


def touching(bounds: Any, box: Box) -> Any:
    """Which of these (N, 4) boxes meet `box`."""
    left, top, right, bottom = bounds.T
    return (left <= box.right) & (right >= box.left) & (top <= box.bottom) & (bottom >= box.top)


def _grown(box: Box, margin: float) -> Box:
    return Box(box.left - margin, box.top - margin, box.right + margin, box.bottom + margin)


class _OverlayLevel:
    dtype = np.dtype(np.uint32)
    ndim = 2

    def __init__(self, overlay: Overlay, shape: tuple[int, int]) -> None:
        self._overlay, self.shape, self.size = overlay, shape, shape[0] * shape[1]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Labels:
        return np.asarray(self[:, :], dtype)

    def __getitem__(self, key: Any) -> Labels:
        box, within = indexed_box(key, self.shape)
        return self.read(box)[within]

    def read(self, box: Box) -> Labels:
        left, top, right, bottom = map(int, box)
        if box.width * box.height > MAX_READ_PIXELS:
            raise PlutoError("That is too much of the overlay to draw at once. Export the nuclei instead.")
        labels = np.zeros((bottom - top, right - left), self.dtype)
        rows, columns = (
            range(top // _CHUNK, math.ceil(bottom / _CHUNK)),
            range(left // _CHUNK, math.ceil(right / _CHUNK)),
        )
        for row, column in product(rows, columns):
            y, x = row * _CHUNK - top, column * _CHUNK - left
            chunk = self._overlay.chunk(self.shape, row, column)
            labels[max(0, y) : y + _CHUNK, max(0, x) : x + _CHUNK] = chunk[
                max(0, -y) : bottom - top - y, max(0, -x) : right - left - x
            ]
        return labels
