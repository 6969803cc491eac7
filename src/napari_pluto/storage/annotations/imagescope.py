"""Aperio ImageScope's XML. A layer is a class, and its negative regions are holes."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import shapely

from napari_pluto.storage.annotations.model import Annotation, Colour, ConversionNotes
from napari_pluto.storage.annotations.outlines import checked, ellipse, from_path, mended
from napari_pluto.storage.annotations.xml_stream import Tag, sections

ROOT = "annotations"
_RECTANGLE, _ELLIPSE, _ARROW, _RULER = 1, 2, 3, 4
_MEASUREMENTS = {"lengthmicrons": "Length µm", "areamicrons": "Area µm^2"}


def read_imagescope(tags: Iterator[Tag], report: ConversionNotes) -> Iterator[Annotation]:
    name, colour = "", None
    drawn: list[Annotation] = []
    negative: list[Annotation] = []
    for tag, body in sections(tags, "annotation", "region"):
        if any(each.name == "coordinate" for each in body):
            raise tag.fault("these are ASAP's annotations, but the outermost tag is not ASAP_Annotations")
        if tag.name == "annotation":
            yield from _with_holes(drawn, negative, report)
            name, colour, drawn, negative = _layer_name(tag, body), _colour(tag, report), [], []
        else:
            region = replace(_region(tag, body, report), class_name=name, class_colour=colour)
            (negative if tag.text("negativeroa").lower() in ("1", "true") else drawn).append(region)
    yield from _with_holes(drawn, negative, report)


def _layer_name(tag: Tag, body: list[Tag]) -> str:
    """Many users leave the name empty, and rename the layer's first attribute instead."""
    attribute = next((each for each in body if each.name == "attribute"), Tag("attribute", {}, tag.line))
    described = attribute.text("value" if attribute.text("name").lower() == "description" else "name")
    return tag.text("name") or described or f"Layer {tag.text('id')}".strip()


def _colour(tag: Tag, report: ConversionNotes) -> Colour | None:
    if not tag.text("linecolor"):
        return None
    try:
        red, green, blue = int(tag.number("linecolor")).to_bytes(3, "little")  # As Windows packs colours.
    except (ValueError, OverflowError):
        report.count("Dropped colours that cannot be read")
        return None
    return red, green, blue


def _region(tag: Tag, body: list[Tag], report: ConversionNotes) -> Annotation:
    corners = [(each.number("x"), each.number("y")) for each in body if each.name in ("vertex", "v")]
    points, kind = checked(np.array(corners)), tag.number("type") if tag.text("type") else 0
    is_ellipse = kind == _ELLIPSE and len(points) in (2, 4)
    if not corners:
        shape = shapely.Polygon()
    elif is_ellipse or (kind == _RECTANGLE and len(points) == 2):
        box = shapely.box(*points.min(axis=0), *points.max(axis=0))
        shape = ellipse(shapely.get_coordinates(box)[:4]) if is_ellipse else box
    elif kind in (_ARROW, _RULER) and len(points) > 1:
        report.count("Read arrows and rulers as lines")
        shape = shapely.LineString(points)
    else:
        shape = from_path(points)
        report.count("Kept shapes that enclose nothing as lines or points", shapely.get_dimensions(shape) < 2)
    measurements = {}
    for attribute, name in _MEASUREMENTS.items():
        with suppress(ValueError):  # They are optional, and follow from the shape.
            measurements[name] = tag.number(attribute)
    metadata = {
        each.text("name"): each.text("value") for each in body if each.name == "attribute" and each.text("value")
    }
    return Annotation(shape, name=tag.text("text"), measurements=measurements, metadata=metadata, is_ellipse=is_ellipse)


def _with_holes(drawn: list[Annotation], negative: list[Annotation], report: ConversionNotes) -> Iterator[Annotation]:
    if not negative:
        yield from drawn
        return
    holes = shapely.STRtree([each.geometry for each in mended(negative, report)])
    used: set[int] = set()
    for each in mended(drawn, report):
        # A region within a negative one is an island, and stays.
        cutting = np.setdiff1d(holes.query(each.geometry, "intersects"), holes.query(each.geometry, "covered_by"))
        if len(cutting) and each.geometry.area:
            used.update(cutting.tolist())
            rest = each.geometry.difference(shapely.union_all(holes.geometries[cutting]))
            each = replace(each, geometry=rest, is_ellipse=False, measurements={})
        yield each
    report.count("Cut negative regions out of their layer's regions, whose stored areas were dropped", len(used))
    report.count("Dropped negative regions that lie in no region of their layer", len(holes.geometries) - len(used))
