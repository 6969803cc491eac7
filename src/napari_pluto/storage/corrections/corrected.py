"""A model's results with the user's corrections, which are read tile by tile like a store."""

import threading
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
import shapely

from napari_pluto.geometry import Box
from napari_pluto.storage.corrections.corrections import Corrections, corrections_in
from napari_pluto.storage.corrections.database import OWN, SQUARE, Role, SlideRecord, squares_of, transaction
from napari_pluto.storage.corrections.notes import Classes
from napari_pluto.storage.corrections.overlap import uncorrected
from napari_pluto.storage.objects.density import DensityGrid
from napari_pluto.storage.objects.objects import SCHEMA, Objects, joined
from napari_pluto.storage.objects.store import ObjectStore
from napari_pluto.storage.objects.summaries import (
    Index,
    Stamp,
    Summary,
    Tile,
    is_user_tile,
    square_of,
    summarise,
    user_tile,
)

_INDEX = "corrected-index-v1.txt"
_RECENT_TILES = 8


class CorrectedStore:
    """The model's tiles hold what is left of its objects. The user's objects are in tiles of their own.

    A tile's stamp changes with the model's results, with corrections near it and with the names of classes.
    `refresh` takes up the edits that were made since; `tiles`, `stamps`, `touching` and `at` do so themselves.
    """

    def __init__(self, store: ObjectStore | None, corrections: Corrections) -> None:
        self.store, self.corrections = store, corrections
        slide = corrections.slide
        self.density_grid = store.density_grid if store else DensityGrid(slide.width, slide.height, slide.mpp or 1)
        self._own_index = Index(corrections.path.with_name(f"{corrections.kind}-{_INDEX}"))
        self._model_index = Index(store.folder / _INDEX) if store else self._own_index
        self._revisions = np.zeros((-(-slide.height // SQUARE), -(-slide.width // SQUARE)), np.int64)
        self._revision, self._lock = 0, threading.Lock()
        self._renamed: dict[str, str] = {}
        self._naming = 0
        self._extents: dict[Tile, Box] = {}
        self._listed: object = None
        # An edited tile is counted, drawn and searched in turn.
        self._recent = lru_cache(_RECENT_TILES)(lambda tile, stamp: self._read(tile))
        self._is_open = False
        self.refresh()
        self._is_open = True

    @property
    def is_changed(self) -> bool:
        """Whether any edit has touched objects of this kind."""
        self.refresh()
        return bool(self._revisions.any() or self._renamed)

    def refresh(self) -> list[Tile]:
        """Return the tiles that edits may have changed since the last call, in this window or another."""
        with self._lock:
            if (revision := self.corrections.revision()) == self._revision:
                return []
            is_first = not self._is_open
            if revision < self._revision:  # The file was deleted, or an old copy put back.
                self._revisions[:], self._revision = 0, 0
            with transaction(self.corrections.path) as file:
                columns, rows, revisions = file.squares(self.corrections.kind, self._revision).T
                classes, self._revision = Classes(file.notes(), self.corrections.kind), file.revision
            self._revisions[rows, columns], self._renamed = revisions, classes.renamed()
            names = [(each.name, each.numbers) for each in classes.all if each.former_names]
            naming, self._naming = self._naming, zlib.crc32(repr((names, self._renamed)).encode()) if names else 0
        if naming != self._naming:
            return self.tiles()
        boxes = shapely.box(*(np.array([columns, rows, columns + 1, rows + 1]) * SQUARE))
        own = list(map(user_tile, columns.tolist(), rows.tolist()))
        return own + (self._model_tiles_near(boxes) if own and not is_first else [])

    def tiles(self) -> list[Tile]:
        self.refresh()
        own = [user_tile(column, row) for row, column in np.argwhere(self._revisions).tolist()]
        return (self.store.tiles() if self.store else []) + own

    def stamp(self, tile: Tile) -> Stamp | None:
        stamp = self._shape_stamp(tile)
        return stamp and (stamp[0] + self._naming, stamp[1])

    def stamps(self) -> dict[Tile, Stamp | None]:
        return {tile: self.stamp(tile) for tile in self.tiles()}

    def summary(self, tile: Tile) -> Summary:
        stamp = self._shape_stamp(tile) or (0, 0)
        if self.store and not is_user_tile(tile) and not self._last_change(tile):
            summary = self.store.summary(tile)
        else:
            index = self._own_index if is_user_tile(tile) else self._model_index
            if not (found := index.find(tile, stamp)):
                index.add(
                    tile, found := summarise(self._recent(tile, self.stamp(tile)), True, stamp, self.density_grid)
                )
            summary = found
        return replace(summary, stamp=(summary.stamp[0] + self._naming, summary.stamp[1]))

    def read_columns(self, tile: Tile, columns: Sequence[str] = SCHEMA.names) -> Objects:
        if self.store and not is_user_tile(tile) and not self._last_change(tile):
            table = self.store.read_columns(tile, columns).table
        else:
            table = self._recent(tile, self.stamp(tile)).table.select(columns)
        if not is_user_tile(tile) and self._renamed and "class" in columns:
            names = pa.array([self._renamed.get(name, name) for name in table["class"].to_pylist()], pa.string())
            table = table.set_column(list(columns).index("class"), "class", names)
        return Objects(table)

    def touching(self, area: shapely.Geometry) -> Objects:
        """The objects, the model's and the user's, that reach into an area."""
        self.refresh()
        batches = [self.read_columns(tile) for tile in self._model_tiles_near(np.array([area]))]
        return joined(each.touching(area) for each in [*batches, self.corrections.objects(Box(*area.bounds))])

    def at(self, x: float, y: float, reach: float = 0) -> Objects:
        """The object at a point, or the nearest within `reach`, or none. Of several it is the smallest."""
        point = shapely.Point(x, y)
        near = self.touching(point.buffer(reach) if reach else point)
        polygons = near.polygons()
        return Objects(near.table.take(np.lexsort((shapely.area(polygons), shapely.distance(polygons, point)))[:1]))

    def _model_tiles_near(self, areas: np.ndarray) -> list[Tile]:
        if not self.store:
            return []
        if (changed := self.store.last_change()) != self._listed:
            self._extents, self._listed = self.store.extents(), changed
        tiles, extents = list(self._extents), np.array(list(self._extents.values())).reshape(-1, 4)
        return [tiles[row] for row in np.unique(shapely.STRtree(areas).query(shapely.box(*extents.T))[0])]

    def _last_change(self, tile: Tile) -> int:
        """The revision of the last edit near a tile, or 0."""
        if is_user_tile(tile):
            column, row = square_of(tile)
            return int(self._revisions[row, column])
        if not self.store or not self._revision or not (summary := self.store.summary(tile)).count:
            return 0
        (left, top), (right, bottom) = squares_of(np.reshape(summary.extent, (2, 2)), self.corrections.slide)
        return int(self._revisions[top : bottom + 1, left : right + 1].max())

    def _shape_stamp(self, tile: Tile) -> Stamp | None:
        if is_user_tile(tile):
            return zlib.crc32(repr(self.density_grid).encode()), self._last_change(tile)
        stamp = self.store.stamp(tile) if self.store else None
        revision = stamp and self._last_change(tile)
        return (zlib.crc32(repr(stamp).encode()), revision) if revision else stamp

    def _read(self, tile: Tile) -> Objects:
        slide = self.corrections.slide
        if is_user_tile(tile) or not self.store:
            square = np.array(square_of(tile))
            first, last = square * SQUARE, (square + 1) * SQUARE
            box = Box(*np.where(first > 0, first, -1e30), *np.where(last < [slide.width, slide.height], last, 1e30))
            objects = self.corrections.objects(box)
            return objects.rows((squares_of(objects.centres, slide) == square).all(axis=1))
        objects = self.store.read(tile).objects
        with transaction(self.corrections.path) as file:
            roles = [*OWN, Role.HIDDEN], [Role.REVIEWED]
            claims, regions = (file.shapes(self.corrections.kind, each, objects.extent) for each in roles)
        return uncorrected(objects, claims, regions.polygons())


def corrections_beside(store: ObjectStore) -> Corrections:
    """The corrections of a store's slide. They are for reading only, since a store does not know the slide's file."""
    made = store.manifest
    slide = SlideRecord(uri="", fingerprint=made.slide_fingerprint, width=made.width, height=made.height, mpp=made.mpp)
    return corrections_in(store.folder.parent, slide, made.kind)
