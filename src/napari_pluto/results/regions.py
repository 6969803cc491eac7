"""Reading the regions to analyse from GeoJSON."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import shapely
from shapely.geometry import shape

from napari_pluto.errors import PlutoError, one_line

MAX_REGION_BYTES = 200_000_000


def read_region(path: Path) -> shapely.Geometry:
    """The union of a file's polygons, in level-0 pixels. Points and lines enclose nothing."""
    try:
        if path.stat().st_size > MAX_REGION_BYTES:
            raise ValueError(f"it is larger than {MAX_REGION_BYTES // 10**6} MB")
        region = merge_regions(_polygons(json.loads(path.read_bytes())))
    except (
        OSError,
        ValueError,
        TypeError,
        LookupError,
        RecursionError,
        shapely.errors.ShapelyError,
    ) as error:
        raise PlutoError(f"{path.name} cannot be read as GeoJSON ({one_line(error)}). Export it again.") from error
    if region.is_empty:
        raise PlutoError(f"{path.name} holds no polygons. Draw an area, and export it as GeoJSON.")
    return region


def merge_regions(polygons: Iterable[shapely.Geometry]) -> shapely.Geometry:
    """Outlines that are drawn by hand often cross themselves, so each is mended first."""
    return shapely.union_all(
        [shapely.make_valid(polygon, method="structure", keep_collapsed=False) for polygon in polygons]
    )


def _polygons(node: Any) -> Iterator[shapely.Geometry]:
    if isinstance(node, list):
        for child in node:
            yield from _polygons(child)
    elif isinstance(node, dict):
        kind = str(node.get("type")).lower()
        if kind in ("polygon", "multipolygon"):
            yield shape(node)
        elif "coordinates" in node and kind not in ("point", "multipoint", "linestring", "multilinestring"):
            raise ValueError(f"'{node.get('type')}' is no type of geometry")
        for key in ("features", "geometry", "geometries"):
            yield from _polygons(node.get(key))
