"""What users draw on Shapes layers, as shapes on a slide."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import shapely
from napari.layers import Shapes

from napari_pluto.arrays import Floats
from napari_pluto.storage.annotations.left_out import cutouts, leaves_out
from napari_pluto.storage.annotations.outlines import ellipse, from_path
from napari_pluto.storage.annotations.regions import merge_regions


def shapes_region(layers: Iterable[Shapes], to_slide: Callable[[Any], tuple[float, float]]) -> shapely.Geometry:
    """The drawn areas, less those whose class or name makes them holes. Lines and paths enclose nothing."""
    shapes, labels = [], []
    for layer in layers:
        # Layers are placed by affine maps, so three points tell all, and a call for each corner is slow.
        origin, *steps = (np.array(to_slide(layer.data_to_world(each))) for each in _basis(layer.ndim))
        classes, names = (feature_texts(layer.features, key, len(layer.data)) for key in ("class", "name"))
        for vertices, kind, class_name, name in zip(layer.data, layer.shape_type, classes, names, strict=True):
            if shapely.get_dimensions(shape := drawn_shape(origin + vertices[:, -2:] @ (steps - origin), kind)) == 2:
                shapes.append(merge_regions([shape]))
                labels.append(class_name or name)
    areas, is_hole = np.array(shapes, object), cutouts(shapes, labels) | np.array([*map(leaves_out, labels)], bool)
    kept = shapely.union_all(areas[~is_hole])
    return kept.difference(shapely.union_all(areas[is_hole])) if is_hole.any() else kept


def feature_texts(features: Any, key: str, count: int) -> list[str]:
    """A column of a layer's features. It is empty text where a value, or the whole column, is missing."""
    return features[key].astype(object).fillna("").astype(str).tolist() if key in features else [""] * count


def drawn_shape(points: Floats, kind: str) -> shapely.Geometry:
    """The geometry of one of napari's shapes, from its corners. It may cross itself."""
    if kind == "ellipse":
        return ellipse(points)
    return shapely.LineString(points) if kind in ("line", "path") and len(points) > 1 else from_path(points)


def _basis(ndim: int) -> Floats:
    return np.vstack([np.zeros(ndim), np.eye(ndim)[-2:]])
