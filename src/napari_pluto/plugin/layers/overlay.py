"""A store as the arrays of a lazy multiscale Labels layer, which read and draw only what is looked at.

Close in they hold outlines, further out dots, and from far away a heat map of density. Under a colouring they hold
dots from far away too, so that one legend serves every zoom.
"""

import math
import threading
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import groupby, islice, product
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import shapely

from napari_pluto.arrays import Floats, Labels
from napari_pluto.errors import PlutoError
from napari_pluto.figures.shapes import are_dots
from napari_pluto.geometry import Box
from napari_pluto.plugin.layers import palette
from napari_pluto.plugin.layers.colouring import Colouring
from napari_pluto.plugin.layers.dots import LONGEST_RADIUS, draw_dots, draw_points
from napari_pluto.plugin.layers.level import LazyLevel
from napari_pluto.slide.pyramid import halved_shapes
from napari_pluto.storage.corrections.corrected import CorrectedStore
from napari_pluto.storage.nuclei.cell_types import CellTypeLookup
from napari_pluto.storage.nuclei.whole_cells import neighbourhood_um, rough_cells
from napari_pluto.storage.objects.density import Density, DensityGrid
from napari_pluto.storage.objects.objects import SCHEMA, Objects, joined
from napari_pluto.storage.objects.outlines import rasterise
from napari_pluto.storage.objects.rings import fill, rings_of
from napari_pluto.storage.objects.store import ObjectStore
from napari_pluto.storage.objects.summaries import Stamp, Summary, Tile, is_user_tile

_CHUNK = 64
"""Drawings are cached in squares this small, so that little is drawn outside the view."""
_CACHED_CHUNKS = 4096
DENSITY_FROM_MPP = 4.4
"""Here a nucleus is little more than a pixel, and dots begin to fill the tissue."""
_WIDEST_NUCLEUS_UM = 20
_Read = TypeVar("_Read")
Source = ObjectStore | CorrectedStore


class _Dots(NamedTuple):
    x: Floats
    y: Floats
    areas_um2: Floats
    ids: Labels
    classes: pa.DictionaryArray


# These caches serve all open slides, and each holds what a large screen shows. A new stamp makes a new entry.
@lru_cache(maxsize=96)
def _read_outlines(store: Source, tile: Tile, stamp: Stamp, types: CellTypeLookup | None) -> Objects:
    objects = store.read_columns(tile, SCHEMA.names)
    return types.classed(objects) if types else objects


@lru_cache(maxsize=1024)
def _read_dots(store: Source, tile: Tile, stamp: Stamp, types: CellTypeLookup | None) -> _Dots:
    objects = store.read_columns(tile, ["id", "class", "x", "y", "area_um2"])
    ids, classes, *numbers = (types.classed(objects) if types else objects).table
    x, y, areas = np.array([column.to_numpy() for column in numbers], np.float32)
    return _Dots(x, y, areas, ids.to_numpy(), classes.combine_chunks().dictionary_encode())


def forget_tiles() -> None:
    _read_outlines.cache_clear()
    _read_dots.cache_clear()


class Overlay:
    def __init__(
        self, width: int, height: int, mpp: float, on_damage: Callable[[str], None], is_large: bool = False
    ) -> None:
        """Large objects, such as glands, stay outlines until far out, and never become a heat map."""
        self.width, self.height, self.mpp, self._is_large = width, height, mpp, is_large
        self.class_names: list[str] = []
        """The classes that have been drawn, in the order of their numbers in the palette."""
        # Outlines are found at about 0.25 mpp; drawn on the pixels of a 20× scan they would be twice as thick.
        self.fineness = 2 if mpp > 0.35 else 1
        shapes = halved_shapes(height * self.fineness, width * self.fineness)
        self.levels = [_OverlayLevel(self, shape) for shape in shapes]
        self.is_far = False
        """Whether the view is far enough out for density. A small slide has no level that is so coarse."""
        self.colouring: Colouring | None = None
        """Without a colouring, objects have the colours of their classes."""
        self._on_damage = on_damage
        self._lock = threading.Lock()  # napari has a setting that draws in another thread.
        self.show(None)

    def show(self, store: Source | None) -> None:
        """Start afresh with a store, whose tiles show once they are `put`."""
        with self._lock:
            self.source, self.count, self.colouring = store, 0, None
            self.types: CellTypeLookup | None = None
            self._density = Density(DensityGrid(self.width, self.height, self.mpp))
            self._summaries: dict[Tile, Summary] = {}
            self._damaged: set[Tile] = set()
            self.model_classes: set[str] = set()
            """The model's classes that have been drawn."""
            self._extents: tuple[list[Tile], Any] | None = None
            self._chunks: dict[tuple[tuple[int, int], bool, int, int], Labels] = {}
            """Cached drawings, by level shape, density flag, row and column. The most recently used come last."""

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
            self._drop_chunks(boxes)
            return boxes

    def colour(self, colouring: Colouring | None) -> None:
        with self._lock:
            if colouring is None or not colouring.draws_like(self.colouring):
                self._chunks = {}
            self.colouring = colouring

    def show_types(self, types: CellTypeLookup | None) -> None:
        with self._lock:
            self.types, self._chunks = types, {}
            forget_tiles()  # They would keep the former types in memory.

    def drop_drawings(self) -> None:
        with self._lock:
            self._chunks = {}

    def shows_density(self, shape: tuple[int, int]) -> bool:
        """Whether the level of this shape is a heat map."""
        is_coarsest = shape == self.levels[-1].shape
        is_far = self.mpp * self.width / shape[1] >= DENSITY_FROM_MPP or (is_coarsest and self.is_far)
        return is_far and not self._is_large and self.colouring is None

    def object_at(self, x: float, y: float) -> Objects | None:
        """The smallest object at a level-0 point. It is read from the cache."""
        point, found = Box(x, y, x, y), []
        with self._lock:
            for _, objects in self._read(point, _read_outlines):
                near = np.flatnonzero(touching(objects.bounds, point))
                inside = near[shapely.intersects_xy(objects.polygons(near), x, y)]
                found += [Objects(objects.table.slice(row, 1)) for row in inside]
        return min(found, key=lambda each: each.polygons()[0].area, default=None)

    def count_near(self, area: shapely.Geometry) -> int:
        """Roughly how many objects are in an area, without reading any."""
        with self._lock:
            summaries = list(self._summaries.values())
        boxes = shapely.box(*np.array([summary.extent for summary in summaries]).reshape(-1, 4).T)
        near = shapely.STRtree(boxes).query(area, "intersects")
        shares = shapely.area(shapely.intersection(boxes[near], area)) / shapely.area(boxes[near])
        return round(sum(summaries[row].count * share for row, share in zip(near, shares, strict=True)))

    def density_at(self, x: float, y: float) -> float:
        """Objects per mm² around a level-0 point."""
        return float(self.densities(Box(x, y, x, y), (1, 1))[0, 0])

    def densities(self, box: Box, shape: tuple[int, int]) -> Floats:
        return self._density.per_mm2(box, shape)

    def draw(self, shape: tuple[int, int], rows: range, columns: range) -> Labels:
        """Draw these chunks of the level that has this shape, as one array."""
        level = shape, self.shows_density(shape)
        labels = np.empty((len(rows), _CHUNK, len(columns), _CHUNK), np.uint32)

        def missing(row: int) -> range:
            lacking = [column for column in columns if (*level, row, column) not in self._chunks]
            return range(lacking[0], lacking[-1] + 1) if lacking else range(0)

        with self._lock:
            # Missing chunks are drawn in as few blocks as can be, since each block costs a pass over its tiles.
            for span, group in groupby(rows, missing):
                if span:
                    self._draw_block(*level, list(group), span)
            for row, column in product(rows, columns):
                chunk = self._chunks[(*level, row, column)] = self._chunks.pop((*level, row, column))
                labels[row - rows.start, :, column - columns.start] = chunk
            for key in list(islice(self._chunks, max(0, len(self._chunks) - _CACHED_CHUNKS))):
                del self._chunks[key]
            drawing = labels.reshape(len(rows) * _CHUNK, len(columns) * _CHUNK)
            return self.colouring.labels_of(drawing) if self.colouring else drawing

    def _draw_block(self, shape: tuple[int, int], is_density: bool, rows: list[int], columns: range) -> None:
        box = Box(columns.start, rows[0], columns.stop, rows[-1] + 1).scaled(*self._chunk_size(shape))
        labels: Labels = np.zeros((len(rows) * _CHUNK, len(columns) * _CHUNK), np.uint32)
        step = self.width / shape[1]
        if is_density:
            labels = palette.heat_labels(self._density.per_mm2(box, (labels.shape[0], labels.shape[1])))
        elif not are_dots(step * self.mpp, self._is_large):
            self._draw_outlines(labels, box)
        elif self.colouring is None or self.colouring.has_dots:
            if self.colouring and step * self.mpp >= DENSITY_FROM_MPP:
                _draw_points(labels, box, self.colouring)
            else:
                self._draw_dots(labels, box, step)
        chunks = labels.reshape(len(rows), _CHUNK, len(columns), _CHUNK)
        for row, column in product(rows, columns):
            self._chunks[shape, is_density, row, column] = chunks[row - rows[0], :, column - columns.start].copy()

    def _draw_outlines(self, labels: Labels, box: Box) -> None:
        if self.colouring and self.colouring.expansion_um:
            return self._draw_cells(labels, box, self.colouring, self.colouring.expansion_um)
        for tile, objects in self._read(box, _read_outlines):
            shown = objects.table.select(["id", "class", "geometry"]).filter(touching(objects.bounds, box))
            values = self._values(shown["id"].to_numpy(), shown["class"].combine_chunks().dictionary_encode(), tile)
            fill(labels, box, rings_of(shown["geometry"].combine_chunks()), values)

    def _draw_cells(self, labels: Labels, box: Box, colouring: Colouring, expansion_um: float) -> None:
        """Each has a hole for its nucleus, so that both are outlined."""
        near = box.widened((2 * neighbourhood_um(expansion_um) + _WIDEST_NUCLEUS_UM) / self.mpp)
        nuclei = joined(each.rows(touching(each.bounds, near)) for _, each in self._read(near, _read_outlines))
        if len(nuclei):
            numbers = colouring.numbers_of(nuclei.table["id"].to_numpy())
            labels[:] = rasterise(rough_cells(nuclei, self.mpp, expansion_um), numbers, box, labels.shape)
            fill(labels, box, rings_of(nuclei.table["geometry"].combine_chunks()), np.zeros_like(numbers))

    def _draw_dots(self, labels: Labels, box: Box, step: float) -> None:
        near, found = box.widened(LONGEST_RADIUS * step), []
        for tile, dots in self._read(near, _read_dots):
            shown = (dots.x >= near.left) & (dots.x <= near.right) & (dots.y >= near.top) & (dots.y <= near.bottom)
            columns = dots.x, dots.y, dots.areas_um2, self._values(dots.ids, dots.classes, tile)
            shown &= columns[-1] > 0
            found.append(columns if shown.all() else [each[shown] for each in columns])
        if found:
            x, y, areas, values = map(np.concatenate, zip(*found, strict=True))
            x, y = (x - box.left) / step, (y - box.top) * (len(labels) / box.height)
            draw_dots(labels, x, y, areas / (step * self.mpp) ** 2, values)

    def _values(self, ids: Labels, classes: pa.DictionaryArray, tile: Tile) -> Labels:
        if self.colouring:
            return self.colouring.numbers_of(ids)
        return palette.object_labels(ids) + self._class_labels(classes, tile)

    def _class_labels(self, classes: pa.DictionaryArray, tile: Tile) -> Labels:
        names = classes.dictionary.to_pylist()
        if not is_user_tile(tile) and self.types is None:
            self.model_classes = self.model_classes.union(names)
        self.class_names += [name for name in names if name not in self.class_names]
        return palette.class_labels([self.class_names.index(name) for name in names])[classes.indices.to_numpy()]

    def _chunk_size(self, shape: tuple[int, int]) -> tuple[float, float]:
        """A chunk's width and height in level-0 pixels."""
        return _CHUNK * self.width / shape[1], _CHUNK * self.height / shape[0]

    def _drop_chunks(self, boxes: Floats) -> None:
        """Forget the cached chunks in which objects in these boxes may show."""
        is_changed = {}
        for shape, is_density in {key[:2] for key in self._chunks}:
            size, step = np.array(self._chunk_size(shape)), self.width / shape[1]
            reach = self._density.reach(step) if is_density else LONGEST_RADIUS * step
            firsts, stops = (boxes[:, :2] - reach) // size, (boxes[:, 2:] + reach) // size + 1
            grid = is_changed[shape, is_density] = np.zeros(np.floor_divide(shape, _CHUNK) + 1, bool)
            for left, top, right, bottom in np.hstack([firsts, stops]).clip(0).astype(int).tolist():
                grid[top:bottom, left:right] = True
        self._chunks = {key: chunk for key, chunk in self._chunks.items() if not is_changed[key[:2]][key[2:]]}

    def _read(self, box: Box, reader: Callable[..., _Read]) -> Iterator[tuple[Tile, _Read]]:
        if self._extents is None:
            extents = np.array([summary.extent for summary in self._summaries.values()]).reshape(-1, 4)
            self._extents = list(self._summaries), extents
        tiles, extents = self._extents
        for tile in (tiles[index] for index in np.flatnonzero(touching(extents, box))):
            if self.source is not None and tile not in self._damaged:
                try:
                    yield tile, reader(self.source, tile, self._summaries[tile].stamp, self.types)
                except PlutoError as error:
                    self._damaged.add(tile)
                    self._on_damage(str(error))


def _draw_points(labels: Labels, box: Box, colouring: Colouring) -> None:
    """Draw one pixel for each nucleus, without reading a tile."""
    rows, (height, width) = colouring.rows_in(box), labels.shape
    x, y = colouring.table.x[rows] - box.left, colouring.table.y[rows] - box.top
    draw_points(labels, x * (width / box.width), y * (height / box.height), rows + 1)


def source_of(level: object) -> Source | None:
    """What an array of an overlay's layer shows. None for any other array."""
    return level.overlay.source if isinstance(level, _OverlayLevel) else None


def touching(bounds: Any, box: Box) -> Any:
    """Which of these (N, 4) boxes meet `box`."""
    left, top, right, bottom = bounds.T
    return (left <= box.right) & (right >= box.left) & (top <= box.bottom) & (bottom >= box.top)


class _OverlayLevel(LazyLevel):
    def __init__(self, overlay: Overlay, shape: tuple[int, int]) -> None:
        super().__init__(shape, np.uint32)
        self.overlay = overlay

    def draw(self, box: Box) -> Labels:
        left, top, right, bottom = map(int, box)
        rows, columns = (range(a // _CHUNK, math.ceil(b / _CHUNK)) for a, b in ((top, bottom), (left, right)))
        labels = self.overlay.draw(self.shape, rows, columns)
        return labels[top % _CHUNK :, left % _CHUNK :][: bottom - top, : right - left]
