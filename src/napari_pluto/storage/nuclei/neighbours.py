"""The nuclei around a batch, across tile seams. A cell depends on them, and so does the key that it is stored under."""

from functools import lru_cache

import numpy as np
import shapely

from napari_pluto.arrays import Floats, Labels
from napari_pluto.geometry import Box
from napari_pluto.storage.nuclei.columns import KEY_COLUMNS, Keys, Source, find_keys, keys_of, tiles_in
from napari_pluto.storage.nuclei.whole_cells import cell_outlines, neighbourhood_um
from napari_pluto.storage.objects.objects import SCHEMA, Objects, joined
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


class Neighbours:
    """For one pass over a source's tiles."""

    def __init__(self, source: Source, expansion_um: float) -> None:
        self.source, self.expansion_um, self._mpp = source, expansion_um, source.density_grid.mpp
        self._tiles = tiles_in(source, None)
        extents = np.array([source.summary(tile).extent for tile in self._tiles]).reshape(-1, 4)
        self._extents = shapely.STRtree(shapely.box(*extents.T))
        self._centres = lru_cache(256)(self._read_centres)
        self._whole = lru_cache(16)(lambda tile: source.read_columns(tile, SCHEMA.names))

    def cell_keys(self, tile: Tile) -> Keys:
        """In the order of the tile's rows."""
        reach = self.source.summary(tile).extent.widened(2 * _SQUARE_UM / self._mpp)
        parts = [self._centres(each) for each in [tile, *set(self._tiles_near(reach)) - {tile}]]
        x, y, keys = map(np.concatenate, zip(*parts, strict=True))
        return cell_keys(x, y, keys, self._mpp)[: len(parts[0][0])]

    def around(self, nuclei: Objects) -> tuple[Objects, Labels]:
        """These nuclei with their neighbours, and their own rows among those."""
        reach = nuclei.extent.widened(neighbourhood_um(self.expansion_um) / self._mpp)
        near = joined(map(self._whole, self._tiles_near(reach)))
        near = near.rows(((near.bounds[:, :2] <= reach[2:]) & (near.bounds[:, 2:] >= reach[:2])).all(axis=1))
        others = near.rows(find_keys(keys_of(nuclei), keys_of(near)) < 0)
        return joined([nuclei, others]), np.arange(len(nuclei))

    def outlines(self, nuclei: Objects) -> Polygons:
        """Of their cells."""
        if not len(nuclei):
            return np.empty(0, object)
        grid = self.source.density_grid
        slide = shapely.box(0, 0, grid.width, grid.height)
        return cell_outlines(*self.around(nuclei), self._mpp, self.expansion_um, slide)

    def _tiles_near(self, box: Box) -> list[Tile]:
        return [self._tiles[at] for at in self._extents.query(shapely.box(*box))]

    def _read_centres(self, tile: Tile) -> tuple[Floats, Floats, Keys]:
        nuclei = self.source.read_columns(tile, KEY_COLUMNS)
        return nuclei.centres[:, 0], nuclei.centres[:, 1], keys_of(nuclei)
