"""What users draw on Shapes layers, as shapes on a slide."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import shapely
from napari.layers import Shapes

from napari_pluto.arrays import Floats
from napari_pluto.storage.annotations.outlines import ellipse, from_path
from napari_pluto.storage.annotations.regions import merge_regions


def shapes_region(layers: Iterable[Shapes], to_slide: Callable[[Any], tuple[float, float]]) -> shapely.Geometry:
    """The area inside the layers' shapes. Lines and paths enclose nothing, and are left out."""
    shapes = []
    for layer in layers:
        # Layers are placed by affine maps, so three points tell all, and a call for each corner is slow.
        origin, *steps = (np.array(to_slide(layer.data_to_world(each))) for each in _basis(layer.ndim))
        for vertices, kind in zip(layer.data, layer.shape_type, strict=True):
            shapes.append(drawn_shape(origin + vertices[:, -2:] @ (steps - origin), kind))
    return merge_regions(shape for shape in shapes if shapely.get_dimensions(shape) == 2)


def drawn_shape(points: Floats, kind: str) -> shapely.Geometry:
    """The geometry of one of napari's shapes, from its corners. It may cross itself."""
    if kind == "ellipse":
        return ellipse(points)
    return shapely.LineString(points) if kind in ("line", "path") and len(points) > 1 else from_path(points)


def _basis(ndim: int) -> Floats:
    return np.vstack([np.zeros(ndim), np.eye(ndim)[-2:]])
