"""Annotations as napari's Shapes and Points layers, and such layers as annotations."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import shapely
from napari.utils.transforms import CompositeAffine

from napari_pluto.arrays import Floats
from napari_pluto.colours import Colour, class_colour
from napari_pluto.figures.shapes import REGION_COLOUR
from napari_pluto.plugin.io.reader import OWNER_KEY, LayerData, owner_name, placement
from napari_pluto.plugin.layers.shapes import drawn_shape, feature_texts
from napari_pluto.progress import Progress
from napari_pluto.slide.slide import Slide
from napari_pluto.storage.annotations.label_image import trace_labels
from napari_pluto.storage.annotations.model import DETECTION, Annotation, ConversionNotes
from napari_pluto.storage.annotations.outlines import as_one, to_path

OBJECTS_KEY = "napari_pluto.annotations"
"""In a layer's metadata: the objects as they were read. The feature `object` says which one a shape is part of."""
MAX_SHAPES = 2_000
MAX_CORNERS = 100_000
_UNMOVED_PX = 0.05
"""napari keeps corners as float32."""


class _Part(NamedTuple):
    kind: str
    points: Floats
    """(N, 2): x and y in level-0 pixels."""


def fits_shapes_layer(objects: Sequence[Annotation]) -> bool:
    shapes = [each.geometry for each in objects]
    is_points = shapely.get_dimensions(shapes) == 0
    parts = np.where(is_points, 0, shapely.get_num_geometries(shapes))
    return bool(parts.sum() <= MAX_SHAPES and shapely.get_num_coordinates(shapes).sum() <= MAX_CORNERS)


def layers_of(objects: Sequence[Annotation], name: str, slide: Slide | None) -> list[LayerData]:
    """A Shapes layer for areas and lines, and a Points layer for points, if there are any."""
    parts = [(row, part) for row, each in enumerate(objects) for part in _parts(each.geometry)]
    layers: list[LayerData] = []
    for is_points in (False, True):
        if not (chosen := [(row, part) for row, part in parts if (part.kind == "point") == is_points]):
            continue
        owners = [objects[row] for row, _ in chosen]
        colours = np.array([(*_shown_colour(each), 255) for each in owners]) / 255
        data = [part.points[:, ::-1] - 0.5 for _, part in chosen]  # napari places a pixel by its centre.
        options: dict[str, Any] = {
            "name": f"{name} (points)" if is_points else name,
            "metadata": {OBJECTS_KEY: objects} | ({OWNER_KEY: owner_name(slide)} if slide else {}),
            "features": {
                "class": np.array([each.class_name for each in owners], object),
                "name": np.array([each.name for each in owners], object),
                "object": [row for row, _ in chosen],
            },
            "feature_defaults": {"class": "", "name": "", "object": -1},
            "opacity": 1.0,
        } | (placement(slide) if slide else {})
        if is_points:
            style = {"face_color": colours, "size": 10, "canvas_size_limits": (6, 10_000)}
            layers.append((np.vstack(data), options | style, "points"))
        else:
            widths = [max(1.0, float(np.ptp(corners, axis=0).max()) / 100) for corners in data]
            style = {"edge_color": colours, "face_color": "transparent", "edge_width": widths}
            layers.append((data, options | style | {"shape_type": [part.kind for _, part in chosen]}, "shapes"))
    return layers


def annotations_in(
    layer: LayerData, image: Mapping[str, Any] | None, notes: ConversionNotes, progress: Progress
) -> Iterator[Annotation]:
    """`image` is the state of the layer that it is drawn on. Without one, the layer's own pixels are the slide's."""
    data, state, kind = layer
    matrix = np.eye(3) if image is None else np.linalg.solve(_to_world(image), _to_world(state))

    def on_slide(places: Floats) -> Floats:
        return (np.asarray(places, float)[:, -2:] @ matrix[:2, :2].T + matrix[:2, 2])[:, ::-1] + 0.5

    if kind == "labels":
        for value, shape in trace_labels(np.asarray(data), progress):
            placed = shapely.transform(shape, lambda points: on_slide(points[:, ::-1] - 0.5))
            yield Annotation(placed, object_type=DETECTION, name=str(value))
        return
    if len(state["scale"]) > 2:
        notes.say("Put shapes of all planes on the one plane")
    if kind == "points":
        parts = [_Part("point", point[None]) for point in on_slide(data)]
    else:
        parts = [_Part(each, on_slide(corners)) for corners, each in zip(data, state["shape_type"], strict=True)]
    colours = state["face_color" if kind == "points" else "edge_color"]
    yield from _objects(parts, state["features"], colours, state["metadata"].get(OBJECTS_KEY, ()), notes)


def _objects(
    parts: list[_Part], features: Any, colours: Floats, originals: Sequence[Annotation], notes: ConversionNotes
) -> Iterator[Annotation]:
    classes, names = (feature_texts(features, key, len(parts)) for key in ("class", "name"))
    numbers = features["object"].tolist() if originals and "object" in features else [-1] * len(parts)
    read_as = [_parts(each.geometry) for each in originals]
    groups: dict[object, list[int]] = defaultdict(list)
    for row, number in enumerate(numbers):
        # A shape that is drawn or pasted inherits the number of the one that was selected.
        key = (number, classes[row], names[row])
        is_part = number in range(len(originals)) and len(groups.get(key, ())) < len(read_as[int(number)])
        groups[key if is_part else row].append(row)
    unclaimed = dict(enumerate(originals))
    for group, rows in groups.items():
        row, mine = rows[0], [parts[each] for each in rows]
        red, green, blue = (round(255 * float(channel)) for channel in colours[row][:3])
        original = unclaimed.pop(numbers[row], None) if isinstance(group, tuple) else None
        if original is None or not _is_unmoved(mine, read_as[int(numbers[row])]):
            shape = as_one([drawn_shape(part.points, part.kind) for part in mine], notes)
            notes.count(
                "Dropped the measurements of shapes that were changed", bool(original and original.measurements)
            )
            is_ellipse = [part.kind for part in mine] == ["ellipse"]
            made = replace(original or Annotation(shape), geometry=shape, measurements={}, is_ellipse=is_ellipse)
        else:
            made = original
        if original is None:
            made = replace(made, class_colour=(red, green, blue), colour=None if classes[row] else (red, green, blue))
        elif (red, green, blue) != _shown_colour(original):
            made = replace(made, colour=(red, green, blue))
        if original is not None and classes[row] != original.class_name:
            made = replace(
                made, class_colour=next((o.class_colour for o in originals if o.class_name == classes[row]), None)
            )
        yield replace(made, class_name=classes[row], name=names[row])


def _parts(shape: shapely.Geometry) -> list[_Part]:
    return [
        _Part("polygon", to_path(part))
        if isinstance(part, shapely.Polygon)
        else _Part("point" if isinstance(part, shapely.Point) else "path", shapely.get_coordinates(part))
        for part in shapely.get_parts(shape)
    ]


def _is_unmoved(now: list[_Part], before: list[_Part]) -> bool:
    return len(now) == len(before) and all(
        one.points.shape == other.points.shape and np.abs(one.points - other.points).max() <= _UNMOVED_PX
        for one, other in zip(now, before, strict=True)
    )


def _shown_colour(each: Annotation) -> Colour:
    return each.colour or each.class_colour or (class_colour(each.class_name) if each.class_name else REGION_COLOUR)


def _to_world(state: Mapping[str, Any]) -> Floats:
    """The (3, 3) matrix that maps a layer's rows and columns to napari's world."""
    placed = CompositeAffine(state["scale"], state["translate"], rotate=state["rotate"], shear=state["shear"])
    return (state["affine"] @ placed.affine_matrix)[-3:, -3:]
