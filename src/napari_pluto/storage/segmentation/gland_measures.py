"""A gland's size, shape and nuclei. They are measured when asked for, so they follow every correction."""

import zlib
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely

from napari_pluto.geometry import Box
from napari_pluto.kinds import NUCLEI
from napari_pluto.storage.corrections.corrected import CorrectedStore, corrections_beside
from napari_pluto.storage.objects.objects import Objects
from napari_pluto.storage.objects.outlines import Polygons
from napari_pluto.storage.objects.shape_measures import SHAPE_COLUMNS, measure_shapes
from napari_pluto.storage.objects.store import ObjectStore, stores_of
from napari_pluto.storage.objects.summaries import Tile, is_user_tile

COLUMNS = (*SHAPE_COLUMNS, "nuclei")
_LEAST_SEARCHED = 0.95
"""The share of a gland's outline along which nuclei must have been segmented. A wide lumen is never searched."""
_SLACK_UM = 20


class NucleusCounter:
    """Counts a store's nuclei, by default as corrected, in the tiles that it has at the first count."""

    def __init__(self, store: ObjectStore, is_corrected: bool = True) -> None:
        self._store, self._is_corrected = store, is_corrected

    def version(self) -> str:
        """It changes whenever a count may, and is the same in a copy of the results."""
        made, tiles = self._store.manifest, self._store.tiles()
        content = zlib.crc32(repr([(tile, self._store.summary(tile).count) for tile in tiles]).encode())
        return f"{made.head_sha256} {made.quality} {content}"

    def count(self, glands: Polygons) -> list[int | None]:
        """The nuclei whose centres are in each gland, or None where nuclei were not segmented."""
        tiles, boxes = self._index
        counts, searched = np.zeros(len(glands), int), [list[shapely.Geometry]() for _ in glands]
        shapely.prepare(glands)
        near, places = boxes.query(glands, "intersects")
        for place in np.unique(places):
            x, y = self._nuclei.read_columns(tiles[place], ["x", "y"]).centres.T
            area = self._searched(tiles[place])
            for gland in near[places == place]:
                counts[gland] += shapely.contains_xy(glands[gland], x, y).sum()
                searched[gland].append(area)
        parts, owners = shapely.get_parts(glands, return_index=True)  # A user's gland may be in several pieces.
        outlines = shapely.multilinestrings(shapely.get_exterior_ring(parts), indices=owners)
        lengths = shapely.length(shapely.intersection(outlines, [shapely.union_all(areas) for areas in searched]))
        is_known = lengths >= _LEAST_SEARCHED * shapely.length(outlines)
        return [int(count) if known else None for count, known in zip(counts, is_known, strict=True)]

    @cached_property
    def _nuclei(self) -> ObjectStore | CorrectedStore:
        return CorrectedStore(self._store, corrections_beside(self._store)) if self._is_corrected else self._store

    @cached_property
    def _index(self) -> tuple[list[Tile], shapely.STRtree]:
        tiles = self._nuclei.tiles()
        return tiles, shapely.STRtree([self._box(tile) for tile in tiles])

    def _box(self, tile: Tile) -> shapely.Polygon:
        made = self._store.manifest
        if not is_user_tile(tile) and made.tile_width:
            return shapely.box(*Box(*self._store.core(tile).bounds).widened(1))
        return shapely.box(*self._nuclei.summary(tile).extent).buffer(_SLACK_UM / made.mpp, join_style="mitre")

    def _searched(self, tile: Tile) -> shapely.Geometry:
        if is_user_tile(tile):
            return shapely.Polygon()
        covered, box = self._store.covered(tile), self._box(tile)
        # A region that is drawn along a gland, or the tissue's edge, may pass just inside its outline.
        return box if covered is None else covered.intersection(box).buffer(_SLACK_UM / self._store.manifest.mpp / 4)


def fullest_nuclei(slide_folder: Path, mpp: float) -> ObjectStore | None:
    """The store of nuclei with the most tiles. Ties go to the newest by its manifest, so that copies agree."""
    stores = [each for each in stores_of(slide_folder) if (each.manifest.kind, each.manifest.mpp) == (NUCLEI.name, mpp)]
    return max(stores, key=lambda store: (len(store.tiles()), store.manifest.created), default=None)


def measure_glands(glands: Objects, mpp: float | None, nuclei: NucleusCounter | None) -> Objects:
    """The glands with `COLUMNS` added."""
    polygons = glands.polygons()
    columns = [
        *(pa.array(values, from_pandas=True) for values in measure_shapes(polygons, mpp or np.nan).values()),
        pa.array(nuclei.count(polygons) if nuclei and len(glands) else [None] * len(glands), pa.int64()),
    ]
    return Objects(pa.table([*glands.table.columns, *columns], [*glands.table.column_names, *COLUMNS]))


def describe_gland(gland: Objects, mpp: float, nuclei: NucleusCounter | None) -> str:
    """One gland's measures, in a line."""
    (row,) = measure_glands(gland, mpp, nuclei).table.to_pylist()
    count = "nuclei not segmented" if row["nuclei"] is None else NUCLEI.counted(row["nuclei"])
    return (
        f"{row['area_um2']:,.0f} µm², perimeter {row['perimeter_um']:,.0f} µm, "
        f"circularity {row['circularity']:.2f}, {count}"
    )
