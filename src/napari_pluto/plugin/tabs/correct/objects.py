"""What each gesture does to the objects under it. Trails are (N, 2) level-0 points, and a click's has one."""

import math

import numpy as np
import shapely

from napari_pluto.arrays import Floats
from napari_pluto.errors import PlutoError
from napari_pluto.geometry import Box
from napari_pluto.plugin.app.object_results import ObjectResults
from napari_pluto.plugin.canvas.tool import loop_of
from napari_pluto.plugin.tabs.correct import raster
from napari_pluto.storage.corrections.checkout import Checkout, check_out
from napari_pluto.storage.corrections.corrected import CorrectedStore
from napari_pluto.storage.objects.objects import Objects

MAX_OBJECTS_AT_ONCE = 10_000
_LONGEST_SIDE = 2048
"""The longest side of the label map for one gesture. A longer gesture gets coarser pixels."""


def delete(results: ObjectResults, trail: Floats, reach: float) -> None:
    shown_of(results).corrections.delete(_picked(results, trail, reach))


def reclassify(results: ObjectResults, trail: Floats, reach: float, class_name: str) -> None:
    picked = _picked(results, trail, reach)
    others = picked.rows(picked.table["class"].to_numpy() != class_name)
    if not others:
        raise PlutoError(f"That is '{class_name}' already. Choose or add another class in the list.")
    shown_of(results).corrections.reclassify(others, class_name)


def add(results: ObjectResults, loop: shapely.Geometry, class_name: str) -> None:
    checkout = _around(results, loop)
    in_map = shapely.transform(loop, lambda points: _in_map(checkout, points))
    pixels, replaced = raster.enclosed(checkout.labels, in_map)
    painted = np.where(np.isin(checkout.labels, replaced), 0, checkout.labels)
    painted[pixels] = len(checkout.objects) + 1
    checkout.commit(painted, class_name, name="Add")


def split(results: ObjectResults, trail: Floats) -> None:
    checkout = _around(results, shapely.LineString([trail[0], *trail]))
    painted, names = checkout.labels.copy(), checkout.class_names()
    for label, pixels in raster.split(checkout.labels, _in_map(checkout, trail)):
        painted[pixels] = number = len(names) + 1
        names[number] = names[label]
    if len(names) == len(checkout.objects):
        raise PlutoError(f"Nothing was split. Drag a line right across a {results.kind.singular}, from outside it.")
    checkout.commit(painted, class_names=names, name="Split")


def merge(results: ObjectResults, trail: Floats) -> None:
    """Merge the objects under a trail. The result has the class of the first."""
    checkout = _around(results, shapely.LineString([trail[0], *trail]))
    parts = raster.crossed(checkout.labels, _in_map(checkout, trail))
    if len(parts) < 2:
        raise PlutoError(f"Nothing was merged. Drag from one {results.kind.singular} into the next.")
    painted = checkout.labels.copy()
    painted[raster.merged(checkout.labels, parts)] = parts[0]
    checkout.commit(painted, name="Merge")


def objects_in(results: ObjectResults, area: shapely.Geometry) -> Objects:
    """All objects that touch an area. Raises a `PlutoError` if they are too many to edit at once."""
    assert results.overlay is not None
    if (count := results.overlay.count_near(area)) > MAX_OBJECTS_AT_ONCE:
        raise PlutoError(
            f"That area holds about {results.kind.counted(round(count, -3))}. "
            f"Take at most {MAX_OBJECTS_AT_ONCE:,} at a time."
        )
    return shown_of(results).touching(area)


def shown_of(results: ObjectResults) -> CorrectedStore:
    assert results.shown is not None
    return results.shown


def map_step(results: ObjectResults) -> float:
    """The side of a painted pixel in level-0 pixels. As a power of two, it keeps to the slide's own pixels."""
    return float(2.0 ** max(-1, round(math.log2(results.kind.label_mpp / results.slide.require_mpp()))))


def _picked(results: ObjectResults, trail: Floats, reach: float) -> Objects:
    if len(trail) == 1:
        picked = shown_of(results).at(trail[0, 0], trail[0, 1], reach)
    else:
        loop = loop_of(trail, f"Drag around the {results.kind.name}.")
        picked = objects_in(results, loop).within(loop)
    if not picked:
        raise PlutoError(f"There is no {results.kind.singular} there.")
    return picked


def _around(results: ObjectResults, shape: shapely.Geometry) -> Checkout:
    """Check out a region that holds the shape, and the whole of each object that it touches."""
    bounds = np.vstack([shape.bounds, objects_in(results, shape).bounds])
    first, last, step = bounds[:, :2].min(axis=0), bounds[:, 2:].max(axis=0), map_step(results)
    while (last - first).max() / step > _LONGEST_SIDE:
        step *= 2
    return check_out(shown_of(results), Box(*first - 4 * step, *last + 4 * step), step)


def _in_map(checkout: Checkout, points: Floats) -> Floats:
    return (points - checkout.box[:2]) / checkout.step
