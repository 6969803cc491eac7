"""Objects as the arrays of a lazy multiscale Labels layer, which draw only what is looked at."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import shapely

from napari_pluto.arrays import Labels
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Box
from napari_pluto.results.objects import Objects
from napari_pluto.results.outlines import rasterise
from napari_pluto.slide.pyramid import halved_shapes, indexed_box
from napari_pluto.slide.slide import MAX_READ_PIXELS
from napari_pluto.slide.tiling import TileIndex

_CHUNK = 256
_CACHED_CHUNKS = 400
_DOTS_FROM_MPP = 3.0
"""Here a nucleus is about two pixels wide, and its outline is a dot anyway."""


@dataclass(frozen=True)
class _Batch:
    objects: Objects
    first_label: int
    extent: Box


class Overlay:
    def __init__(self, width: int, height: int, mpp: float) -> None:
        self.width, self.height, self.mpp = width, height, mpp
        # Outlines are found at about 0.25 mpp; drawn on the pixels of a 20× scan they would be twice as thick.
        self.fineness = 2 if mpp > 0.35 else 1
        shapes = halved_shapes(height * self.fineness, width * self.fineness)
        self.levels = [_OverlayLevel(self, shape) for shape in shapes]
        self.count = 0
        self._next_label = 1
        self._batches: dict[TileIndex, _Batch] = {}
        self._index: tuple[list[_Batch], Any] | None = None
        self._chunks: dict[tuple[int, int, int], tuple[Box, Labels]] = {}

    def put(self, tiles: dict[TileIndex, Objects]) -> list[Box]:
        """Add or replace these tiles' objects. Returns the boxes that changed."""
        changed = []
        for tile, objects in tiles.items():
            if old := self._batches.pop(tile, None):
                self.count -= len(old.objects)
                changed.append(old.extent)
            if len(objects):
                extent = Box(*objects.bounds[:, :2].min(axis=0).tolist(), *objects.bounds[:, 2:].max(axis=0).tolist())
                self._batches[tile] = _Batch(objects, self._next_label, extent)
                self._next_label += len(objects)
                self.count += len(objects)
                changed.append(extent)
        self._index = None
        boxes = np.array(changed).reshape(-1, 4)
        self._chunks = {
            key: chunk for key, chunk in self._chunks.copy().items() if not _touching(boxes, chunk[0]).any()
        }
        return changed

    def clear(self) -> None:
        self._batches, self._index, self._chunks, self.count = {}, None, {}, 0

    def area_at(self, x: float, y: float) -> float | None:
        """The area in µm² of the object at a level-0 point."""
        point = Box(x, y, x, y)
        for batch in self._batches_in(point):
            near = _touching(batch.objects.bounds, point)
            inside = shapely.intersects_xy(batch.objects.polygons(near), x, y)
            if inside.any():
                return float(batch.objects.table["area_um2"].to_numpy()[near][inside][0])
        return None

    def chunk(self, shape: tuple[int, int], row: int, column: int) -> Labels:
        """One square of the level of this shape."""
        chunks, key = self._chunks, (shape[1], row, column)
        cached = chunks.pop(key, None)
        if cached is None:
            box = Box(column, row, column + 1, row + 1)
            box = box.scaled(_CHUNK * self.width / shape[1], _CHUNK * self.height / shape[0])
            cached = box, self._draw(box)
        chunks[key] = cached
        if len(chunks) > _CACHED_CHUNKS:
            chunks.pop(next(iter(chunks)), None)
        return cached[1]

    def _draw(self, box: Box) -> Labels:
        labels = np.zeros((_CHUNK, _CHUNK), np.uint32)
        as_dots = box.width / _CHUNK * self.mpp >= _DOTS_FROM_MPP
        polygons, values = [], []
        for batch in self._batches_in(box):
            if as_dots:
                at = np.floor((batch.objects.centres - box[:2]) * [_CHUNK / box.width, _CHUNK / box.height]).astype(int)
                shown = ((at >= 0) & (at < _CHUNK)).all(axis=1)
                labels[at[shown, 1], at[shown, 0]] = batch.first_label + np.flatnonzero(shown)
            else:
                shown = _touching(batch.objects.bounds, box)
                polygons.append(batch.objects.polygons(shown))
                values.append(batch.first_label + np.flatnonzero(shown))
        if not polygons:
            return labels
        return rasterise(np.concatenate(polygons), np.concatenate(values).astype(np.uint32), box, labels.shape)

    def _batches_in(self, box: Box) -> list[_Batch]:
        if self._index is None:
            batches = list(self._batches.values())
            self._index = batches, np.array([batch.extent for batch in batches]).reshape(-1, 4)
        batches, extents = self._index
        return [batches[index] for index in np.flatnonzero(_touching(extents, box))]


def _touching(bounds: Any, box: Box) -> Any:
    left, top, right, bottom = bounds.T
    return (left <= box.right) & (right >= box.left) & (top <= box.bottom) & (bottom >= box.top)


class _OverlayLevel:
    dtype = np.dtype(np.uint32)
    ndim = 2

    def __init__(self, overlay: Overlay, shape: tuple[int, int]) -> None:
        self._overlay, self.shape, self.size = overlay, shape, shape[0] * shape[1]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Labels:
        return np.asarray(self[:, :], dtype)

    def __getitem__(self, key: Any) -> Labels:
        box, within = indexed_box(key, self.shape)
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
        return labels[within]
