"""Tracing a map a tile at a time, and joining the polygons that cross tiles."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import shapely
from scipy.sparse import coo_array, csgraph

from napari_pluto.arrays import Labels
from napari_pluto.progress import SILENT, Progress
from napari_pluto.storage.annotations.label_image import trace_labels
from napari_pluto.storage.maps.store import SIDE, Tile


def joined_outlines(tiles: Iterable[tuple[Tile, Labels]], progress: Progress) -> Iterator[tuple[int, shapely.Polygon]]:
    """Each polygon with its label. Corners are whole numbers of squares, so joining them is exact.

    Only the polygons that reach a tile's border are held until the end.
    """
    at_borders: dict[int, list[shapely.Polygon]] = defaultdict(list)
    for tile, labels in tiles:
        corner = np.multiply(tile, SIDE)
        for label, shape in trace_labels(labels, SILENT):
            polygons = shapely.get_parts(shapely.transform(shape, corner.__add__))
            is_at_border = (shapely.bounds(polygons) % SIDE == 0).any(axis=1)
            at_borders[label] += [*polygons[is_at_border]]
            yield from ((label, polygon) for polygon in polygons[~is_at_border])
    for label, pieces in sorted(at_borders.items()):
        for group in _neighbours(pieces):
            progress.check()
            whole = group[0] if len(group) == 1 else shapely.simplify(shapely.union_all(group), 0)
            yield from ((label, polygon) for polygon in shapely.get_parts(whole))


def _neighbours(pieces: list[shapely.Polygon]) -> Iterator[list[shapely.Polygon]]:
    """Groups whose boxes meet across a border. Many small unions are far quicker than one of everything."""
    if not pieces:
        return
    tiles = shapely.bounds(pieces)[:, :2] // SIDE
    one, other = shapely.STRtree(pieces).query(pieces)
    is_across = (tiles[one] != tiles[other]).any(axis=1)
    links = coo_array((np.ones(is_across.sum()), (one[is_across], other[is_across])), (len(pieces), len(pieces)))
    groups = csgraph.connected_components(links, directed=False)[1]
    order = np.argsort(groups, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        yield [pieces[each] for each in members]
