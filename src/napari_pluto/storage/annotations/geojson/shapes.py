"""GeoJSON's geometries, as they are found: unclosed, too short, with a third coordinate, in any letter case."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import shapely

from napari_pluto.arrays import Floats
from napari_pluto.storage.annotations.model import ConversionNotes
from napari_pluto.storage.annotations.outlines import as_one, checked, from_path
from napari_pluto.storage.annotations.unpacking import MAX_DEPTH


def folded(node: dict[str, Any]) -> dict[str, Any]:
    """Give keys one spelling, so that `objectType` and `object_type` are the same key."""
    return {fold(key): value for key, value in node.items()}


@lru_cache(1024)
def fold(key: str) -> str:
    return key.lower().replace("_", "").strip()


def count_corners(node: Any) -> int:
    """Batches are limited by this count, since a parsed corner takes ten times the memory of its text."""
    if isinstance(node, dict):
        node = node.get("coordinates")
    if not (isinstance(node, list) and node and isinstance(first := node[0], list) and first):
        return 0
    return sum(map(count_corners, node)) if isinstance(first[0], list) else len(node)


def plain_polygons(nodes: Sequence[Any]) -> list[shapely.Polygon | None]:
    """Nearly every detection is one ring, and these are built at once. The others are left for `geometry`."""
    shapes = np.full(len(nodes), None)
    with suppress(ValueError, TypeError, LookupError, OverflowError):
        rows = [row for row, node in enumerate(nodes) if _is_one_ring(node)]
        rings = [nodes[row]["coordinates"][0] for row in rows]
        corners = list(chain.from_iterable(rings))
        if set(map(type, corners)) == {list} and set(map(len, corners)) == {2}:
            points = checked(np.fromiter(chain.from_iterable(corners), float, 2 * len(corners))).reshape(-1, 2)
            owners = np.repeat(np.arange(len(rings)), list(map(len, rings)))
            shapes[rows] = shapely.polygons(shapely.linearrings(points, indices=owners))
    return shapes.tolist()


def geometry(node: Any, report: ConversionNotes, depth: int = 0) -> shapely.Geometry:
    if not node:
        return shapely.Polygon()
    if not isinstance(node, dict):
        raise ValueError("its geometry is not a GeoJSON object")
    if depth > MAX_DEPTH:
        raise RecursionError
    node = folded(node)
    kind = fold(str(node.get("type")))
    if kind == "geometrycollection":
        return as_one([geometry(part, report, depth + 1) for part in node.get("geometries") or ()], report)
    if (build := _BUILDERS.get(kind.removeprefix("multi"))) is None:
        raise ValueError(f"{str(node.get('type'))[:40]!r} is no type of geometry")
    if not isinstance(coordinates := node.get("coordinates"), list):
        raise ValueError("its geometry has no list of coordinates")
    parts = coordinates if kind.startswith("multi") else [coordinates]
    return as_one([build(part, report) for part in parts if part != []], report)


def _is_one_ring(node: Any) -> bool:
    return (
        isinstance(node, dict)
        and node.get("type") == "Polygon"
        and len(rings := node["coordinates"]) == 1
        and len(rings[0]) > 3
    )


def _points(corners: Any, report: ConversionNotes) -> Floats:
    try:
        points = np.array([corner[:2] for corner in corners if isinstance(corner, list)], float)
    except (ValueError, TypeError, OverflowError):
        points = None
    if points is None or points.shape != (len(corners), 2):
        raise ValueError("its coordinates are not pairs of plain numbers, nested as its type needs")
    if any(any(corner[2:]) for corner in corners):
        report.say("Dropped the third coordinate of points")
    return checked(points)


def _line(corners: Any, report: ConversionNotes) -> shapely.Geometry:
    points = _points(corners, report)
    return shapely.LineString(points if len(points) > 1 else points[[0, 0]])


def _polygon(rings: Any, report: ConversionNotes) -> shapely.Geometry:
    if not isinstance(rings, list) or rings[0] == []:
        return shapely.Polygon() if isinstance(rings, list) else _line(rings, report)
    outline, *holes = (_points(ring, report) for ring in rings if ring != [])
    if len(np.unique(outline[:4], axis=0)) < 3 and len(outline) < 4:
        report.count("Kept shapes that enclose nothing as lines or points")
        return from_path(outline)
    report.count("Dropped holes of fewer than three points", sum(len(hole) < 3 for hole in holes))
    return shapely.Polygon(outline, [hole for hole in holes if len(hole) >= 3])


_BUILDERS = {
    "point": lambda corner, report: shapely.Point(_points([corner], report)[0]),
    "linestring": _line,
    "polygon": _polygon,
}
