"""The measurements of whole cells. A cell depends on its neighbours, and so does the key that it is stored under."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

import numpy as np
import shapely

from napari_pluto.arrays import Floats, Mask
from napari_pluto.geometry import Box, whole_box
from napari_pluto.progress import Progress
from napari_pluto.storage.nuclei.columns import KEY_COLUMNS, Keys, ObjectFeatures, Source, keys_of, tiles_in
from napari_pluto.storage.nuclei.whole_cells import cell_outlines, neighbourhood_um
from napari_pluto.storage.objects.objects import SCHEMA, Objects, are_within, joined
from napari_pluto.storage.objects.outlines import Polygons
from napari_pluto.storage.objects.summaries import Tile

_SQUARE_UM = 64
"""No two nuclei whose centres are further apart bear on each other's cells."""


def cell_keys(x: Floats, y: Floats, keys: Keys, mpp: float) -> Keys:
    """Each nucleus's key, mixed with the keys in its square of a grid and in the eight around that.

    So a cell has no measurements once a neighbour is drawn or deleted, and has its old ones again after an undo.
    """
    if not len(keys):
        return keys
    columns, rows = ((axis * (mpp / _SQUARE_UM)).astype(int) for axis in (x, y))
    columns, rows = columns - columns.min(), rows - rows.min()
    sums = np.zeros((rows.max() + 3, columns.max() + 3), np.int64)
    np.add.at(sums, (rows + 1, columns + 1), keys)
    sums = sums[:-2] + sums[1:-1] + sums[2:]
    return 2 * keys + (sums[:, :-2] + sums[:, 1:-1] + sums[:, 2:])[rows, columns]


def cells_folder(expansion_um: float) -> str:
    return f"cells-v1-{expansion_um:g}um"


class StoredCells:
    """For one pass over a source's tiles, in which neighbours are found across the seams."""

    def __init__(self, source: Source, expansion_um: float, among: Sequence[Tile] | None = None) -> None:
        """Neighbours are looked for `among` these tiles, or else in all."""
        self._among = among
        self.source, self.expansion_um, self._mpp = source, expansion_um, source.density_grid.mpp
        self._features = ObjectFeatures(source, cells_folder(expansion_um))
        self._centres = lru_cache(256)(self._read_centres)
        self._whole = lru_cache(16)(lambda tile: source.read_columns(tile, SCHEMA.names))
        self.add = self._features.add

    def lacking(self, region: shapely.Geometry | None, progress: Progress) -> Iterator[Tile]:
        for tile in tiles_in(self.source, region):
            progress.check()
            if self._unknown(tile, region)[0].any():
                yield tile

    def missing(self, tile: Tile, region: shapely.Geometry | None) -> tuple[Objects, Keys]:
        """The nuclei whose cells are not measured, and the keys of those cells."""
        is_missing, keys = self._unknown(tile, region)
        return self._whole(tile).rows(is_missing), keys[is_missing]

    def with_neighbours(self, nuclei: Objects) -> Objects:
        """These nuclei first, and then those around them."""
        reach = nuclei.extent.widened(neighbourhood_um(self.expansion_um) / self._mpp)
        near = joined(map(self._whole, self._tiles_near(reach)))
        is_near = ((near.bounds[:, :2] <= reach[2:]) & (near.bounds[:, 2:] >= reach[:2])).all(axis=1)
        return joined(
            [Objects(nuclei.table.select(SCHEMA.names)), near.rows(is_near & ~np.isin(keys_of(near), keys_of(nuclei)))]
        )

    def outlines(self, nuclei: Objects) -> Polygons:
        """Of their cells."""
        if not len(nuclei):
            return np.empty(0, object)
        slide = shapely.box(*whole_box(self.source.density_grid))
        return cell_outlines(self.with_neighbours(nuclei), len(nuclei), self._mpp, self.expansion_um, slide)

    def _unknown(self, tile: Tile, region: shapely.Geometry | None) -> tuple[Mask, Keys]:
        near = set(self._tiles_near(self.source.summary(tile).extent.widened(2 * _SQUARE_UM / self._mpp))) - {tile}
        x, y, _ = own = self._centres(tile)
        all_x, all_y, all_keys = map(np.concatenate, zip(own, *map(self._centres, near), strict=True))
        keys, known = cell_keys(all_x, all_y, all_keys, self._mpp)[: len(x)], self._features.read(tile)
        is_unknown = ~np.isin(keys, known["key"].to_numpy() if known else keys[:0])
        return is_unknown if region is None or not is_unknown.any() else is_unknown & are_within(region, x, y), keys

    @cached_property
    def _extents(self) -> tuple[list[Tile], shapely.STRtree]:
        tiles = [tile for tile in self._among or self.source.tiles() if self.source.summary(tile).count]
        return tiles, shapely.STRtree([shapely.box(*self.source.summary(tile).extent) for tile in tiles])

    def _tiles_near(self, box: Box) -> list[Tile]:
        tiles, extents = self._extents
        return [tiles[at] for at in extents.query(shapely.box(*box))]

    def _read_centres(self, tile: Tile) -> tuple[Floats, Floats, Keys]:
        nuclei = self.source.read_columns(tile, KEY_COLUMNS)
        return nuclei.centres[:, 0], nuclei.centres[:, 1], keys_of(nuclei)
