"""Between instance maps and polygons, so that the two agree: a pixel is inside if its centre is."""

import numpy as np
import shapely
from numpy.typing import NDArray

from napari_pluto.arrays import Labels
from napari_pluto.geometry import Box
from napari_pluto.storage.objects.pixel_sides import find_runs
from napari_pluto.storage.objects.rings import fill, rings_of, wkb_of

Polygons = NDArray[np.object_]
DECIMALS = 2
"""Outlines are rounded when made, as QuPath would round them, so what is checked is what is exported."""
_TOLERANCE = 0.34
"""In pixels of the map. The nearest pixel centre is 0.35 from a traced outline, so none changes sides."""
_SAFE_STEP = 10.0**-DECIMALS / 2**0.5 / (2**0.5 / 4 - _TOLERANCE)
"""With map pixels this wide, rounding cannot use up what the tolerance leaves of that, so no outline meets itself."""


def trace(labels: Labels, box: Box, core: Box) -> Polygons:
    """A valid polygon without holes for each id whose centre is in `core`. `labels` covers `box`."""
    return trace_with_ids(labels, box, core)[0]


def trace_with_ids(labels: Labels, box: Box, core: Box) -> tuple[Polygons, Labels]:
    step = np.array([box.width / labels.shape[1], box.height / labels.shape[0]])
    runs = find_runs(labels)
    # Rounded, so that two tiles agree about a centre on their seam.
    centres, limits = (box[:2] + runs.centres() * step).round(4), np.round(core, 4)
    is_owned = ((limits[:2] <= centres) & (centres < limits[2:])).all(axis=1)
    points, offsets = runs.outer_rings(is_owned)
    if not len(points):
        return np.empty(0, object), np.empty(0, int)
    # As lines, they are simplified without a costly check of each polygon.
    lines = shapely.from_ragged_array(shapely.GeometryType.LINESTRING, points, (offsets,))
    lines = shapely.simplify(lines, _TOLERANCE, preserve_topology=False)
    points = shapely.get_coordinates(lines)
    for axis in range(2):  # Both at once, numpy would work in loops of two numbers.
        points[:, axis] = (box[axis] + points[:, axis] * step[axis]).round(DECIMALS)
    offsets = np.r_[0, shapely.get_num_coordinates(lines).cumsum()]
    polygons = shapely.from_ragged_array(shapely.GeometryType.POLYGON, points, (offsets, np.arange(len(offsets))))
    if step.min() >= _SAFE_STEP:
        return polygons, runs.ids[is_owned]
    for index in np.flatnonzero(~shapely.is_valid(polygons)):
        polygons[index] = _repair(polygons[index])
    has_area = shapely.area(polygons) > 0
    return polygons[has_area], runs.ids[is_owned][has_area]


def _repair(polygon: shapely.Polygon) -> shapely.Polygon:
    mended = shapely.make_valid(polygon, method="structure", keep_collapsed=False)
    parts = shapely.get_parts(shapely.set_precision(mended, 10.0**-DECIMALS))
    return max(parts, key=shapely.area, default=shapely.Polygon())


def rasterise(polygons: Polygons, values: Labels, box: Box, shape: tuple[int, ...]) -> Labels:
    """A map of `box` with each polygon's value inside it."""
    labels = np.zeros(shape, values.dtype)
    fill(labels, box, rings_of(wkb_of(polygons)), values)
    return labels
