"""What is left of a model's objects beside a user's corrections, whichever model drew them."""

import numpy as np
import pyarrow as pa
import shapely

from napari_pluto.storage.corrections.database import Shapes
from napari_pluto.storage.objects.objects import Objects, joined, measured
from napari_pluto.storage.objects.outlines import DECIMALS, Polygons

_NEIGHBOUR_SHARE = 0.1
"""An object with less of its area under corrections only brushes against them, and stays as it is."""
_SAME_SHARE = 0.7
_LEAST_THICKNESS = 0.55
"""As a share of the whole object's. A shifted outline leaves a thin sliver, and a merged neighbour does not."""


def uncorrected(objects: Objects, corrected: Shapes, reviewed: Polygons) -> Objects:
    """Drop the objects that are corrected or reviewed. Of one that merges a corrected object with a neighbour,
    only the neighbour is kept.
    """
    if not len(objects):
        return objects
    bounds, wkb = corrected.numbers[:, 3:], corrected.wkb
    is_kept = np.ones(len(objects), bool)
    for region in reviewed:
        is_kept &= ~shapely.intersects_xy(region, *objects.centres.T)
    if not len(wkb):
        return objects.rows(is_kept)

    first, last, known = bounds[:, :2].min(axis=0), bounds[:, 2:].max(axis=0), set(wkb)
    is_near = is_kept & (objects.bounds[:, :2] <= last).all(axis=1) & (objects.bounds[:, 2:] >= first).all(axis=1)
    is_kept[is_near] = [outline not in known for outline in objects.table["geometry"].filter(is_near).to_pylist()]
    rows = np.flatnonzero(is_near & is_kept)
    near, claims = shapely.STRtree(shapely.box(*bounds.T)).query(shapely.box(*objects.bounds[rows].T))
    (rows, near), (used, claims) = (np.unique(each, return_inverse=True) for each in (rows[near], claims))
    wholes, outlines = objects.polygons(rows), shapely.from_wkb(wkb[used])
    meets = shapely.intersects(wholes[near], outlines[claims])
    rests = _subtract(wholes, near[meets], outlines[claims[meets]])
    shares = 1 - shapely.area(rests) / shapely.area(wholes)
    is_kept[rows[shares > _NEIGHBOUR_SHARE]] = False

    is_open = (shares > _NEIGHBOUR_SHARE) & (shares < _SAME_SHARE)
    parts, owners = shapely.get_parts(shapely.set_precision(rests[is_open], 10.0**-DECIMALS), return_index=True)
    largest = np.lexsort((-shapely.area(parts), owners))
    largest = largest[np.unique(owners[largest], return_index=True)[1]]
    parts, owners = parts[largest], np.flatnonzero(is_open)[owners[largest]]
    is_thick = _thickness(parts) >= _LEAST_THICKNESS * _thickness(wholes[owners])
    parts, owners = parts[is_thick], owners[is_thick]
    cut = objects.table.take(pa.array(rows[owners], pa.int64()))
    um2_per_pixel = cut["area_um2"].to_numpy() / shapely.area(wholes[owners])
    return joined([objects.rows(is_kept), measured(parts, cut["class"], cut["id"], um2_per_pixel)])


def _subtract(wholes: Polygons, which: np.ndarray, outlines: Polygons) -> Polygons:
    """Subtract each of `outlines` from the whole at the matching index in `which`."""
    rests = wholes.copy()
    while len(which):
        rows, firsts = np.unique(which, return_index=True)
        rests[rows] = shapely.difference(rests[rows], outlines[firsts])
        which, outlines = np.delete(which, firsts), np.delete(outlines, firsts)
    return rests


def _thickness(polygons: Polygons) -> np.ndarray:
    return shapely.area(polygons) / shapely.length(polygons).clip(1e-9)
