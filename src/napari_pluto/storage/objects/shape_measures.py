"""The size and shape of outlines."""

import numpy as np
import shapely

from napari_pluto.arrays import Floats
from napari_pluto.storage.objects.outlines import Polygons

SHAPE_COLUMNS = ("perimeter_um", "length_um", "width_um", "circularity", "solidity")


def measure_shapes(polygons: Polygons, mpp: float) -> dict[str, Floats]:
    """Length and width are those of the smallest rectangle around an outline."""
    areas, perimeters, hulls = shapely.area(polygons), shapely.length(polygons), shapely.convex_hull(polygons)
    corners = shapely.get_coordinates(shapely.oriented_envelope(hulls)).reshape(-1, 5, 2)
    widths, lengths = np.sort(np.linalg.norm(np.diff(corners[:, :3], axis=1), axis=2)).T
    columns = [
        *((pixels * mpp).round(2) for pixels in (perimeters, lengths, widths)),
        (4 * np.pi * areas / perimeters**2).round(4),
        (areas / shapely.area(hulls)).round(4),
    ]
    return dict(zip(SHAPE_COLUMNS, columns, strict=True))
