"""Converting shapes to and from formats that have no holes, and making any shape valid."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import shapely
from scipy.spatial import KDTree

from napari_pluto.arrays import Floats
from napari_pluto.storage.annotations.model import Annotation, ConversionNotes
from napari_pluto.storage.objects.outlines import DECIMALS, Polygons

MAX_COORDINATE = 1e8
_MULTIPLES = (shapely.multipoints, shapely.multilinestrings, shapely.multipolygons)
_ELLIPSE_POINTS = 128


def checked(points: Floats) -> Floats:
    if not (np.abs(points) <= MAX_COORDINATE).all():
        raise ValueError(f"a coordinate is missing, not a number, or beyond {MAX_COORDINATE:,.0f} pixels")
    return points


def ellipse(corners: Floats) -> shapely.Polygon:
    """The ellipse in a box, whose four corners are given in order."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_POINTS, endpoint=False)[:, None]
    first, second = (corners[1] - corners[0]) / 2, (corners[3] - corners[0]) / 2
    return shapely.Polygon(corners.mean(axis=0) + first * np.cos(angles) + second * np.sin(angles))


def to_path(polygon: shapely.Polygon) -> Floats:
    """One open ring. It reaches each hole along a cut of no width, and comes back the same way."""
    if not polygon.interiors:
        return shapely.get_coordinates(polygon)[:-1]
    # Holes must wind against the outline for tools that fill by winding number.
    outline, *holes = (shapely.get_coordinates(ring) for ring in shapely.get_rings(shapely.orient_polygons(polygon)))
    nearest, detours = KDTree(outline[:-1]), []
    for hole in holes:
        distances, anchors = nearest.query(hole[:-1])
        start = int(distances.argmin())
        detours.append((anchors[start], np.vstack([hole[start:-1], hole[: start + 1], outline[anchors[start]]])))
    places = np.concatenate([np.full(len(points), anchor + 1) for anchor, points in detours])
    return np.insert(outline[:-1], places, np.vstack([points for _, points in detours]), axis=0)


def from_path(points: Floats) -> shapely.Geometry:
    """Undoes `to_path`. A ring that only goes there and back is a line. The result may need `mended`."""
    corners = list(map(tuple, points.tolist()))
    distinct = len(set(corners))
    if distinct == 1:
        return shapely.Point(corners[0])
    if len(corners) % 2 == 0 and corners[1:] == corners[:0:-1]:
        return shapely.LineString(corners[: len(corners) // 2 + 1])
    if distinct == 2:
        return shapely.LineString(corners)
    if distinct < len(corners) - 1:
        edges = Counter(edge for edge in pairwise([*corners, corners[0]]) if edge[0] != edge[1])
        single = [edge for edge, times in edges.items() if (times + edges[edge[::-1]]) % 2]
        if 0 < len(single) < len(edges) and (lines := shapely.multilinestrings(single)).is_simple:
            return shapely.build_area(lines)
    return shapely.polygons(points)


def as_one(parts: list[shapely.Geometry], report: ConversionNotes) -> shapely.Geometry:
    """QuPath has no objects that mix areas, lines and points: the highest of these is kept."""
    flat = shapely.get_parts(parts)
    flat = flat[~shapely.is_empty(flat)]
    if len(flat) <= 1:
        return flat[0] if len(flat) else shapely.Polygon()
    dimensions = shapely.get_dimensions(flat)
    kept = flat[dimensions == dimensions.max()]
    report.count("Dropped lines or points that were part of a larger shape", len(flat) - len(kept))
    return kept[0] if len(kept) == 1 else _MULTIPLES[dimensions.max()](kept)


def mended(batch: list[Annotation], report: ConversionNotes, *, rounded: bool = False) -> list[Annotation]:
    """Repair invalid shapes, and drop empty ones. With `rounded`, corners are first rounded as QuPath needs."""
    before = np.array([[each.geometry for each in batch], [each.nucleus for each in batch]], object)
    after = _mend(before.ravel(), report, rounded).reshape(before.shape)
    has_nucleus = shapely.area(after[1]) > 0
    report.count("Dropped nuclei that have no area", np.sum(~has_nucleus & ~shapely.is_missing(before[1])))
    after[1, ~has_nucleus] = None
    is_empty = shapely.is_empty(after[0])
    report.count("Dropped objects that have no coordinates", is_empty.sum())
    return [
        each if shape is each.geometry and nucleus is each.nucleus else replace(each, geometry=shape, nucleus=nucleus)
        for each, shape, nucleus, skip in zip(batch, *after, is_empty, strict=True)
        if not skip
    ]


def moved(batch: list[Annotation], x: float, y: float) -> list[Annotation]:
    shapes = np.array([(each.geometry, each.nucleus) for each in batch], object)
    shapes = shapely.transform(shapes, lambda points: points + np.array([x, y]))
    return [
        replace(each, geometry=shape, nucleus=nucleus) for each, (shape, nucleus) in zip(batch, shapes, strict=True)
    ]


def _mend(shapes: Polygons, report: ConversionNotes, rounded: bool) -> Polygons:
    shapes = shapes.copy()
    points, owners = shapely.get_coordinates(shapes, return_index=True)
    checked(points)
    if rounded:
        errors = np.abs(points.round(DECIMALS) - points).max(axis=1, initial=0)
        off_grid = np.union1d(owners[errors > 0], np.flatnonzero(shapely.has_z(shapes)))
        shapes[off_grid] = shapely.transform(shapes[off_grid], lambda each: each.round(DECIMALS))
        report.count("Rounded shapes to a hundredth of a pixel", len(np.unique(owners[errors > 1e-6])))
    is_mixed = shapely.get_type_id(shapes) == shapely.GeometryType.GEOMETRYCOLLECTION
    for index in np.flatnonzero(is_mixed | ~shapely.is_valid(shapes) & ~shapely.is_missing(shapes)):
        shape = as_one([shapes[index]], report)
        shapes[index] = shape if shape.is_valid else _repair(shape, report, rounded)
    return shapes


def _repair(shape: shapely.Geometry, report: ConversionNotes, rounded: bool) -> shapely.Geometry:
    repaired = as_one([shapely.make_valid(shape, method="structure", keep_collapsed=True)], report)
    if rounded and shapely.get_dimensions(repaired) == 2:
        # Where edges crossed there are new corners, which plain rounding could make cross again.
        snapped = shapely.set_precision(repaired, 10.0**-DECIMALS)
        repaired = shapely.transform(repaired.boundary if snapped.is_empty else snapped, lambda xy: xy.round(DECIMALS))
        repaired = repaired if repaired.is_valid else shapely.Point(shapely.get_coordinates(repaired)[0])
    if shapely.get_dimensions(repaired) < shapely.get_dimensions(shape):
        report.count("Kept shapes that enclose nothing as lines or points")
    else:
        report.count("Repaired shapes that crossed or touched themselves")
    return repaired
