"""The XML of Aperio ImageScope and of HALO. A layer is a class, and its negative regions are holes."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import shapely

from napari_pluto.colours import Colour
from napari_pluto.storage.annotations.left_out import IGNORE
from napari_pluto.storage.annotations.model import AREA_UM2, Annotation, ConversionNotes
from napari_pluto.storage.annotations.outlines import checked, ellipse, from_path, mended
from napari_pluto.storage.annotations.xml_tags import Tag

ROOT = "annotations"
TAGS = ("annotation", "region")
_NUMBERED_TYPES = {1: "rectangle", 2: "ellipse", 3: "ruler", 4: "ruler"}
"""ImageScope numbers its types, and HALO names them. Number 3 is an arrow."""
_NAMED_TYPES = ("polygon", "rectangle", "ellipse", "ruler", "pin")
_MEASUREMENTS = {"lengthmicrons": "Length µm", "areamicrons": AREA_UM2}


def is_halo(root: Tag) -> bool:
    return any(region.text("hasendcaps") for region in root.inside("region")[:1])


def read_imagescope(root: Tag, tags: Iterator[Tag], report: ConversionNotes) -> Iterator[Annotation]:
    with suppress(ValueError):  # It is empty for an image with no resolution.
        report.stated_mpp = root.number("micronsperpixel")
    drawn: list[Annotation] = []
    negative: list[Annotation] = []
    for tag in tags:
        if tag.name == "region":
            (negative if tag.text("negativeroa").lower() in ("1", "true") else drawn).append(_region(tag, report))
            continue
        if tag.inside("coordinate"):
            raise tag.fault("these are ASAP's annotations, but the outermost tag is not ASAP_Annotations")
        name, colour = _layer_name(tag), _colour(tag, report)
        if negative and not any(each.geometry.area for each in drawn):
            report.count(f"Gave the class {IGNORE} to negative regions that have a layer to themselves", len(negative))
            yield from (replace(each, class_name=IGNORE, class_colour=colour) for each in negative)
            negative = []
        for each in _with_holes(drawn, negative, report):
            yield replace(each, class_name=name, class_colour=colour)
        drawn, negative = [], []
    yield from _with_holes(drawn, negative, report)


def _layer_name(layer: Tag) -> str:
    """Many users leave the name empty, and rename the layer's first attribute instead."""
    described = (
        each.text("value" if each.text("name").lower() == "description" else "name")
        for each in layer.inside("attribute")
    )
    return layer.text("name") or next(described, "") or f"Layer {layer.text('id')}".strip()


def _colour(tag: Tag, report: ConversionNotes) -> Colour | None:
    if not tag.text("linecolor"):
        return None
    try:
        red, green, blue = int(tag.number("linecolor")).to_bytes(3, "little")  # As Windows packs colours.
    except (ValueError, OverflowError):
        report.count("Dropped colours that cannot be read")
        return None
    return red, green, blue


def _type(region: Tag) -> str:
    kind = region.text("type").lower() or "polygon"
    if not kind.isalpha():
        return _NUMBERED_TYPES.get(round(region.number("type")), "polygon")
    if kind not in _NAMED_TYPES:
        raise region.fault(f"{region.text('type')[:40]!r} is no Type of HALO region")
    return kind


def _region(tag: Tag, report: ConversionNotes) -> Annotation:
    corners = [(each.number("x"), each.number("y")) for each in tag.inside("vertex", "v")]
    points, kind = checked(np.array(corners)), _type(tag)
    is_ellipse = kind == "ellipse" and len(points) in (2, 4)
    if not corners:
        shape = shapely.Polygon()
    elif is_ellipse or (kind == "rectangle" and len(points) == 2):
        box = shapely.box(*points.min(axis=0), *points.max(axis=0))
        shape = ellipse(shapely.get_coordinates(box)[:4]) if is_ellipse else box
    elif kind == "pin":
        shape = shapely.MultiPoint(points) if len(points) > 1 else shapely.Point(points[0])
    elif kind == "ruler" and len(points) > 1:
        report.count("Read arrows and rulers as lines")
        shape = shapely.LineString(points)
    else:
        shape = from_path(points)
        report.count("Kept shapes that enclose nothing as lines or points", shapely.get_dimensions(shape) < 2)
    measurements = {}
    for attribute, name in _MEASUREMENTS.items():
        with suppress(ValueError):  # They are optional, and follow from the shape.
            # On an image with no resolution, the figures in microns only repeat those in pixels.
            if tag.text(attribute) != tag.text(attribute.removesuffix("microns")):
                measurements[name] = tag.number(attribute)
    metadata = {each.text("name"): each.text("value") for each in tag.inside("attribute") if each.text("value")}
    if comments := [each.text("body") for each in tag.inside("comment") if each.text("body")]:
        metadata["comments"] = "; ".join(comments)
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
