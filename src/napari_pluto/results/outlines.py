"""Between instance maps and polygons, so that the two agree: a pixel is inside if its centre is."""

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_pluto.arrays import Floats, Labels
from napari_pluto.geometry import Box
from napari_pluto.results.pixel_sides import find_sides

Polygons = NDArray[np.object_]
DECIMALS = 2
"""Outlines are rounded when made, as QuPath would round them, so what is checked is what is exported."""
_TOLERANCE = 0.34
"""In pixels of the map. The nearest pixel centre is 0.35 from a traced outline, so none changes sides."""


def trace(labels: Labels, box: Box, core: Box) -> Polygons:
    """A valid polygon without holes for each id whose centre is in `core`. `labels` covers `box`."""
    step = np.array([box.width / labels.shape[1], box.height / labels.shape[0]])
    sides = find_sides(labels)
    # Rounded, so that two tiles agree about a centre on their seam.
    centres, limits = (box[:2] + sides.centres() * step).round(4), np.round(core, 4)
    points, owners = sides.outer_rings(((limits[:2] <= centres) & (centres < limits[2:])).all(axis=1))
    if not len(points):
        return np.empty(0, object)
    # As lines, they are simplified without a costly check of each polygon.
    lines = shapely.simplify(shapely.linestrings(points, indices=owners), _TOLERANCE, preserve_topology=False)
    points, owners = shapely.get_coordinates(lines, return_index=True)
    polygons = shapely.polygons(shapely.linearrings((box[:2] + points * step).round(DECIMALS), indices=owners))
    for index in np.flatnonzero(~shapely.is_valid(polygons)):
        polygons[index] = _repair(polygons[index])
    return polygons[shapely.area(polygons) > 0]


def _repair(polygon: shapely.Polygon) -> shapely.Polygon:
    mended = shapely.make_valid(polygon, method="structure", keep_collapsed=False)
    parts = shapely.get_parts(shapely.set_precision(mended, 10.0**-DECIMALS))
    return max(parts, key=shapely.area, default=shapely.Polygon())


def rasterise(polygons: Polygons, values: Labels, box: Box, shape: tuple[int, ...]) -> Labels:
    """A map of `box` with each polygon's value inside it. All polygons are scanned at once."""
    height, width = shape
    labels = np.zeros(shape, values.dtype)
    rings, ring_owners = shapely.get_rings(polygons, return_index=True)
    points, point_rings = shapely.get_coordinates(rings, return_index=True)
    points = (points - box[:2]) * [width / box.width, height / box.height] - 0.5
    is_edge = point_rings[:-1] == point_rings[1:]
    (x0, y0), (x1, y1) = points[:-1][is_edge].T, points[1:][is_edge].T

    def first_pixel(positions: Floats, length: int) -> Labels:
        return np.ceil(positions.round(6)).clip(0, length).astype(np.int64)

    edges, rows = _expand(first_pixel(np.minimum(y0, y1), height), first_pixel(np.maximum(y0, y1), height))
    crossings = first_pixel(x0[edges] + (rows - y0[edges]) * (x1 - x0)[edges] / (y1 - y0)[edges], width)
    owners = ring_owners[point_rings[:-1][is_edge][edges]]
    # Sorted by polygon, row and column, the crossings pair up into the runs of pixels that are inside.
    lines, crossings = np.divmod(np.sort((owners * height + rows) * (width + 1) + crossings), width + 1)
    runs, columns = _expand(crossings[::2], crossings[1::2])
    owners, rows = np.divmod(lines[::2], height)
    labels[rows[runs], columns] = values[owners][runs]
    return labels


def _expand(starts: Labels, stops: Labels) -> tuple[Labels, Labels]:
    """For every number in every range: which range, and the number."""
    lengths = stops - starts
    which = np.repeat(np.arange(len(starts)), lengths)
    return which, np.arange(len(which)) + (stops - np.cumsum(lengths))[which]
