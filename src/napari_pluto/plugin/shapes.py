"""What users draw on Shapes layers, as one region of a slide."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import shapely
from napari.layers import Shapes

from napari_pluto.arrays import Floats
from napari_pluto.results.regions import merge_regions


def shapes_region(layers: Iterable[Shapes], to_slide: Callable[[Any], tuple[float, float]]) -> shapely.Geometry:
    """Lines and paths enclose nothing, and are left out."""
    polygons = []
    for layer in layers:
        for vertices, kind in zip(layer.data, layer.shape_type, strict=True):
            if kind in ("polygon", "rectangle", "ellipse") and len(vertices) >= 3:
                points = np.array([to_slide(layer.data_to_world(vertex)) for vertex in vertices])
                polygons.append(shapely.Polygon(_ellipse(points) if kind == "ellipse" else points))
    return merge_regions(polygons)


def _ellipse(corners: Floats) -> Floats:
    """napari keeps an ellipse as the four corners of its box."""
    angles = np.linspace(0, 2 * np.pi, 128, endpoint=False)[:, None]
    first, second = (corners[1] - corners[0]) / 2, (corners[3] - corners[0]) / 2
    return corners.mean(axis=0) + first * np.cos(angles) + second * np.sin(angles)
