"""A slide's map as its user sees it: within its area, with their corrections. It is read a tile at a time."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import shapely
from numpy.typing import ArrayLike, NDArray

from napari_pluto.arrays import Floats, Labels, Mask
from napari_pluto.colours import Colour, class_colours
from napari_pluto.errors import PlutoError
from napari_pluto.frames import geo_frame, table_frame
from napari_pluto.geometry import Box, whole_box
from napari_pluto.progress import SILENT, Progress
from napari_pluto.storage.annotations.files import write_batches
from napari_pluto.storage.annotations.model import Annotation, ConversionNotes, in_batches
from napari_pluto.storage.maps.outlines import joined_outlines
from napari_pluto.storage.maps.store import BLOCK, PATCH, SIDE, MapGrid, MapRecord, MapTiles, Tile
from napari_pluto.storage.maps.strokes import Strokes
from napari_pluto.storage.maps.taught import BACKGROUND, taught_probabilities
from napari_pluto.storage.objects.outlines import DECIMALS
from napari_pluto.storage.objects.rings import Rings, fill, rings_of
from napari_pluto.storage.plottable import Plottable
from napari_pluto.tables import write_table

if TYPE_CHECKING:
    from geopandas import GeoDataFrame
    from pandas import DataFrame

FORMATS = ("geojson", "csv")
_ALL = slice(None)


@dataclass(frozen=True, eq=False)
class TissueMap(Plottable):
    """Labels are 0 for glass, ink and whatever is outside the area or not yet mapped, and then 1, 2, ... for `classes`.

    Rows and columns count squares. Slices with a step of 4 or more read a coarse copy, and are quick on any slide.
    """

    slide_folder: Path
    record: MapRecord
    area: shapely.Geometry | None = None
    """In level-0 pixels. None is the whole slide."""
    corrections: Strokes = field(default_factory=Strokes)
    is_area_strict: bool = False
    """Corrections count outside the tissue, but not outside a region that the user has given."""

    def __repr__(self) -> str:
        size = f"{self.grid.columns:,} × {self.grid.rows:,} squares of {self.square * self.grid.mpp:.3g} µm"
        return f"<TissueMap by the head '{self.record.head_name}': {size}; {', '.join(self.classes)}>"

    @cached_property
    def classes(self) -> tuple[str, ...]:
        return tuple(name for name in self.record.classes if name != BACKGROUND)

    @property
    def colours(self) -> dict[str, Colour]:
        return class_colours(self.classes, self.record.colours)

    @property
    def grid(self) -> MapGrid:
        return self.record.grid

    @property
    def shape(self) -> tuple[int, int]:
        return self.grid.rows, self.grid.columns

    @property
    def square(self) -> float:
        """A square's side in level-0 pixels."""
        return self.grid.square

    @property
    def width(self) -> int:
        return self.grid.width

    @property
    def height(self) -> int:
        return self.grid.height

    @property
    def stored_tiles(self) -> MapTiles:
        return MapTiles(self.slide_folder, self.grid)

    def labels(self, rows: slice = _ALL, columns: slice = _ALL) -> NDArray[np.uint8]:
        """The class map."""
        return self._assembled(rows, columns, None)

    def heatmap(self, class_name: str, rows: slice = _ALL, columns: slice = _ALL) -> NDArray[np.float32]:
        """A class's probability, from 0 to 1. Under a correction it is 0 or 1."""
        return np.divide(self._assembled(rows, columns, self.label_of(class_name)), 255, dtype=np.float32)

    def label_of(self, class_name: str) -> int:
        if class_name not in self.classes:
            raise PlutoError(f"The map has no class '{class_name}'. Give one of: {', '.join(self.classes)}.")
        return self.classes.index(class_name) + 1

    def labels_at(self, points: ArrayLike) -> NDArray[np.uint8]:
        """At (N, 2) points: x and y in level-0 pixels."""
        points = np.asarray(points, float).reshape(-1, 2)
        found = np.zeros(len(points), np.uint8)
        on_slide = np.flatnonzero(((points >= 0) & (points < [self.width, self.height])).all(axis=1))
        columns, rows = np.minimum(points[on_slide] // self.square, np.subtract(self.shape[::-1], 1)).astype(int).T
        keys = rows // SIDE * self.grid.tiles_across[0] + columns // SIDE
        order = np.argsort(keys, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(order) else ():
            labels = self.labels(*self.squares_of((columns[group[0]] // SIDE, rows[group[0]] // SIDE)))
            found[on_slide[group]] = labels[rows[group] % SIDE, columns[group] % SIDE]
        return found

    def squares_of(self, tile: Tile) -> tuple[slice, slice]:
        """A tile's rows and columns."""
        column, row = tile
        rows, columns = self.shape
        return slice(row * SIDE, min(rows, (row + 1) * SIDE)), slice(column * SIDE, min(columns, (column + 1) * SIDE))

    def tiles_under(self, shape: shapely.Geometry | None) -> list[Tile]:
        """Row by row, those that a level-0 shape overlaps, or all of them."""
        across, down = self.grid.tiles_across
        rows, columns = np.divmod(np.arange(across * down), across)
        if shape is not None:
            x, y = (np.append(edges[:-1:SIDE], edges[-1]) for edges in self.edges)
            boxes = shapely.box(x[columns], y[rows], x[columns + 1], y[rows + 1])
            shapely.prepare(shape)
            is_under = shapely.intersects(shape, boxes) & ~shapely.touches(shape, boxes)
            rows, columns = rows[is_under], columns[is_under]
        return list(zip(columns.tolist(), rows.tolist(), strict=True))

    def tiles(self) -> list[Tile]:
        """Row by row, those that may hold a class."""
        painted = (
            [] if self.is_area_strict else self.tiles_under(shapely.union_all(shapely.envelope(self._applied.shapes)))
        )
        return sorted({*self.tiles_under(self.area), *painted}, key=lambda tile: tile[::-1])

    def blocks_under(self, shape: shapely.Geometry | None, tile: Tile) -> Mask:
        """Those of a tile that a level-0 shape overlaps, or all that are on the slide."""
        x, y = (
            edges.take(at * SIDE + np.arange(0, SIDE + 1, BLOCK), mode="clip")
            for edges, at in zip(self.edges, tile, strict=True)
        )
        is_under = np.outer(np.diff(y), np.diff(x)) > 0
        if shape is not None:
            shapely.prepare(shape)
            is_under &= shapely.intersects(shape, shapely.box(x[:-1], y[:-1, None], x[1:], y[1:, None]))
        return is_under

    def missing_tiles(self) -> list[Tile]:
        def is_missing(tile: Tile) -> bool:
            try:
                is_mapped = self.stored_tiles.blocks(tile)
            except PlutoError:  # Reading a damaged tile will name it, and the others can still be shown.
                return False
            return not is_mapped.any() or not (is_mapped.all() or is_mapped[self.blocks_under(self.area, tile)].all())

        return list(filter(is_missing, self.tiles_under(self.area)))

    @cached_property
    def edges(self) -> tuple[Floats, Floats]:
        """The x of the columns' borders and the y of the rows', in level-0 pixels."""
        x, y = (np.arange(count, dtype=float) * self.square for count in self.shape[::-1])
        return np.append(x.round(DECIMALS), self.width), np.append(y.round(DECIMALS), self.height)

    def tile_areas_mm2(self, tile: Tile) -> Floats:
        """One for each class. After a stroke, only the tiles under it need counting again."""
        rows, columns = self.squares_of(tile)
        sizes = np.outer(np.diff(self.edges[1])[rows], np.diff(self.edges[0])[columns]) * (self.grid.mpp / 1000) ** 2
        return np.bincount(self.labels(rows, columns).ravel(), sizes.ravel(), len(self.classes) + 1)[1:].astype(float)

    @cached_property
    def areas_mm2(self) -> dict[str, float]:
        """By class. They are the areas of the polygons."""
        total = sum(map(self.tile_areas_mm2, self.tiles()), np.zeros(len(self.classes)))
        return dict(zip(self.classes, total.tolist(), strict=True))

    def annotations(self, progress: Progress = SILENT) -> Iterator[Annotation]:
        """A valid polygon for each connected stretch of a class. They follow the squares, so none overlap."""
        tiles, colours, (x, y) = self.tiles(), self.colours, self.edges

        def pieces() -> Iterator[tuple[Tile, Labels]]:
            for done, tile in enumerate(tiles):
                progress.stage("Outlining the map", done, len(tiles))
                yield tile, self.labels(*self.squares_of(tile))

        def to_pixels(corners: Floats) -> Floats:
            return np.column_stack([x[corners[:, 0].astype(int)], y[corners[:, 1].astype(int)]])

        for labels, polygons in joined_outlines(pieces()):
            progress.check()
            for label, polygon in zip(labels, shapely.transform(polygons, to_pixels), strict=True):
                yield Annotation(polygon, name := self.classes[label - 1], colours[name])

    def to_dataframe(self) -> "DataFrame":
        """One row a class: its area, and its share of the map."""
        frame = table_frame(list(self.areas_mm2.items()), ("class", "area_mm2"))
        return frame.assign(percent=100 * frame["area_mm2"] / frame["area_mm2"].sum())

    def to_geodataframe(self) -> "GeoDataFrame":
        """One row for each of `annotations`, in level-0 pixels."""
        found, mm2 = list(self.annotations()), (self.grid.mpp / 1000) ** 2
        frame = table_frame([(each.class_name, each.geometry.area * mm2) for each in found], ("class", "area_mm2"))
        return geo_frame(frame, [each.geometry for each in found])

    def export(self, path: str | os.PathLike[str], progress: Progress = SILENT) -> None:
        """The polygons for QuPath (.geojson), or the areas (.csv)."""
        if (path := Path(path)).suffix.lower() == ".csv":
            total = sum(self.areas_mm2.values())
            rows = [(n, f"{a:.7g}", f"{100 * a / total:.2f}" if total else "") for n, a in self.areas_mm2.items()]
            return write_table(path, [("class", "area_mm2", "percent"), *rows])
        if path.suffix.lower() != ".geojson":
            raise PlutoError(
                f"Cannot write {path.name}. End its name with .geojson for the polygons, or .csv for the areas."
            )
        batches = in_batches(self.annotations(progress), lambda each: int(shapely.get_num_coordinates(each.geometry)))
        write_batches(batches, path, None, ConversionNotes())

    def _assembled(self, row_slice: slice, column_slice: slice, label: int | None) -> NDArray[np.uint8]:
        """The labels, or else one label's probabilities in 255ths."""
        rows, columns = range(self.grid.rows)[row_slice], range(self.grid.columns)[column_slice]
        if min(rows.step, columns.step) < 0:
            raise ValueError("a map is read forwards")
        found, stored = np.zeros((len(rows), len(columns)), np.uint8), self.stored_tiles
        is_coarse = min(rows.step, columns.step) >= PATCH
        parts = list(_by_tile(columns))
        for row, band in _by_tile(rows) if columns else ():
            is_inside = self._inside(rows[band], columns)
            for column, part in parts:
                if is_inside[:, part].any() and stored.has((column, row)):
                    down, across = (np.array(each) % SIDE for each in (rows[band], columns[part]))
                    chances = self._probabilities((column, row), down, across, is_coarse)
                    chosen = (
                        self._labels[chances.argmax(axis=0)] if label is None else chances[self._labels == label][0]
                    )
                    is_mapped = stored.blocks((column, row)).take(down // BLOCK, 0).take(across // BLOCK, 1)
                    found[band, part] = chosen * (is_inside[:, part] & is_mapped)
            if len(self.corrections):
                numbers = dict(zip((BACKGROUND, *self.classes), range(len(self.classes) + 1), strict=True))
                painted = self._applied.painted(self._box(rows[band], columns), is_inside.shape, numbers)
                is_painted = (painted >= 0) & (is_inside | (not self.is_area_strict))
                found[band][is_painted] = (painted if label is None else 255 * (painted == label))[is_painted]
        return found

    def _probabilities(self, tile: Tile, rows: Labels, columns: Labels, is_coarse: bool) -> NDArray[np.uint8]:
        stored, step = self.stored_tiles, PATCH if is_coarse else 1
        chances = stored.read(tile, "by_patch" if is_coarse else "probabilities")
        chances = chances.take(rows // step, 1).take(columns // step, 2)
        if self._layer is None:
            return chances
        return taught_probabilities(
            *self._layer, stored.read(tile, "features"), chances, self.grid.classes, rows, columns
        )

    def _inside(self, rows: range, columns: range) -> Mask:
        if self._area_rings is None:
            return np.ones((len(rows), len(columns)), bool)
        is_inside = np.zeros((len(rows), len(columns)), np.uint8)
        fill(is_inside, self._box(rows, columns), self._area_rings, np.ones(1, np.uint8))
        return is_inside > 0

    def _box(self, rows: range, columns: range) -> Box:
        """That of a picture whose pixels' centres are those of these squares."""
        (top, bottom), (left, right) = ((r[0] + 0.5 - r.step / 2, r[-1] + 0.5 + r.step / 2) for r in (rows, columns))
        return Box(left, top, right, bottom).scaled(self.square, self.square)

    @cached_property
    def _applied(self) -> Strokes:
        return self.corrections.of_classes((BACKGROUND, *self.classes))

    @cached_property
    def _labels(self) -> NDArray[np.uint8]:
        return np.array([(BACKGROUND, *self.classes).index(name) for name in self.record.classes], np.uint8)

    @cached_property
    def _layer(self) -> tuple[Floats, Floats] | None:
        taught = self.record.taught
        return (np.array(taught.weight, np.float32), np.array(taught.bias, np.float32)) if taught else None

    @cached_property
    def _area_rings(self) -> Rings | None:
        if self.area is None or self.area.covers(shapely.box(*whole_box(self))):
            return None
        # A last, narrow square has its centre off the slide, so an area that reaches the edge is carried past it.
        size = np.array([self.width, self.height])
        area = shapely.transform(
            self.area, lambda points: np.where(points >= size - 1e-6, points + self.square, points)
        )
        return rings_of(pa.array([area.wkb], pa.binary()))


def _by_tile(squares: range) -> Iterator[tuple[int, slice]]:
    """Each row or column of tiles that the squares fall in, and which of them do."""
    tiles, firsts, counts = np.unique(np.array(squares, int) // SIDE, return_index=True, return_counts=True)
    return zip(tiles.tolist(), map(slice, firsts.tolist(), (firsts + counts).tolist()), strict=True)
